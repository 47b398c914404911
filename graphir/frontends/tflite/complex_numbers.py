"""Operators on complex tensors, which are kept as a real and an imaginary part."""

from collections.abc import Sequence

import attrs

from graphir.frontends.tflite.conversion import (
    COMPLEX_CONVERTERS,
    CONVERTERS,
    Complex,
    Content,
    Operator,
    converts,
)
from graphir.graph import Value
from graphir.layers import BroadcastTo, Cast

# Those that only move or add elements, and so treat both parts alike.
# fmt: off
_LINEAR = (
    "ADD", "ADD_N", "BROADCAST_TO", "CONCATENATION", "EXPAND_DIMS", "FILL", "GATHER", "GATHER_ND",
    "MEAN", "MIRROR_PAD", "NEG", "PACK", "PAD", "RESHAPE", "REVERSE_V2", "SELECT", "SELECT_V2",
    "SLICE", "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "SUB", "SUM", "TILE", "TRANSPOSE",
    "UNPACK", "ZEROS_LIKE",
)
# fmt: on


@converts(*_LINEAR, table=COMPLEX_CONVERTERS)
def on_each_part(op: Operator) -> list[Complex]:
    def convert(part: str) -> Sequence[Content]:
        contents = [getattr(z, part) if isinstance(z, Complex) else z for z in op.contents]
        results = CONVERTERS[op.kind](attrs.evolve(op, contents=contents))
        return results if isinstance(results, Sequence) else [results]

    pairs = zip(convert("real"), convert("imaginary"), strict=True)
    return [Complex(a, b) for a, b in pairs if isinstance(a, Value) and isinstance(b, Value)]


@converts("MUL", table=COMPLEX_CONVERTERS)
def multiply(op: Operator) -> Complex:
    return _product(op.content(0, Complex), op.content(1, Complex))


@converts("DIV", table=COMPLEX_CONVERTERS)
def divide(op: Operator) -> Complex:
    w = op.content(1, Complex)
    square = w.real * w.real + w.imaginary * w.imaginary
    return _product(op.content(0, Complex), Complex(w.real / square, -w.imaginary / square))


def _product(z: Complex, w: Complex) -> Complex:
    return Complex(
        z.real * w.real - z.imaginary * w.imaginary, z.real * w.imaginary + z.imaginary * w.real
    )


@converts("CAST", table=COMPLEX_CONVERTERS)
def cast(op: Operator) -> Value | Complex:
    """A real type keeps the real part."""
    layer = Cast(dtype=op.output().dtype)
    if op.has(0) and isinstance(z := op.contents[0], Complex):
        real = op.add(layer, z.real)
        return Complex(real, op.add(layer, z.imaginary)) if op.output().is_complex else real
    real = op.add(layer, op.input(0))
    (zero,) = op.graph.operands(0, like=real)
    return Complex(real, op.add(BroadcastTo(shape=real.shape), zero))
