"""Einsum, as sums, transposes and matrix products."""

import math
import re
from collections.abc import Container, Sequence

import attrs

from graphir.errors import ShapeError
from graphir.frontends.onnx.conversion import Operator, converts
from graphir.frontends.shapes import counted
from graphir.graph import Value
from graphir.layers import Gather, Reduce
from graphir.layers.base import broadcast_shapes
from graphir.sizes import is_open, same

_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


@attrs.frozen
class _Term:
    """A tensor with a label for each axis: a letter, or a number for one under the ellipsis."""

    value: Value
    labels: Sequence[str]

    def sizes(self, labels: Sequence[str]) -> tuple[int, ...]:
        return tuple(self.value.shape[self.labels.index(label)] for label in labels)

    def arranged(self, labels: Sequence[str]) -> Value:
        return self.value.transpose([self.labels.index(label) for label in labels])


@converts("Einsum")
def einsum(op: Operator, *inputs: Value, equation: str) -> Value:
    terms, result = _parse(equation, inputs)
    sizes: dict[str, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.value.shape, strict=True):
            (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (size,))
    total, *pending = [_without_units(_diagonals(term)) for term in terms]
    while pending:
        term = pending.pop(0)
        needed = {*result, *(label for later in pending for label in later.labels)}
        left = _summed(op, total, needed | set(term.labels))
        total = _product(left, _summed(op, term, needed | set(total.labels)), needed)
    y = _summed(op, total, result).arranged([label for label in result if sizes[label] != 1])
    return y.reshape([sizes[label] for label in result])


def _parse(equation: str, inputs: Sequence[Value]) -> tuple[list[_Term], list[str]]:
    match = _EQUATION.fullmatch(equation.replace(" ", ""))
    if match is None or match[1].count(",") + 1 != len(inputs):
        raise ShapeError(f"{equation!r} is not an equation for {len(inputs)} input(s)")
    terms = []
    for text, x in zip(match[1].split(","), inputs, strict=True):
        labels = _labels(text, x.info.rank - len(text.replace("...", "")))
        if len(labels) != x.info.rank:
            raise ShapeError(f"term {text!r} does not fit shape {x.shape}")
        terms.append(_Term(x, labels))
    used = [label for term in terms for label in term.labels]
    once = "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    hidden = len({label for label in used if label.isdigit()})
    result = _labels("..." + once if match[2] is None else match[2], hidden)
    if len(set(result)) != len(result) or not set(result) <= set(used):
        raise ShapeError(f"the result of {equation!r} repeats an axis, or has a new one")
    return terms, result


def _labels(text: str, hidden: int) -> list[str]:
    before, ellipsis, after = text.partition("...")
    return [*before, *map(str, range(hidden if ellipsis else 0, 0, -1)), *after]


def _diagonals(term: _Term) -> _Term:
    """Merges axes that have the same label."""
    for label in dict.fromkeys(term.labels):
        repeated = [axis for axis, each in enumerate(term.labels) if each == label]
        if len(repeated) == 1:
            continue
        (size,) = term.sizes([label])
        if not all(same(term.value.shape[axis], size) for axis in repeated):
            raise ShapeError(f"the axes called {label!r} of shape {term.value.shape} differ")
        others = [axis for axis in range(len(term.labels)) if axis not in repeated]
        x = term.value.transpose(others + repeated)
        flat = x.reshape((*x.shape[: len(others)], math.prod([size] * len(repeated))))
        step = sum(math.prod([size] * power) for power in range(len(repeated)))
        if is_open(step):
            diagonal = x.graph.add(Gather(axis=len(others)), flat, counted(x.graph, size) * step)
        else:
            diagonal = flat[..., ::step]
        term = _Term(diagonal, [*(term.labels[axis] for axis in others), label])
    return term


def _without_units(term: _Term) -> _Term:
    """An axis of size 1 broadcasts, which is to say that the term does not depend on it."""
    kept = [label for label in term.labels if term.sizes([label]) != (1,)]
    return _Term(term.value.reshape(term.sizes(kept)), kept)


def _summed(op: Operator, term: _Term, needed: Container[str]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    total = op.add(Reduce(function="sum", axes=axes), term.value) if axes else term.value
    return _Term(total, [label for label in term.labels if label in needed])


def _product(a: _Term, b: _Term, needed: Container[str]) -> _Term:
    """Multiplies two terms, and sums over the axes that they share and nothing else needs."""
    batch = [label for label in a.labels if label in b.labels and label in needed]
    depth = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrices(term: _Term, height: list[str], width: list[str]) -> Value:
        shape = (*term.sizes(batch), math.prod(term.sizes(height)), math.prod(term.sizes(width)))
        return term.arranged(batch + height + width).reshape(shape)

    left, right = matrices(a, rows, depth), matrices(b, depth, columns)
    y = left @ right if depth else left * right
    return _Term(y.reshape(a.sizes(batch + rows) + b.sizes(columns)), batch + rows + columns)
