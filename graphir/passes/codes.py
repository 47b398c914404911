"""Rules that keep products of 8-bit codes from becoming products of wide numbers.

ONNX's QDQ models and TFLite's dynamic-range ones dequantize the operands of a float product, and
ONNX's integer products widen theirs. Folding constants would lose the codes, so these come first.
"""

from __future__ import annotations

import math
from typing import Any

import attrs
import numpy as np

from graphir.graph import Node, Value
from graphir.layers import (
    Binary,
    Cast,
    Clip,
    Conv,
    Dequantize,
    FullyConnected,
    Layer,
    MatMul,
    Pool,
    Quantize,
    Reshape,
    Transpose,
)
from graphir.layers.products import CodeProduct, Product
from graphir.passes.block_weights import gather_blocks, multiply_blocks
from graphir.passes.constants import fold_constants
from graphir.passes.matching import is_per_channel
from graphir.passes.padding import fold_pad_into_conv
from graphir.rewriting.rules import Rewriter, rule
from graphir.tensor import Array, DType, Quantization

_BYTES = (DType.INT8, DType.UINT8)
# Beside floats, fewer weights than this save less than it costs to round the floats.
_FEWEST_WEIGHTS = 4096


@attrs.frozen
class _Codes:
    """Plain 8-bit integers that stand for scale * (codes - zero). The parameters broadcast."""

    codes: Value
    zero: Value
    scale: Array

    def moved(self, layer: Transpose | Reshape) -> _Codes | None:
        codes = self.codes.graph.add(layer, self.codes)
        shapes = [_moved_shape(p.shape, self.codes.shape, layer) for p in (self.zero, self.scale)]
        if shapes[0] is None or shapes[1] is None:
            return None
        return _Codes(codes, self.zero.reshape(shapes[0]), self.scale.reshape(shapes[1]))

    def varies_only_along(self, axis: int) -> bool:
        return self.scale.size == 1 or self.scale.size == self.scale.shape[axis]


@rule
def fold_codes(node: Node[Layer], edit: Rewriter) -> Any:
    """Folds the constants that stay narrow."""
    narrow = all(y.info.dtype in _BYTES for y in node.outputs)
    return fold_constants.function(node, edit) if narrow else None


@rule
def multiply_codes(node: Node[Product], edit: Rewriter) -> Value | None:
    layer, (left, right, *bias) = node.layer, node.inputs
    dtype = node.output.info.dtype
    if dtype not in (DType.FLOAT32, DType.INT32) or not node.output.info.size:
        return None
    x, w = _codes_of(left), _codes_of(right)
    is_constant = w is not None and _source(w.codes).constant is not None
    if w is not None and isinstance(layer, MatMul) and is_constant and w.codes.info.rank == 2:
        layer, w = FullyConnected(), w.moved(Transpose(perm=(1, 0)))
    if w is None or not w.varies_only_along(-1 if isinstance(layer, MatMul) else 0):
        return None
    if x is None:
        dense = isinstance(layer, FullyConnected) or (isinstance(layer, Conv) and layer.groups == 1)
        if not (dtype.is_float and dense and is_constant and right.info.size >= _FEWEST_WEIGHTS):
            return None
        y, scale = edit.add(CodeProduct(product=layer), left, w.codes, w.zero), w.scale.ravel()
    elif x.scale.size > 1:
        return None
    elif (quantized := _quantized_product(node, layer, x, w, edit)) is not None:
        return quantized
    else:
        y = edit.add(CodeProduct(product=layer, dtype=dtype), x.codes, w.codes, w.zero, x.zero)
        scale = x.scale.ravel() * w.scale.ravel()
    y = y * scale if dtype.is_float else y
    return y + bias[0] if bias else y


@rule
def select_codes(node: Node[Quantize], edit: Rewriter) -> Value | None:
    """A layer that only picks among values can pick among their codes."""
    inner = node.inputs[0].node
    layer = inner.layer
    if isinstance(layer, Clip) or (isinstance(layer, Pool) and layer.function == "max"):
        layer = attrs.evolve(layer, rounding=node.layer.rounding)
    elif not isinstance(layer, Reshape | Transpose):
        return None
    source = inner.inputs[0].made_by(Dequantize)
    if source is None or source.output.info.dtype is not DType.FLOAT32:
        return None
    (codes,) = source.inputs
    if is_per_channel(codes) or codes.info.dtype.itemsize > 2:
        return None
    same = codes.info.with_shape(node.output.shape) == node.output.info
    return edit.add(layer, codes) if same else None


