"""A backend that gives products and convolutions to numpy's BLAS, and fuses a ReLU into them."""

from typing import Any

import attrs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import graphir as gi
from graphir.backends import Backend, QueueDescriptor, Workload
from graphir.layers import Clip, Conv, FullyConnected, Layer, MatMul
from graphir.passes import Pattern, Rewriter, Rule, rule

Product = Conv | FullyConnected | MatMul


class BlasBackend(Backend):
    name = "blas"

    def why_not(self, node: gi.Node[Layer]) -> str | None:
        layer = node.layer
        if not isinstance(layer, Product | Clip):
            return f"runs products and clips, not {layer.kind}"
        if (dtype := node.inputs[0].info.dtype) not in ("float32", "float64"):
            return f"takes float32 or float64, not {dtype}"
        if isinstance(layer, Conv) and (len(layer.strides), layer.groups) != (2, 1):
            return "convolves over two axes, in one group"
        return None

    def fusion_rules(self) -> list[Rule]:
        return [fuse_clip]

    def create_workload(self, queue: QueueDescriptor) -> Workload:
        def run() -> None:
            # Looked up on each run, since a handle can be replaced in between.
            inputs = [handle.copy_out() for handle in queue.inputs]
            queue.outputs[0].copy_in(compute(queue.layer, *inputs))

        return run


@attrs.frozen
class Clipped(Layer):
    """A product and the clip after it. Only this backend ever sees one."""

    product: Layer
    clip: Clip

    def infer(self, *inputs: gi.TensorInfo) -> tuple[gi.TensorInfo, ...]:
        return self.product.infer(*inputs)


@rule(Pattern(Clip, Pattern(Product).named("product")))
def fuse_clip(node: gi.Node[Clip], product: gi.Node[Layer], edit: Rewriter) -> gi.Value:
    return edit.add(Clipped(product.layer, node.layer), *product.inputs)


def compute(layer: Layer, x: np.ndarray, *others: np.ndarray) -> Any:
    match layer:
        case Clipped():
            return compute(layer.clip, compute(layer.product, x, *others))
        case Clip():
            return np.clip(x, layer.low, layer.high)
        case MatMul():
            return x @ others[0]
        case Conv():
            y = np.tensordot(windows(layer, x, others[0]), others[0], ([4, 5, 3], [1, 2, 3]))
        case _:
            y = x @ others[0].T
    return y + others[1] if len(others) > 1 else y


def windows(layer: Conv, x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """What each output pixel reads, as a view of the shape [N, H, W, C, height, width]."""
    (down, across), (gap_y, gap_x) = layer.strides, layer.dilations
    reach = (w.shape[1] - 1) * gap_y + 1, (w.shape[2] - 1) * gap_x + 1
    padded = np.pad(x, [(0, 0), *layer.padding, (0, 0)])
    return sliding_window_view(padded, reach, (1, 2))[:, ::down, ::across, :, ::gap_y, ::gap_x]
