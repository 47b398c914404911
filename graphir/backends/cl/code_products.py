"""Products of 8-bit codes that give floats or sums, as between ONNX's quantizing layers."""

import math
from collections.abc import Sequence

import numpy as np

from graphir.backends.cl import heavy
from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.plan import Plan
from graphir.graph import Value
from graphir.kernel.formula import operand
from graphir.kernel.views import View
from graphir.layers import Conv, MatMul
from graphir.layers.products import CodeProduct
from graphir.tensor import DType

# No sum of so many products of differences of bytes passes an int32.
_LONGEST_SUM = 2**15


def takes_code_product(layer: CodeProduct, inputs: Sequence[Value], device: Device) -> bool:
    """Others decompose into products of floats."""
    if len(inputs) < 4 or not inputs[0].info.size:
        return False
    x, w, w_zero, x_zero = inputs
    if w.constant is None or w_zero.constant is None or not w.info.size or x_zero.info.size != 1:
        return False
    depth = w.shape[0] if isinstance(layer.product, MatMul) else math.prod(w.shape[1:])
    # Padding stands for the zero point, which is part of the kernel.
    is_padded = isinstance(layer.product, Conv) and any(map(any, layer.product.padding))
    return (
        heavy.takes_codes(layer.product, View.like(x.info), View.of(w.constant), device)
        and depth <= _LONGEST_SUM
        and len(np.unique(w_zero.constant)) == 1
        and not (is_padded and x_zero.constant is None)
    )


def lower_code_product(layer: CodeProduct, views: Sequence[View], to: Epilogue, plan: Plan) -> None:
    x, w, w_zeros, x_zero = views
    w_zero, known = int(np.ravel(np.asarray(w_zeros.constant))[0]), x_zero.constant
    sums = operand(0, DType.INT32)
    if known is None:
        weights = np.asarray(w.constant)
        columns = (
            weights.T if isinstance(layer.product, MatMul) else weights.reshape(len(weights), -1)
        )
        totals = columns.sum(axis=1, dtype=np.int32) - np.int32(w_zero * columns.shape[1])
        sums -= operand(1, x_zero.dtype).cast(DType.INT32) * operand(2, DType.INT32)
        to = to.after(sums.cast(layer.dtype), [x_zero.with_layout((), ()), View.of(totals)])
    else:
        to = to.after(sums.cast(layer.dtype))
    heavy.lower_codes(layer.product, x, w, (0 if known is None else known.item(), w_zero), to, plan)