def _quantized_product(
    node: Node[Product], layer: Product, x: _Codes, w: _Codes, edit: Rewriter
) -> Value | None:
    """A product whose result is quantized at once, as the quantized layer that it stands for."""
    user = node.output.sole_user
    while user is not None and isinstance(user.layer, Transpose | Reshape | Clip):
        user = user.output.sole_user
    if user is None or not isinstance(user.layer, Quantize) or user.layer.rounding != "half_even":
        return None
    if user.output.info.dtype is not x.codes.info.dtype or is_per_channel(user.output):
        return None
    x_zero, w_zero = _source(x.zero).constant, _source(w.zero).constant
    if x_zero is None or w_zero is None:
        return None
    bias = [_whole_bias(each, x.scale.ravel() * w.scale.ravel()) for each in node.inputs[2:]]
    if None in bias:
        return None
    axis = w.codes.info.rank - 1 if isinstance(layer, MatMul) else 0
    weights = Quantization(w.scale, w_zero, axis if w.scale.size > 1 else None)
    operands = [
        edit.add(Cast(dtype=each.codes.info.dtype, quantization=quantization), each.codes)
        for each, quantization in ((x, Quantization(x.scale, x_zero)), (w, weights))
    ]
    layer = attrs.evolve(layer, quantization=user.layer.quantization, rounding="half_even")
    return edit.add(Dequantize(), edit.add(layer, *operands, *filter(None, bias)))


def _whole_bias(bias: Value, unit: Array) -> Value | None:
    """The int32 codes of a bias, if they count in this unit."""
    source = bias.made_by(Dequantize)
    if source is None or (codes := source.inputs[0]).info.dtype is not DType.INT32:
        return None
    quantization = codes.info.quantization
    assert quantization is not None
    fits = np.allclose(quantization.scales, unit, rtol=1e-6, atol=0)
    return codes if fits and not any(quantization.zero_points) else None


def _codes_of(value: Value) -> _Codes | None:
    moves = []
    while isinstance(value.node.layer, Transpose | Reshape):
        moves.append(value.node.layer)
        value = value.node.inputs[0]
    codes = _dequantized(value) if value.info.dtype.is_float else _widened(value)
    while moves and codes is not None:
        codes = codes.moved(moves.pop())
    return codes


def _dequantized(value: Value) -> _Codes | None:
    source = value.made_by(Dequantize)
    if source is None or (info := source.inputs[0].info).dtype not in _BYTES:
        return None
    assert info.quantization is not None
    scale, zero = info.quantization.broadcast(info.rank)
    graph = value.graph
    codes = graph.add(Cast(dtype=info.dtype), *source.inputs)
    return _Codes(codes, graph.constant(zero.astype(info.dtype)), scale)


def _widened(value: Value) -> _Codes | None:
    """int32 that is made of 8-bit codes, perhaps less a zero point."""
    difference = value.made_by(Binary)
    if difference is None or difference.layer.function != "sub":
        wide, centre = value, value.graph.constant(np.zeros((), np.int32))
    else:
        wide, centre = difference.inputs
    if (codes := _narrow(wide)) is None or codes.shape != value.shape:
        return None
    dtype, zero = codes.info.dtype, _narrow(centre)
    if (known := centre.constant) is not None and (known.astype(dtype) == known).all():
        zero = value.graph.constant(known.astype(dtype))
    if zero is None or zero.info.dtype is not dtype:
        return None
    return _Codes(codes, zero, np.ones((), np.float32))


def _narrow(wide: Value) -> Value | None:
    cast = wide.made_by(Cast)
    if cast is None or wide.info.quantization or cast.inputs[0].info.quantization:
        return None
    return cast.inputs[0] if cast.inputs[0].info.dtype in _BYTES else None


def _source(value: Value) -> Value:
    """What `value` is a rearrangement of."""
    while isinstance(value.node.layer, Transpose | Reshape | Cast):
        value = value.node.inputs[0]
    return value


def _moved_shape(
    shape: tuple[int, ...], whole: tuple[int, ...], layer: Transpose | Reshape
) -> tuple[int, ...] | None:
    """The new shape of a parameter, if it varies along one axis at most, and that axis survives."""
    size = math.prod(shape)
    if size == 1:
        return ()
    if size not in shape:
        return None
    axis = shape.index(size) + len(whole) - len(shape)
    if isinstance(layer, Transpose):
        return tuple(size if each == axis else 1 for each in layer.perm)
    new, before = layer.shape, math.prod(whole[:axis])
    moved = [size if n == size and math.prod(new[:at]) == before else 1 for at, n in enumerate(new)]
    return tuple(moved) if size in moved else None


RULES = (fold_codes, fold_pad_into_conv, multiply_blocks, gather_blocks, multiply_codes)
