"""Writes an example as the Python that builds it, to paste into a test."""

import enum
import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from graphir import layers
from graphir.graph import Value
from graphir.graph.text import changed_fields
from graphir.layers import Constant, Input, Output
from graphir.tensor import Array, Quantization
from graphir.testing.shrinking import Example

_HEAD = """\
import numpy as np

import graphir as gi
from graphir.testing import assert_matches_ref

rng = np.random.default_rng(0)
b = gi.GraphBuilder()
"""
_MOST_NUMBERS = 8


def builder_code(example: Example, fails: Callable[[Example], bool]) -> str:
    """Code that sets `graph` and `inputs`. Large arrays are random, if that fails just as well."""
    brief = _code(example, _MOST_NUMBERS)
    names: dict[str, Any] = {type(node.layer).__name__: type(node.layer) for node in example.graph}
    try:
        exec(brief, names)
    except Exception:
        return brief  # A custom layer holds something that cannot be written as code.
    return brief if fails(Example(names["graph"], names["inputs"])) else _code(example, math.inf)


def _code(example: Example, most_numbers: float) -> str:
    lines: list[str] = []
    names: dict[Value, str] = {}
    for node in example.graph:
        layer, operands = node.layer, [names[value] for value in node.inputs]
        if isinstance(layer, Output):
            method = "update_state" if layer.is_state else "output"
            lines.append(f"b.{method}({layer.name!r}, {operands[0]})")
            continue
        info = node.outputs[0].info
        kind = [info.dtype, *filter(None, [info.quantization])]
        if isinstance(layer, Constant):
            call = f"constant({_array(layer.data, most_numbers)}, {_listed(kind)})"
        elif not isinstance(layer, Input):
            call = f"layer({', '.join([_literal(layer), *operands])}, name={node.name!r})"
        elif layer.initial is None:
            call = f"input({_listed([layer.name, info.shape, *kind])})"
        else:
            call = f"state({layer.name!r}, {_array(layer.initial, most_numbers)}, {_listed(kind)})"
        names |= {value: f"t{len(names) + value.slot}" for value in node.outputs}
        lines.append(f"{', '.join(names[value] for value in node.outputs)} = b.{call}")
    feed = (f"    {name!r}: {_array(x, most_numbers)}," for name, x in example.inputs.items())
    return _HEAD + "\n".join([*lines, "graph = b.build()", "inputs = {", *feed, "}", ""])


def _array(data: Array, most_numbers: float) -> str:
    numbers = data.astype(np.float64) if "float" in data.dtype.name else data
    if data.size <= most_numbers:
        code = f"np.reshape({_literal(numbers.ravel().tolist())}, {data.shape})"
    elif numbers.dtype.kind == "f":
        low, high = (f(numbers[np.isfinite(numbers)].tolist() or [0]) for f in (min, max))
        code = f"rng.uniform({low:.3g}, {high:.3g}, {data.shape})"
    else:
        code = f"rng.integers({int(data.min())}, {int(data.max()) + 1}, {data.shape})"
    return f"{code}.astype({data.dtype.name!r})"


def _listed(values: Any) -> str:
    return ", ".join(map(_literal, values))


def _literal(value: Any) -> str:
    match value:
        case enum.Enum():
            return repr(value.value)
        case float() if not math.isfinite(value):
            return f"float('{value}')"
        case list():
            return f"[{_listed(value)}]"
        case tuple():
            return f"({_listed(value)}{',' * (len(value) == 1)})"
        case Quantization(axis=None):
            return f"gi.Quantization({value.scale:.9g}, {value.zero_point})"
        case Quantization():
            return f"gi.Quantization({_listed(attrs.astuple(value))})"
        case _ if attrs.has(type(value)):
            title = type(value).__name__
            prefix = "gi.layers." if getattr(layers, title, None) is type(value) else ""
            fields = (f"{name}={_literal(each)}" for name, each in changed_fields(value).items())
            return f"{prefix}{title}({', '.join(fields)})"
    return repr(value)
