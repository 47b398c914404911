"""Writes a layer in simpler ones."""

from collections.abc import Sequence

from graphir.errors import GraphError
from graphir.graph.node import Value
from graphir.layers import Dequantize, Layer, Movement, Quantize
from graphir.tensor import TensorInfo


def decomposition(
    layer: Layer, inputs: Sequence[Value], outputs: Sequence[TensorInfo]
) -> Sequence[Value] | None:
    """Adds the layer's parts to the graph of its inputs, and returns their results, if it has any.

    A user's layer on quantized tensors is decomposed on their real values. graphir's own are not,
    since each has integer arithmetic that defines its bits.
    """
    infos = [*(x.info for x in inputs), *outputs]
    # Codes that share one scale can be moved about like any other numbers.
    moves = isinstance(layer, Movement)
    if not any(x.quantization and not (moves and x.quantization.axis is None) for x in infos):
        return _parts(layer, inputs, outputs)
    if type(layer).decompose.__module__.startswith("graphir."):
        return None
    reals = [x.graph.add(Dequantize(), x) if x.info.quantization else x for x in inputs]
    if (results := _parts(layer, reals, outputs)) is None:
        return None
    return [_stored(y, info) for y, info in zip(results, outputs, strict=True)]


def _parts(
    layer: Layer, inputs: Sequence[Value], outputs: Sequence[TensorInfo]
) -> Sequence[Value] | None:
    parts: Value | Sequence[Value] | None = layer.decompose(*inputs)
    if parts is None:
        return None
    results = list(parts) if isinstance(parts, Sequence) else [parts]
    if len(results) != len(outputs) or not all(isinstance(y, Value) for y in results):
        raise GraphError(f"{layer.kind}.decompose() gave {parts!r}, not {len(outputs)} value(s)")
    return results


def _stored(real: Value, info: TensorInfo) -> Value:
    if info.quantization is None or real.info == info:
        return real
    layer = Quantize(dtype=info.dtype, quantization=info.quantization, rounding="half_even")
    return real.graph.add(layer, real)
