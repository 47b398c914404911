"""The page that lists the builder's methods and the layers' fields."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, get_args, get_type_hints

import attrs

from graphir import GraphBuilder, layers
from graphir.builder.base import LayerOptions

INTRODUCTION = """\
[The guide](builder.md) has the conventions. A tensor may be a `Value`, numbers or an array.
`**options` are `name`, and for quantized results `quantization` and `rounding`. A keyword shown
as `=...` may be left out."""

LAYERS_INTRODUCTION = """\
Fields are given by keyword; one without a default is required. After the fields come the inputs, in
order. Add a layer with `b.layer(layer, *inputs)`, or in a rule with `edit.add`."""


def reference_blocks() -> Iterator[str]:
    yield from (INTRODUCTION, "## The builder's methods")
    for name, method in inspect.getmembers(GraphBuilder, inspect.isfunction):
        if not name.startswith("_"):
            yield from _entry(f"b.{name}", [f"b.{name}({_parameters(method)})"], method)
    yield from ("## Layers", LAYERS_INTRODUCTION)
    for name in layers.__all__:
        kind = getattr(layers, name)
        is_layer = issubclass(kind, layers.Layer)
        if is_layer and kind.infer is layers.Layer.infer:
            continue
        fields = [_field(kind, field) for field in attrs.fields(kind) if field.init]
        inputs = [f"inputs: {_parameters(kind.infer) or 'none'}"] if is_layer else []
        yield from _entry(name, fields + inputs, kind)


def _entry(title: str, lines: list[str], documented: object) -> Iterator[str]:
    yield f"### {title}"
    wrapper = textwrap.TextWrapper(100, initial_indent=" " * 4, subsequent_indent=" " * 8)
    yield "\n".join(map(wrapper.fill, lines))
    # Outside backticks, a star is multiplication.
    parts = (inspect.getdoc(documented) or "").split("`")
    yield "`".join(x if at % 2 else x.replace("*", r"\*") for at, x in enumerate(parts))


def _parameters(function: Callable[..., Any]) -> str:
    _, *parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters]
    text = _plain(str(inspect.Signature(bare))[1:-1])
    if "**options" not in text:
        return text
    (options,) = get_args(get_type_hints(function)["options"])
    shared = LayerOptions.__annotations__.keys()
    has_shared = shared <= options.__annotations__.keys()
    own = [f"{key}=..." for key in options.__annotations__ if not (has_shared and key in shared)]
    return text.replace("**options", ", ".join(own + ["**options"] * has_shared))


def _field(kind: type, field: "attrs.Attribute[Any]") -> str:
    """With its type as the source spells it, and the choices behind an alias."""
    owner = next(base for base in kind.__mro__ if field.name in inspect.get_annotations(base))
    match = re.search(rf"(?m)^    {field.name}: (.+?)(?: = |$)", inspect.getsource(owner))
    assert match, f"{owner.__name__}.{field.name} is not declared on a line of its own"
    spelt = "Graph" if match[1] == "Body" else match[1]
    alias = getattr(inspect.getmodule(owner), spelt, None)
    if str(alias).startswith("typing.Literal"):
        spelt = str(alias).removeprefix("typing.")
    spelt = re.sub(r"Literal\[(.*?)\]", lambda m: m[1].replace(", ", " | "), spelt)
    is_given = field.default is not attrs.NOTHING
    return f"{field.name}: {spelt}" + (f" = {_plain(repr(field.default))}" if is_given else "")


def _plain(text: str) -> str:
    return re.sub(r"<DType\.\w+: ('\w+')>", r"\1", text)
