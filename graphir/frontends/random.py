"""Random numbers as a hash of each element's position and the call's seed.

They are made of ordinary layers, so every backend gives the same series.
"""

import math

import numpy as np

from graphir.graph import Graph, Value
from graphir.layers import Binary
from graphir.layers.composing import cast, unary
from graphir.layers.control import Seed
from graphir.layers.sizing import Range
from graphir.tensor import DType, Shape

# The step, shifts and factors of SplitMix64.
_STEP = 0x9E3779B97F4A7C15
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)
_DIGITS = 24


def uniform(graph: Graph, shape: Shape, seed: int | None) -> Value:
    """float32 numbers from 0 up to, but not including, 1."""
    return _fraction(_random_bits(graph, shape, seed), 64 - _DIGITS).reshape(shape)


def normal(graph: Graph, shape: Shape, seed: int | None) -> Value:
    """float32 numbers of mean 0 and variance 1, by the Box-Muller transform."""
    bits = _random_bits(graph, shape, seed)
    radius = unary("sqrt", unary("log", 1 - _fraction(bits, 64 - _DIGITS)) * -2)
    return (radius * unary("cos", _fraction(bits, 0) * math.tau)).reshape(shape)


def _random_bits(graph: Graph, shape: Shape, seed: int | None) -> Value:
    positions = graph.add(Range(count=math.prod(shape), dtype=DType.UINT64))
    bits = positions * np.uint64(_STEP) + graph.add(Seed(seed=seed))
    for shift, factor in _ROUNDS:
        bits = graph.add(Binary(function="xor"), bits, _shifted(bits, shift)) * np.uint64(factor)
    return bits


def _shifted(bits: Value, count: int) -> Value:
    graph = bits.graph
    return graph.add(Binary(function="shift_right"), *graph.operands(bits, count, like=bits))


def _fraction(bits: Value, first: int) -> Value:
    graph, low = bits.graph, cast(_shifted(bits, first), DType.INT32)
    digits = graph.add(Binary(function="and"), *graph.operands(low, 2**_DIGITS - 1, like=low))
    return cast(digits, DType.FLOAT32) * 2.0**-_DIGITS
