"""Matrix products, and the products of plain codes that the passes make."""

from __future__ import annotations

import numpy as np

from graphir.frontends.onnx_writing.lowering import real
from graphir.frontends.onnx_writing.spatial import channels_first, window_attributes
from graphir.frontends.onnx_writing.writer import Laid, Writer, Written, writes
from graphir.frontends.shapes import relabelled
from graphir.graph import Node, Value
from graphir.layers import Binary, Conv, FullyConnected, MatMul
from graphir.layers.block_weights import DequantizeBlocks
from graphir.layers.composing import cast
from graphir.layers.products import CodeProduct, Product
from graphir.passes.codes import multiply_codes
from graphir.rewriting.rules import Replacement, Rewriter, rule
from graphir.tensor import Array, DType, Quantization


@writes
def fully_connected(node: Node[FullyConnected], out: Writer) -> Written:
    x, w, *bias = node.inputs
    # Runtimes keep blocks packed only in a MatMul.
    if x.info.rank == 2 and x.info.dtype.is_float and not w.made_by(DequantizeBlocks):
        return out.op("Gemm", *map(out.name, node.inputs), transB=1)
    y = out.op("MatMul", out.name(x), out.name(w, (1, 0)))
    return out.op("Add", y, out.name(bias[0])) if bias else y


@writes
def matmul(node: Node[MatMul], out: Writer) -> Written:
    return out.op("MatMul", *map(out.name, node.inputs))


@rule
def keep_integers_narrow(node: Node[Product], edit: Rewriter) -> Replacement:
    """ONNX's products of integers are read as products of widened codes."""
    is_wide = node.output.info.dtype is DType.INT32
    return multiply_codes.function(node, edit) if is_wide else None


@rule
def scale_weights(node: Node[Binary], edit: Rewriter) -> Value | None:
    """A product of codes and the scales after it, as the QDQ form that the passes took apart."""
    product, factors = node.inputs[0].made_by(CodeProduct), node.inputs[1].constant
    if node.layer.function != "mul" or product is None or factors is None:
        return None
    (x, w, w_zero, *x_zero), layer = product.inputs, product.layer.product
    is_by_channel = factors.shape in ((), (1,), product.output.shape[-1:])
    if product.output.sole_user is None or factors.dtype != np.float32 or not is_by_channel:
        return None
    axis = w.info.rank - 1 if isinstance(layer, MatMul) else 0
    weights = _dequantized(w, factors, w_zero, axis)
    inputs = _dequantized(x, np.ones(1), x_zero[0], None) if x_zero else x
    return edit.add(layer, inputs, weights) if inputs and weights else None


def _dequantized(codes: Value, scales: Array, zero: Value, axis: int | None) -> Value | None:
    zeros = zero.constant
    if zeros is None or not (np.isfinite(scales) & (scales > 0)).all():
        return None
    if scales.size == zeros.size == 1:
        return real(relabelled(codes, Quantization(scales, zeros)))
    sizes = (*[1] * (codes.info.rank - zeros.ndim), *zeros.shape)
    if axis is None or zeros.size != sizes[axis]:
        return None
    return real(relabelled(codes, Quantization(np.resize(scales, codes.shape[axis]), zeros, axis)))


@writes
def code_product(node: Node[CodeProduct], out: Writer) -> Written | None:
    """One whose zero points are computed, or whose result is wanted as integers."""
    layer, (x, w, *zeros) = node.layer.product, node.inputs
    if len(zeros) < 2 or zeros[1].info.size != 1:
        return _in_floats(node)
    is_dense = isinstance(layer, FullyConnected)
    is_by_column = zeros[0].shape == ((w.shape[0], 1) if is_dense else w.shape[-1:])
    if zeros[0].info.size != 1 and not (
        is_by_column and isinstance(layer, FullyConnected | MatMul)
    ):
        return _in_floats(node)
    w_zero, x_zero = (out.name(z.reshape(() if z.info.size == 1 else (-1,))) for z in zeros)
    if isinstance(layer, FullyConnected | MatMul):
        weights = out.name(w, (1, 0) if is_dense else None)
        sums = out.op("MatMulInteger", out.name(x), weights, x_zero, w_zero)
        return out.cast(sums, DType.INT32, node.layer.dtype)
    order = channels_first(x.info.rank)
    if not isinstance(layer, Conv) or not (window := window_attributes(layer, x, w.shape[1:-1])):
        return _in_floats(node)
    operands = out.name(x, order), out.name(w, order), x_zero, w_zero
    sums = out.op("ConvInteger", *operands, group=layer.groups, **window)
    return Laid(out.cast(sums, DType.INT32, node.layer.dtype), order)


def _in_floats(node: Node[CodeProduct]) -> Value | None:
    """ONNX's convolutions take no integers. Sums are exact in float32 up to 2**24."""
    if isinstance(node.layer.product, FullyConnected | MatMul):
        return None
    return cast(CodeProduct(product=node.layer.product).decompose(*node.inputs), node.layer.dtype)
