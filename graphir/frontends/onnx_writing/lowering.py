"""What happens to a layer before its own writer sees it, whatever its kind.

ONNX computes with floats and wide integers. A layer on other types becomes the same layer on
those, between conversions. For quantized tensors that is the QDQ form.
"""

from collections.abc import Sequence

import attrs
import numpy as np

from graphir import layers
from graphir.graph import Node, Value
from graphir.layers import Arithmetic, Dequantize, Layer, Quantize
from graphir.layers.composing import cast
from graphir.layers.detection import Suppression
from graphir.layers.products import Product
from graphir.passes.evaluation import run_on_ref
from graphir.tensor import Array, DType, Quantization, TensorInfo

_COMPUTING = Arithmetic | layers.Compare | layers.ArgReduce | layers.Custom | Suppression
# On constants these only rearrange weights, which the file can hold in their final form.
_REARRANGING = layers.Reshape | layers.Transpose | layers.Slice | layers.Concat
# The types that runtimes have few kernels for.
_WIDER = dict.fromkeys(
    [DType.BOOL, DType.INT8, DType.UINT8, DType.INT16, DType.UINT16], DType.INT32
)
_WIDER |= {DType.BFLOAT16: DType.FLOAT32}
_LOGICAL = ("not", "and", "or", "xor", "shift_left", "shift_right")


def lowered(node: Node[Layer], known: Sequence[Value]) -> Sequence[Value] | None:
    """Other layers' values for the node's outputs. `known` is what its inputs were written as."""
    layer, infos = node.layer, [x.info for x in (*node.inputs, *node.outputs)]
    results = infos[len(known) :]
    if known and results and all(y.is_static and not y.size for y in results):
        return [node.graph.constant(np.empty(y.shape, y.dtype), y.quantization) for y in results]
    data = [x.constant for x in known if x.constant is not None]
    is_relabelling = isinstance(layer, layers.Cast) and layer.dtype is infos[0].dtype
    if (is_relabelling or isinstance(layer, _REARRANGING)) and len(data) == len(known):
        return _folded(node, data) if all(info.is_static for info in infos) else None
    if isinstance(layer, layers.Concat) and len({info.quantization for info in infos}) == 1:
        return None
    if isinstance(layer, _COMPUTING) and any(info.quantization for info in infos):
        return [node.inputs[0]] if _clips_nothing(node) else _on_real_values(node)
    if isinstance(layer, _COMPUTING | layers.TopK | layers.Recurrent) and not _takes_bits(layer):
        return _on_wider_types(node)
    return None


def _folded(node: Node[Layer], data: list[Array]) -> list[Value] | None:
    if 0 in data[0].strides and data[0].size > 1:
        return None  # It is stretched, and would grow.
    if isinstance(node.layer, layers.Transpose):
        result = data[0].transpose(node.layer.perm)
    else:
        (result,) = run_on_ref(node, data)
    return [node.graph.constant(result, node.output.info.quantization)]


def _takes_bits(layer: Layer) -> bool:
    return isinstance(layer, layers.Custom) or getattr(layer, "function", None) in _LOGICAL


def _clips_nothing(node: Node[Layer]) -> bool:
    """Converters fold a ReLU into the range of the product before it, and yet leave it in."""
    layer, x, y = node.layer, node.inputs[0].info, node.outputs[0].info
    if not isinstance(layer, layers.Clip) or x != y or x.quantization is None:
        return False
    limits, (scales, zeros) = np.iinfo(x.dtype.numpy), x.quantization.broadcast(x.rank)
    low, high = (limits.min + 0.49 - zeros) * scales, (limits.max - 0.49 - zeros) * scales
    return bool((layer.low <= low).all() and (layer.high >= high).all())


def _on_real_values(node: Node[Layer]) -> list[Value]:
    layer, inputs = node.layer, list(node.inputs)
    if isinstance(layer, Product) and len(inputs) == 3:
        x, w = (
            np.array(each.info.quantization.scales) for each in inputs[:2] if each.info.quantization
        )
        inputs[2] = with_unit(inputs[2], x[0] * w)
    if isinstance(layer, Arithmetic):
        layer = attrs.evolve(layer, quantization=None)
    inputs = [cast(x, DType.FLOAT32) if x.info.dtype.is_float else real(x) for x in inputs]
    results = node.graph.add_node(layer, *inputs).outputs
    return [in_type_of(y.info, result) for y, result in zip(node.outputs, results, strict=True)]


def _on_wider_types(node: Node[Layer]) -> list[Value] | None:
    inputs = list(node.inputs)
    is_select = isinstance(node.layer, layers.Select)
    dtype = inputs[is_select].info.dtype
    if dtype not in _WIDER or (isinstance(node.layer, layers.Recurrent) and not dtype.is_float):
        return None
    for slot in range(is_select, len(inputs)):
        if inputs[slot].info.dtype is dtype:
            inputs[slot] = cast(inputs[slot], _WIDER[dtype])
    results = node.graph.add_node(node.layer, *inputs).outputs
    return [cast(result, y.info.dtype) for y, result in zip(node.outputs, results, strict=True)]


def with_unit(bias: Value, units: Array) -> Value:
    """Plain integers that count in one unit, or in one for each of them, as a quantized tensor."""
    scales = np.maximum(units, np.finfo(np.float32).tiny)
    quantization = Quantization(scales, axis=0 if scales.size > 1 else None)
    return bias.graph.add(layers.Cast(dtype=bias.info.dtype, quantization=quantization), bias)


def real(x: Value) -> Value:
    return x if x.info.quantization is None else x.graph.add(Dequantize(), x)


def in_type_of(info: TensorInfo, real: Value) -> Value:
    if info.quantization is None:
        return cast(real, info.dtype)
    return real.graph.add(Quantize(dtype=info.dtype, quantization=info.quantization), real)
