"""How far a layer may be off before it counts as departing."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from graphir.graph import Graph, Node, Value
from graphir.layers import DynamicQuantize, Layer, Quantize, Reduce
from graphir.layers.block_weights import BlockProduct
from graphir.tensor import Array, Quantization
from graphir.tools import distance
from graphir.tools.layers import computed_nodes, is_glue

_FLOAT32 = 1e-4
# A backend may round what it multiplies with quantized weights to 16 bits.
_BESIDE_CODES = 2e-3
_SHORT_FLOATS = 2e-2
_OTHER_QUANTIZATION = 0.1
_FLOAT32_OUTPUTS = 1e-2
# How much the layers that are fused after a rounding may magnify it; hard swish's slope is 1.5.
_GAIN = 2
# A reduction's result counts as at least this share of its largest term.
_CANCELLING = 0.01


class Tolerances:
    """For two graphs and the options of each. A `given` one holds for every layer."""

    def __init__(
        self, graphs: Sequence[Graph], options: Sequence[Mapping[str, Any]], given: float | None
    ) -> None:
        ours, theirs = map(_quantizations, graphs)
        # Quantizing clips rare peaks on purpose, so the largest error would say little.
        self.measure: Literal["largest", "rms"] = "largest" if ours == theirs else "rms"
        self._given = _OTHER_QUANTIZATION if given is None and ours != theirs else given
        self._is_exact = bool(options[-1].get("exact"))
        self._floats = _BESIDE_CODES if ours or theirs else _FLOAT32
        types = {y.info.dtype for g in graphs for node in computed_nodes(g) for y in node.outputs}
        layers = (node.layer for g in graphs for node in computed_nodes(g))
        bits = {layer.input_bits for layer in layers if isinstance(layer, BlockProduct)}
        self._floats = _BESIDE_CODES if bits else self._floats
        is_short = any(str(each.get("precision", "float32")) != "float32" for each in options)
        if is_short or 8 in bits or any(dtype.is_float and dtype.itemsize < 4 for dtype in types):
            self._floats = _SHORT_FLOATS

    def error(self, found: Array, expected: Array) -> float:
        if self.measure == "largest":
            return distance.largest_error(found, expected)
        return distance.rms_error(found, expected)

    def of_layer(
        self, value: Value, makers: Sequence[Node[Layer]], magnitudes: Mapping[Value, float]
    ) -> float:
        """For the result of `makers`, in which each rounding to codes may be a step off.

        `magnitudes` has the largest expected size in the tensors up to this one.
        """
        if self._given is not None:
            return self._given
        info, steps = distance.meaning(value), _steps(makers)
        magnitude = magnitudes[value]
        if info.dtype.is_float and steps:
            return max(_SHORT_FLOATS, _GAIN * sum(steps) / magnitude)
        if info.dtype.is_float:
            # Terms that cancel, as in the mean of normalised values, leave only rounding errors.
            reduces = any(isinstance(node.layer, Reduce) for node in makers)
            terms = [magnitudes.get(x, 0) for node in makers for x in node.inputs if reduces]
            return self._floats * max(1, _CANCELLING * max(terms, default=0) / magnitude)
        if not (info.quantization or steps):
            return 0.0
        step = max(info.quantization.scales) if info.quantization else 1
        # As written, an ONNX layer computes in floats, which `exact` does not bind.
        is_bound = self._is_exact and value.info.quantization is not None
        slack = step + sum(max(_GAIN * inner, step) for inner in steps[:-1])
        return (step / 2 + (0 if is_bound else slack)) / magnitude

    def of_output(self, value: Value) -> float:
        """Roundings to 8 or 16 bits can add up to any error, so only float32 has a limit."""
        is_fine = self._floats == _FLOAT32 and value.info.dtype.is_float
        return max(_FLOAT32_OUTPUTS, self._given or 0) if is_fine else float("inf")


def _quantizations(graph: Graph) -> set[Quantization]:
    return {y.info.quantization for node in graph for y in node.outputs if y.info.quantization}


def _steps(nodes: Sequence[Node[Layer]]) -> list[float]:
    """For each layer of the file that rounds to codes, their step; 0 if the run decides it."""
    steps = {}
    for node in nodes:
        if isinstance(node.layer, DynamicQuantize):
            steps[node.origins] = 0.0
        elif not is_glue(node) or isinstance(node.layer, Quantize):
            for quantization in filter(None, (y.info.quantization for y in node.outputs)):
                steps[node.origins] = max(quantization.scales)
    return list(steps.values())
