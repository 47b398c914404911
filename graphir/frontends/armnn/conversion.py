"""Gives each converter what it needs, and holds its results to what the file declares.

Arm NN's reference computes a quantized layer with real values and rounds the result once, which
is graphir's "half_even" but for exact halves.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import attrs

from graphir.errors import FileError, ShapeError
from graphir.frontends.armnn.file import File, LayerRecord
from graphir.frontends.armnn.tensors import Declared, Held
from graphir.frontends.shapes import relabelled
from graphir.graph import Graph, Value
from graphir.layers import Arithmetic, Cast, Dequantize, Layer, Quantize
from graphir.limits import MOST_AXES, check_list
from graphir.passes.evaluation import Evaluator
from graphir.tensor import DType, Shape

Converter: TypeAlias = Callable[["Operator"], Value | Sequence[Value]]
C = TypeVar("C", bound=Converter)

CONVERTERS: dict[str, Converter] = {}


def converts(*kinds: str) -> Callable[[C], C]:
    """Registers a function that adds a layer's equivalent and returns its outputs."""

    def register(converter: C) -> C:
        CONVERTERS.update(dict.fromkeys(kinds, converter))
        return converter

    return register


@attrs.frozen
class Operator:
    """One layer of the file, as its converter sees it. `op["name"]` is a field of its options."""

    file: File
    graph: Graph
    evaluate: Evaluator
    record: LayerRecord
    inputs: Sequence[Value]

    @property
    def kind(self) -> str:
        return self.record.kind

    def __getitem__(self, name: str) -> Any:
        return self.record.options[name]

    def sizes(self, name: str) -> Shape:
        return short_list(name, self[name])

    def pairs(self, name: str) -> tuple[tuple[int, int], ...]:
        if len(numbers := self.sizes(name)) % 2:
            raise FileError(f"{name} {numbers} are not (before, after) pairs")
        return tuple(zip(numbers[::2], numbers[1::2], strict=True))

    def input(self, slot: int = 0) -> Value:
        if slot >= len(self.inputs):
            raise FileError(f"lacks its input number {slot}")
        return self.inputs[slot]

    def integers(self, slot: int) -> Shape:
        """The elements of an input that decides a shape."""
        if not (x := self.input(slot)).info.dtype.is_integer:
            raise ShapeError(f"{x.name!r} must hold integers, but is {x.info}")
        check_list(x.name, x.info)
        return tuple(self.evaluate(x).ravel().tolist())

    def output(self, slot: int = 0) -> Declared:
        if slot >= len(self.record.outputs):
            raise FileError(f"lacks its output number {slot}")
        return self.record.outputs[slot]

    def held(self, name: str) -> Held:
        if name not in self.record.held:
            raise FileError(f"lacks its constant {name!r}")
        return self.record.held[name]

    def constant(self, name: str) -> Value:
        held = self.held(name)
        return self.graph.constant(held.data, held.declared.quantization)

    def real_constant(self, name: str, dtype: DType = DType.FLOAT32) -> Value:
        """The values that a constant stands for, whatever its type."""
        held = self.held(name)
        stored = self.graph.constant(held.data, held.declared.scaling(held.declared.axis))
        return as_floats(stored, dtype)

    def add(self, layer: Layer, *inputs: Value) -> Value:
        """Adds a layer whose result is the first output's, and so has its quantization."""
        if isinstance(layer, Arithmetic) and any(x.info.quantization for x in inputs):
            quantization = self.output().quantization
            layer = attrs.evolve(layer, quantization=quantization, rounding="half_even")
        return self.graph.add(layer, *inputs)

    def copied(self, y: Value, slot: int = 0) -> Value:
        """For a layer that copies codes, even into another quantization."""
        return relabelled(y, self.output(slot).quantization)


def short_list(name: str, numbers: Any) -> Shape:
    """A vector that has an entry or two for each axis."""
    if numbers.size > 2 * MOST_AXES:
        raise FileError(f"is damaged: {name} has {numbers.size} entries")
    return tuple(numbers.tolist())


def as_floats(x: Value, dtype: DType = DType.FLOAT32) -> Value:
    if x.info.quantization is not None:
        return x.graph.add(Dequantize(dtype=dtype), x)
    return x if x.info.dtype is dtype else x.graph.add(Cast(dtype=dtype), x)


def real(x: Value) -> Value:
    """For a layer that takes several of graphir's, with no rounding in between."""
    return x if x.info.quantization is None else as_floats(x)


def in_declared_type(y: Value, declared: Declared) -> Value:
    quantization = declared.quantization
    if (y.info.dtype, y.info.quantization) == (declared.dtype, quantization):
        return y
    if y.info.dtype.is_float or y.info.quantization:
        if quantization is not None:
            # From floats, the default rounding takes halves away from zero, as Arm NN does.
            return y.graph.add(Quantize(dtype=declared.dtype, quantization=quantization), real(y))
        if declared.dtype.is_float:
            return as_floats(y, declared.dtype)
    raise ShapeError(f"gives {y.info}, but the file declares {declared.dtype}")


def in_declared_shape(y: Value, declared: Declared) -> Value:
    """Arm NN has [1] where others have a scalar, so axes of size 1 may differ."""
    if declared.shape is None or declared.info.admits(y.shape):
        return y
    if [n for n in y.shape if n != 1] != [n for n in declared.shape if n != 1]:
        raise ShapeError(f"gives shape {y.shape}, but the file declares {declared.shape}")
    return y.reshape(declared.shape)


def with_channels_last(op: Operator, convert: Callable[[Value], Value]) -> Value:
    """Applies `convert` to the first input, whichever layout the options name."""
    x = op.input()
    if not op["layout"].startswith("NC"):
        return convert(x)
    last = x.info.rank - 1
    return convert(x.transpose((0, *range(2, last + 1), 1))).transpose((0, last, *range(1, last)))
