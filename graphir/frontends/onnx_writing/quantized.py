"""Between real values and codes, which in ONNX are plain integers beside a scale and a zero."""

import ml_dtypes
import numpy as np

from graphir.frontends.onnx_writing.document import WIDER_OPSET
from graphir.frontends.onnx_writing.lowering import real
from graphir.frontends.onnx_writing.writer import Laid, OnDemand, Writer, Written, writes
from graphir.frontends.shapes import relabelled
from graphir.graph import Node, Value
from graphir.layers import Clip, Dequantize, DynamicQuantize, FakeQuantize, Quantize
from graphir.layers.block_weights import DequantizeBlocks
from graphir.layers.composing import cast, unary, widen
from graphir.passes.orders import Order
from graphir.tensor import DType, TensorInfo


def _linear(out: Writer, operator: str, x: str, codes: TensorInfo, order: Order) -> str:
    quantization = codes.quantization
    assert quantization is not None
    if codes.dtype.itemsize == 2:
        out.document.opset = WIDER_OPSET
    shape = () if quantization.axis is None else (len(quantization.scales),)
    stored = out.own_constant if out.document.is_constant(x) else out.constant
    scales = stored(np.array(quantization.scales, np.float32).reshape(shape))
    zeros = np.resize(np.array(quantization.zero_points, codes.dtype), shape)
    axis = None if quantization.axis is None else order.index(quantization.axis)
    if codes.dtype is DType.INT32:
        return out.op(operator, x, scales, axis=axis)
    return out.op(operator, x, scales, stored(zeros), axis=axis)


@writes
def quantize(node: Node[Quantize], out: Writer) -> Written:
    x, info = cast(real(node.inputs[0]), DType.FLOAT32), node.output.info
    if info.dtype in out.document.code_types:
        name, order = out.laid(x)
        return Laid(_linear(out, "QuantizeLinear", name, info, order), order)
    scales, zeros = node.layer.quantization.broadcast(info.rank)
    return cast(cast(unary("round", x / scales), DType.FLOAT64) + zeros, info.dtype)


@writes
def dequantize(node: Node[Dequantize], out: Writer) -> Written:
    """It is written beside its reader, which is where runtimes look for it."""
    (x,), dtype = node.inputs, node.layer.dtype
    quantization = x.info.quantization
    assert quantization is not None
    if dtype is not DType.FLOAT32:
        return cast(real(x), dtype)
    if x.info.dtype in out.document.code_types or (
        x.info.dtype is DType.INT32 and not any(quantization.zero_points)
    ):
        return OnDemand(
            lambda order: _linear(out, "DequantizeLinear", out.name(x, order), x.info, order),
            out.order(x),
        )
    scales, zeros = quantization.broadcast(x.info.rank)
    return cast(cast(relabelled(x, None), DType.INT64) - zeros, dtype) * scales


@writes
def dequantize_blocks(node: Node[DequantizeBlocks], out: Writer) -> Written | None:
    layer, stored = node.layer, [out.resolved(x).constant for x in node.inputs]
    known = [each for each in stored if each is not None]
    if len(known) < len(stored) or any(each.dtype != np.uint8 for each in known[2:]):
        return None
    if node.output.info.dtype is DType.FLOAT64:
        return None
    codes, scales, *zeros = known
    dtype = np.uint8 if layer.bits == 8 else ml_dtypes.uint4
    apart = codes[..., None] >> np.arange(0, 8, layer.bits, dtype=np.uint8) & 2**layer.bits - 1
    steps = apart.reshape(*scales.shape[:-1], -1)[..., : layer.size]
    centres = zeros[0] if zeros else np.full(scales.shape, 2 ** (layer.bits - 1), np.uint8)

    def write(order: Order) -> str:
        out.document.opset = WIDER_OPSET
        parts = (steps, dtype), (scales, np.float32), (centres, dtype)
        names = (out.own_constant(data.transpose(order).astype(kind)) for data, kind in parts)
        axis = order.index(steps.ndim - 1)
        y = out.op("DequantizeLinear", *names, axis=axis, block_size=layer.block)
        return out.cast(y, DType.FLOAT32, node.output.info.dtype)

    return OnDemand(write)


@writes
def dynamic_quantize(node: Node[DynamicQuantize], out: Writer) -> list[Written]:
    name, order = out.laid(node.inputs[0])
    codes, *parameters = out.op_with(3, "DynamicQuantizeLinear", name)
    return [Laid(codes, order), *parameters]


@writes
def fake_quantize(node: Node[FakeQuantize], out: Writer) -> Value:
    layer, (x,) = node.layer, node.inputs
    first, last = int(layer.narrow_range), 2**layer.bits - 1
    step = (np.float32(layer.high) - np.float32(layer.low)) / (last - first)
    zero = np.clip(np.floor(first - np.float32(layer.low) / step + 0.5), first, last)
    low, high = float((first - zero) * step), float((last - zero) * step)
    inside = x.graph.add(Clip(low=low, high=high), widen(x))
    steps = unary("floor", (inside - low) * float(1 / step) + 0.5)
    return cast(steps * float(step) + low, x.info.dtype)
