"""Brings half-precision convolutions, pools and products to the float32 kernels."""

import numpy as np

from graphir.backends.cpu_simd.planning.lowering import HEAVY_LAYERS
from graphir.graph import Node, Value
from graphir.kernel.casts import convert
from graphir.kernel.formula import HALVES, operand
from graphir.kernel.fusion import anchor_of, as_fused
from graphir.layers import Cast, Layer
from graphir.rewrite import Rewriter, rule
from graphir.tensor import DType


@rule
def widen_halves(node: Node[Layer], edit: Rewriter) -> Value | None:
    """The sums are rounded in the epilogue, and the casts fuse into the layers before."""
    layer, own = anchor_of(node)
    if not isinstance(layer, HEAVY_LAYERS) or (half := own[0].info.dtype) not in HALVES:
        return None
    others = node.inputs[len(own) :]
    operands = [operand(at, value.info.dtype) for at, value in enumerate(others, start=1)]
    fused = as_fused(node).on(convert(operand(0), half), *operands)
    return edit.add(fused, *(_widened(value, edit) for value in own), *others)


def _widened(value: Value, edit: Rewriter) -> Value:
    if value.constant is not None:
        return edit.constant(value.constant.astype(np.float32))
    return edit.add(Cast(dtype=DType.FLOAT32), value)
