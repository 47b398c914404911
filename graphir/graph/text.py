"""The text form of a graph: a line for each layer, with constants where they are read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from graphir.graph.node import Node, Value
from graphir.layers import Binary, Compare, Constant, Input, Layer, Output, ReadSizes, Unary
from graphir.layers.control import Control

_MOST_NUMBERS = 4
_LONGEST_NAME = 40
_LONGEST_SETTING = 80


def as_text(nodes: Iterable[Node[Layer]]) -> str:
    return "\n".join(map(_printable, _lines(nodes)))


def _lines(nodes: Iterable[Node[Layer]]) -> Iterator[str]:
    shown = [node for node in nodes if not isinstance(node.layer, Constant)]
    names = _short_names([value for node in shown for value in node.outputs])
    for node in shown:
        yield _line(node, names)
        for title, body in node.layer.bodies.items() if isinstance(node.layer, Control) else ():
            yield f"  {title}:"
            yield from (f"    {line}" for line in _lines(body))


def _short_names(values: Sequence[Value]) -> dict[Value, str]:
    """Converters join names into very long ones. Their ends are enough, where those differ."""
    ends = {
        x: x.name if len(x.name) <= _LONGEST_NAME else f"...{x.name[3 - _LONGEST_NAME :]}"
        for x in values
    }
    counts = Counter(ends.values())
    return {x: end if counts[end] == 1 else x.name for x, end in ends.items()}


def _line(node: Node[Layer], names: Mapping[Value, str]) -> str:
    layer, operands = node.layer, [names.get(x) or _constant(x) for x in node.inputs]
    if isinstance(layer, Input):
        return f"{'input' if layer.initial is None else 'state'} {names[node.output]}: {layer.info}"
    if isinstance(layer, Output):
        return f"{'next' if layer.is_state else 'output'} {layer.name} = {operands[0]}"
    title, settings = type(layer).__name__, changed_fields(layer)
    if isinstance(layer, Unary | Binary | Compare):
        title = str(settings.pop("function"))
    settings.pop("quantization", None)  # The result's type shows it.
    settings.pop("new_sizes", None)
    arguments = [*operands, *(f"{k}={_brief(v)}" for k, v in settings.items())]
    results = ", ".join(f"{names[value]}: {value.info}" for value in node.outputs)
    if isinstance(layer, ReadSizes):
        results = ", ".join(map(str, layer.new_sizes))
    return f"{results} = {title}({', '.join(arguments)})" + f" @{node.backend}" * bool(node.backend)


def changed_fields(layer: Layer) -> dict[str, object]:
    """The fields that are worth showing: those that differ from their defaults."""
    pairs = ((f, getattr(layer, f.name)) for f in attrs.fields(type(layer)) if f.repr)
    # Compared as text, since a field may hold an array.
    return {field.name: value for field, value in pairs if str(value) != str(field.default)}


def _constant(value: Value) -> str:
    data = value.constant
    if data is None or value.info.quantization or data.size > _MOST_NUMBERS or data.ndim > 1:
        return f"<{value.info}>"
    numbers = ", ".join(map(str, data.flat))
    return f"[{numbers}]" if data.ndim else numbers


def _brief(setting: object) -> str:
    text = " ".join(str(setting).split())
    return text if len(text) <= _LONGEST_SETTING else f"{text[:_LONGEST_SETTING]}..."


def _printable(text: str) -> str:
    """Names come from files, and must not steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
