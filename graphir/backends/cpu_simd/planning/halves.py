"""Brings half-precision convolutions, pools and products to the float32 kernels."""

import attrs
import numpy as np

from graphir.backends.cpu_simd.planning.lowering import HEAVY_LAYERS
from graphir.backends.cpu_simd.planning.narrow.panel_products import large_float_weights
from graphir.graph import Node, Value
from graphir.kernel.casts import convert
from graphir.kernel.formula import HALVES, operand
from graphir.kernel.fusion import anchor_of, as_fused
from graphir.layers import BlockProduct, Cast, FullyConnected, Layer
from graphir.rewriting.rules import Rewriter, rule
from graphir.tensor import DType, TensorInfo


@attrs.frozen(kw_only=True)
class _WithHalfWeights(FullyConnected):
    """Of float32, but for its weights."""

    def infer(
        self, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None
    ) -> tuple[TensorInfo]:
        return super().infer(x, TensorInfo(w.shape), bias)

    @property
    def kind(self) -> str:
        return "FullyConnected"


@rule
def widen_halves(node: Node[Layer], edit: Rewriter) -> Value | None:
    """The sums are rounded in the epilogue, and the casts fuse into the layers before."""
    layer, own = anchor_of(node)
    is_heavy = isinstance(layer, (*HEAVY_LAYERS, BlockProduct))
    if not is_heavy or (half := own[0].info.dtype) not in HALVES:
        return None
    others = node.inputs[len(own) :]
    operands = [operand(at, value.info.dtype) for at, value in enumerate(others, start=1)]
    fused = as_fused(node).on(convert(operand(0), half), *operands)
    stay = own[1:] if isinstance(layer, BlockProduct) else ()
    if large_float_weights(layer, own) is not None:
        fused, stay = attrs.evolve(fused, anchor=_WithHalfWeights()), own[1:2]
    inputs = [x if 0 < at <= len(stay) else _widened(x, edit) for at, x in enumerate(own)]
    return edit.add(fused, *inputs, *others)


def _widened(value: Value, edit: Rewriter) -> Value:
    if value.constant is not None:
        return edit.constant(value.constant.astype(np.float32))
    return edit.add(Cast(dtype=DType.FLOAT32), value)
