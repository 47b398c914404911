"""What a layer becomes: each scheme adds its quantized twin beside it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from graphir.graph import Node, Value
from graphir.layers import (
    Cast,
    Dequantize,
    FullyConnected,
    Gather,
    Quantize,
    TransposeConv,
)
from graphir.layers.block_weights import BlockProduct, DequantizeBlocks
from graphir.layers.composing import cast, widen
from graphir.tensor import Array, DType, Quantization
from graphir.tools.quantizer.calibration import Calibration
from graphir.tools.quantizer.rounding import BLOCK, rows_as_int4, rows_as_int8
from graphir.tools.quantizer.weighted import Weighted, table_slots, weights_of

Scheme: TypeAlias = Callable[[Node[Any]], Sequence[Value]]
WeightType: TypeAlias = Literal["int8", "int4"]

# So many units of a product still add to its sums in 32 bits, and are exact in float32.
_LARGEST_BIAS = 2**24


@attrs.define
class WeightsOnly:
    """Equal weights are stored once, as a tied embedding's are, even if its file has a copy."""

    weight_type: WeightType
    _rounded: dict[object, tuple[Array, tuple[Array, ...]]] = attrs.Factory(dict)
    _stored: dict[object, list[Value]] = attrs.Factory(dict)

    def __call__(self, node: Node[Any]) -> Sequence[Value]:
        if isinstance(node.layer, Gather):
            return [self._lookup(node)]
        graph, inputs = node.graph, list(node.inputs)
        if isinstance(node.layer, FullyConnected) and self._takes_blocks(inputs[1]):
            x, w, *bias = inputs
            y = graph.add(BlockProduct(block=BLOCK), x, *self._codes(w, in_blocks=True))
            return [y + bias[0] if bias else y]
        for slot in table_slots(node) or [1]:
            codes = self._codes(inputs[slot], in_blocks=False)
            inputs[slot] = graph.add(Dequantize(dtype=inputs[slot].info.dtype), *codes)
        return graph.add_node(node.layer, *inputs).outputs

    def _lookup(self, node: Node[Gather]) -> Value:
        graph, (table, indices) = node.graph, node.inputs
        if self._takes_blocks(table):
            rows = (graph.add(node.layer, x, indices) for x in self._codes(table, in_blocks=True))
            y = graph.add(DequantizeBlocks(block=BLOCK, size=table.shape[1]), *rows)
        else:
            (codes,) = self._codes(table, in_blocks=False)
            assert codes.info.quantization is not None
            plain = graph.add(Cast(dtype=DType.INT8), codes)
            scales = graph.constant(codes.info.quantization.broadcast(2)[0])
            steps, scales = (graph.add(node.layer, x, indices) for x in (plain, scales))
            y = cast(steps, DType.FLOAT32) * scales
        return cast(y, table.info.dtype)

    def _takes_blocks(self, w: Value) -> bool:
        return self.weight_type == "int4" and w.shape[1] >= BLOCK

    def _codes(self, w: Value, in_blocks: bool) -> list[Value]:
        data = w.constant
        assert data is not None
        key: object = data.shape, in_blocks, data[0].tobytes()
        while key in self._rounded and not np.array_equal(self._rounded[key][0], data):
            key = key, "another"
        if key not in self._rounded:
            self._rounded[key] = data, (rows_as_int4 if in_blocks else rows_as_int8)(data)
        if (w.graph, key) not in self._stored:
            _, arrays = self._rounded[key]
            self._stored[w.graph, key] = (
                [w.graph.constant(each) for each in arrays]
                if in_blocks
                else [w.graph.constant(arrays[0], Quantization(arrays[1], axis=0))]
            )
        return self._stored[w.graph, key]


@attrs.define
class Calibrated:
    """A float product of dequantized operands, which compiles to a product of their codes."""

    calibrations: Mapping[str, Calibration]
    _tables: WeightsOnly = attrs.Factory(lambda: WeightsOnly("int8"))
    _inputs: dict[Value, Value] = attrs.Factory(dict)

    def __call__(self, node: Node[Any]) -> Sequence[Value]:
        if node.name not in self.calibrations:
            return self._tables(node)
        calibration, graph = self.calibrations[node.name], node.graph
        operands = (graph.constant(*each) for each in _weights_and_bias(node, calibration))
        w, bias = (graph.add(Dequantize(), codes) for codes in operands)
        y = graph.add(node.layer, self.rounded_input(node), w, bias)
        return [cast(y, node.output.info.dtype)]

    def rounded_input(self, node: Node[Any]) -> Value:
        if (x := node.inputs[0]) not in self._inputs:
            quantization = self.calibrations[node.name].quantization
            layer = Quantize(dtype=DType.UINT8, quantization=quantization, rounding="half_even")
            self._inputs[x] = x.graph.add(Dequantize(), x.graph.add(layer, widen(x)))
        return self._inputs[x]


def _weights_and_bias(node: Weighted, seen: Calibration) -> list[tuple[Array, Quantization]]:
    """The bias takes in what rounding the weights would add to the mean of each output."""
    weights, given = weights_of(node), [each.constant for each in node.inputs[2:]]
    groups, outputs, _, _ = weights.shape
    bias = np.asarray(given[0] if given else np.zeros(groups * outputs), np.float64)
    step = seen.quantization.scale
    least = np.maximum(np.abs(bias) / _LARGEST_BIAS, 1e-30) / step
    codes, scales = rows_as_int8(weights.reshape(node.inputs[1].shape), least)
    errors = codes.reshape(weights.shape).sum(2) * scales.reshape(groups, -1, 1) - weights.sum(2)
    drift = np.einsum("goc,gc->go", errors, seen.means.reshape(groups, -1)).ravel()
    if isinstance(node.layer, TransposeConv):
        drift /= math.prod(node.layer.strides)
    units = scales * np.float32(step)
    whole = np.rint((bias - drift) / units).astype(np.int32)
    return [(codes, Quantization(scales, axis=0)), (whole, Quantization(units, axis=0))]
