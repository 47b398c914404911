"""Turns what a user says of a model's shapes into a shape for each input."""

import numbers
from collections.abc import Mapping
from typing import Any

from graphir.errors import InputError
from graphir.frontends.source import check_shapes
from graphir.sizes import as_symbol, substituted, symbol
from graphir.template import Template
from graphir.tensor import Shape, TensorInfo


def given_shapes(template: Template, shapes: Mapping[str, Any]) -> dict[str, Shape]:
    """The inputs that `shapes` speaks of, by their own names or by those of their sizes."""
    known = template.inputs | template.optional_inputs
    is_size = {name: isinstance(x, numbers.Integral) for name, x in shapes.items()}
    sizes = {name: TensorInfo([x]).size for name, x in shapes.items() if is_size[name]}
    given = {name: named_shape(x) for name, x in shapes.items() if not is_size[name]}
    check_shapes(template, given)
    opened = template.open_shapes({name: info.rank for name, info in template.inputs.items()})
    names = {each.name for shape in opened.values() for each in map(as_symbol, shape) if each}
    for name in sizes.keys() - names:
        advice = "give it a shape" if name in known else f"the open sizes are {sorted(names)}"
        raise InputError(f"shapes= gives {name!r} one number, but no size has that name; {advice}")
    for name, shape in opened.items():
        if (settled := tuple(substituted(size, sizes) for size in shape)) != shape:
            given.setdefault(name, settled)
    return given


def named_shape(shape: Any) -> Shape:
    """With a symbol for each name."""
    if isinstance(shape, tuple | list):
        shape = [symbol(size) if isinstance(size, str) and size else size for size in shape]
    return TensorInfo(shape).shape


def with_given_shapes(
    template: Template, others: Mapping[str, Shape], given: Mapping[str, Shape]
) -> dict[str, Shape]:
    """In the model's order. A size that is settled in one input is so in the `others` too."""
    sizes: dict[str, int] = {}
    for name, shape in given.items():
        pairs = zip(map(as_symbol, others.get(name, ())), shape, strict=False)
        sizes |= {each.name: size for each, size in pairs if each}
    shapes = {name: tuple(substituted(n, sizes) for n in shape) for name, shape in others.items()}
    shapes |= given
    return {name: shapes[name] for name in template.input_order if name in shapes}
