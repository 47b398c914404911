"""How a row of `layer_cases` becomes a graph with seeded inputs, in any type."""

import math
import zlib
from typing import Protocol, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from graphir.builder import GraphBuilder
from graphir.graph import Graph
from graphir.layers import Arithmetic, Layer
from graphir.tensor import Array, Quantization, Shape

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int32", "int64", "uint8")
QUANTIZED = ("quint8", "qint8", "qint16")
REALS = FLOATS + QUANTIZED
NUMBERS = FLOATS + INTEGERS + QUANTIZED
ALL_TYPES = (*NUMBERS, "bool")

Stored: TypeAlias = tuple[Array, Quantization | None]
"""A tensor's numbers, and their quantization."""


def spanning(low: float, high: float, kind: str) -> Quantization:
    """The quantization whose codes cover that range. Those of int16 are symmetric."""
    low, high = min(low, 0), max(high, 0)
    if kind == "qint16":
        return Quantization(max(-low, high) / 32768)
    scale = (high - low) / (256 if high == 1 else 255)
    return Quantization(scale, round(-low / scale) - (128 if kind == "qint8" else 0))


def encode(real: Array, quantization: Quantization, dtype: str) -> Array:
    scale, zero = quantization.broadcast(real.ndim)
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(np.rint(real / scale) + zero, limits.min, limits.max), dtype)


class Source(Protocol):
    """One input of a case."""

    @property
    def constant(self) -> bool: ...

    def make(self, rng: np.random.Generator, kind: str) -> Stored: ...


@attrs.frozen
class Given:
    """An input with these very numbers, whatever the case's type."""

    stored: Stored
    constant: bool

    def make(self, rng: np.random.Generator, kind: str) -> Stored:
        return self.stored[0].copy(), self.stored[1]


@attrs.frozen
class Data:
    """An input of the case's type, unless it has its own: `values`, or drawn from a range."""

    shape: Shape
    low: float = -2
    high: float = 2
    constant: bool = attrs.field(default=False, kw_only=True)
    values: npt.ArrayLike | None = attrs.field(default=None, kw_only=True)
    type: str | None = attrs.field(default=None, kw_only=True)
    quantization: Quantization | None = attrs.field(default=None, kw_only=True)

    def make(self, rng: np.random.Generator, kind: str) -> Stored:
        kind = self.type or kind
        if self.values is not None:
            real = np.reshape(self.values, self.shape)
        elif kind == "bool":
            real = rng.integers(0, 2, self.shape)
        else:
            # Four times the range gives integers enough distinct values.
            real = rng.uniform(self.low, self.high, self.shape) * (4 if kind in INTEGERS else 1)
        if kind in QUANTIZED:
            quantization = self.quantization or spanning(self.low, self.high, kind)
            return encode(np.asarray(real), quantization, kind[1:]), quantization
        return np.asarray(np.abs(real) if kind == "uint8" else real).astype(kind), None


@attrs.frozen
class Weights:
    """Constant weights, outputs first. For signed codes they have a scale for each output."""

    shape: Shape
    constant = True

    def make(self, rng: np.random.Generator, kind: str) -> Stored:
        bound = 2 / math.sqrt(math.prod(self.shape[1:]) or 1)
        if kind in ("qint8", "qint16"):
            scales = rng.uniform(0.5, 1, self.shape[0]) * bound / 127
            return rng.integers(-127, 128, self.shape, np.int8), Quantization(scales, axis=0)
        bound = 2 if kind in INTEGERS else bound
        return Data(self.shape, -bound, bound).make(rng, kind)


@attrs.frozen
class Bias:
    shape: Shape
    constant = True

    def make(self, rng: np.random.Generator, kind: str) -> Stored:
        if kind in QUANTIZED:
            return rng.integers(-5000, 5000, self.shape, "int64" if "16" in kind else "int32"), None
        return Data(self.shape, -1, 1).make(rng, kind)


@attrs.frozen
class Indices:
    """Indices, negative ones too, into an axis of that length."""

    shape: Shape
    length: int
    type: str = "int32"
    constant: bool = False

    def make(self, rng: np.random.Generator, kind: str) -> Stored:
        return np.asarray(rng.integers(-self.length, self.length, self.shape), self.type), None


@attrs.frozen
class Case:
    """One layer with inputs of one type. Calling it makes the graph."""

    name: str
    layer: Layer
    inputs: tuple[Source, ...]
    type: str
    out: tuple[float, float] | None
    """The range of a quantized output."""

    def tensors(self) -> list[Stored]:
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return [each.make(rng, self.type) for each in self.inputs]

    def __call__(self) -> tuple[Graph, dict[str, Array]]:
        """A graph whose one computing node is called "layer", and what to feed it."""
        b, values, feeds = GraphBuilder(), [], {}
        for each, (data, quantization) in zip(self.inputs, self.tensors(), strict=True):
            if each.constant:
                values.append(b.constant(data, data.dtype, quantization))
            else:
                name = f"x{len(values)}"
                values.append(b.input(name, data.shape, data.dtype, quantization))
                feeds[name] = data
        layer = self.layer
        if self.out and self.type in QUANTIZED:
            assert isinstance(layer, Arithmetic)
            layer = attrs.evolve(layer, quantization=spanning(*self.out, self.type))
        results = b.layer(layer, *values, name="layer")
        for index, value in enumerate(results if isinstance(results, tuple) else [results]):
            b.output(f"y{index}", value)
        return b.build(), feeds
