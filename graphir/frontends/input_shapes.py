"""Turns what a user says of a model's shapes into a shape for each input."""

import numbers
from collections.abc import Mapping
from typing import Any

from graphir.errors import InputError, error_context
from graphir.frontends.source import check_shapes
from graphir.graph.template import Template
from graphir.sizes import as_symbol, is_open, substituted, symbol
from graphir.tensor import Shape, TensorInfo


def given_shapes(template: Template, shapes: Mapping[str, Any]) -> dict[str, Shape]:
    """The inputs that `shapes` speaks of, by their own names or by those of their sizes."""
    known = template.inputs | template.optional_inputs
    sizes: dict[str, int] = {}
    given: dict[str, Shape] = {}
    for name, setting in shapes.items():
        with error_context(f"shapes[{name!r}]"):
            if isinstance(setting, numbers.Real):
                (sizes[name],) = TensorInfo([setting]).shape
            else:
                given[name] = named_shape(setting)
    check_shapes(template, given)
    opened = template.open_shapes({name: info.rank for name, info in template.inputs.items()})
    names = {each.name for shape in opened.values() for each in map(as_symbol, shape) if each}
    for name in sizes.keys() - names:
        advice = "give it a shape" if name in known else f"the open sizes are {sorted(names)}"
        raise InputError(f"shapes= gives {name!r} one number, but no size has that name; {advice}")
    for name, shape in opened.items():
        if (settled := tuple(substituted(size, sizes) for size in shape)) != shape:
            pairs = zip(shape, settled, given.setdefault(name, settled), strict=False)
            for size, named, own in pairs:
                if named != size and not is_open(named) and named != own:
                    raise InputError(f"size {str(size)!r} is {named}, but {own} in input {name!r}")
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
