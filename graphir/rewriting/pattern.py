"""Patterns: descriptions of a few connected layers, and the search for them."""

from __future__ import annotations

import copy
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias, get_args

import attrs
import numpy as np

from graphir.errors import GraphError
from graphir.graph import Node, Value
from graphir.layers import Binary, Boundary, Compare, Layer, Unary
from graphir.layers.elementwise import BinaryFunction, Comparison, UnaryFunction

Part: TypeAlias = "Pattern | str | float | types.EllipsisType"

_FUNCTIONS: dict[str, type[Layer]] = {
    **dict.fromkeys(get_args(UnaryFunction), Unary),
    **dict.fromkeys(get_args(BinaryFunction), Binary),
    **dict.fromkeys(get_args(Comparison), Compare),
}
_COMMUTATIVE = {
    "add", "mul", "maximum", "minimum", "squared_difference", "and", "or", "xor", "equal",
    "not_equal",
}  # fmt: skip


class Pattern:
    """A layer, and what feeds it: `Pattern("mul", "x", Pattern("sigmoid", "x"))`.

    Args:
        layer: A class or a union of classes, or the function of a Unary, Binary or Compare.
        inputs: Each is a Pattern; or a name, which stands for one value wherever it appears; or
            a number, which matches a scalar constant. A last `...` stands for any others, and
            so does giving none. Commutative operands match in either order.
        fields: Settings that the layer must have.
    """

    def __init__(
        self, layer: type[Layer] | types.UnionType | str, /, *inputs: Part, **fields: object
    ) -> None:
        if isinstance(layer, str) and layer in _FUNCTIONS:
            layer, fields = _FUNCTIONS[layer], {"function": layer, **fields}
        self.kinds: tuple[type[Layer], ...] = _checked_kinds(layer, fields)
        self._fields = fields
        self._is_open = not inputs or inputs[-1] is ...
        self._inputs = inputs[:-1] if self._is_open else inputs
        self._name: str | None = None
        for part in self._inputs:
            if not isinstance(part, Pattern | str | int | float):
                raise GraphError(f"an input is a Pattern, a name or a number, not {part!r}")

    def named(self, name: str) -> Pattern:
        """The same pattern, whose Node goes to the rule's parameter of that name."""
        twin = copy.copy(self)
        twin._name = name
        return twin

    @property
    def names(self) -> set[str]:
        """All that a match gives a name to."""
        names = {part for part in (self._name, *self._inputs) if isinstance(part, str)}
        return names.union(*(part.names for part in self._inputs if isinstance(part, Pattern)))

    def matches(self, node: Node[Layer], so_far: Match) -> Iterator[Match]:
        """Each way in which `node` and its ancestors fit. Only the pattern's depth recurses."""
        layer, spare = node.layer, len(node.inputs) - len(self._inputs)
        if not isinstance(layer, self.kinds) or spare < 0 or (spare and not self._is_open):
            return
        if any(getattr(layer, name) != setting for name, setting in self._fields.items()):
            return
        is_commutative = isinstance(layer, Binary | Compare) and layer.function in _COMMUTATIVE
        orders = [node.inputs, node.inputs[::-1]] if is_commutative else [node.inputs]
        for values in dict.fromkeys(orders):
            found = Match((*so_far.nodes, node), so_far.named).naming(self._name, node)
            for part, value in zip(self._inputs, values, strict=False):
                found = [more for match in found for more in _part_matches(part, value, match)]
            yield from found


@attrs.frozen
class Match:
    """The nodes that a pattern covers, its root first, and what it gave names to."""

    nodes: tuple[Node[Layer], ...] = ()
    named: Mapping[str, Any] = attrs.Factory(dict)

    def naming(self, name: str | None, found: Value | Node[Layer]) -> list[Match]:
        """This match with one more name; or none, if the name stands for something else."""
        if name is None:
            return [self]
        is_free = self.named.get(name, found) is found
        return [Match(self.nodes, {**self.named, name: found})] if is_free else []

    @property
    def _inner(self) -> list[Node[Layer]]:
        return [node for node in self.nodes[1:] if not isinstance(node.layer, Boundary)]

    @property
    def is_on_one_backend(self) -> bool:
        return all(node.backend == self.nodes[0].backend for node in self._inner)

    @property
    def is_sealed(self) -> bool:
        """Whether nothing outside reads an inner value, so that the inner nodes can go."""
        values = (value for node in self._inner for value in node.outputs)
        return all(user in self.nodes for value in values for user in value.users)


def scalar_in(value: Value, nodes: Sequence[Node[Layer]]) -> float | None:
    """The number in a plain constant of one element, which adds no axes to what `nodes` make."""
    if value.constant is None or value.info.size != 1 or value.info.quantization is not None:
        return None
    for node in nodes:
        ranks = [x.info.rank for x in node.inputs if x is not value]
        if value in node.inputs and ranks and value.info.rank > max(ranks):
            return None
    number: float = value.constant.item()
    return number


def _part_matches(part: Part, value: Value, so_far: Match) -> list[Match]:
    if isinstance(part, Pattern):
        return [] if value.slot else list(part.matches(value.node, so_far))
    if isinstance(part, str):
        return so_far.naming(part, value)
    dtype = value.info.dtype
    with np.errstate(over="ignore"):
        wanted = np.asarray(part, dtype.numpy).item() if dtype.is_float else part
    return [so_far] if scalar_in(value, so_far.nodes) == wanted else []


def _checked_kinds(layer: Any, fields: Mapping[str, object]) -> tuple[type[Layer], ...]:
    kinds = get_args(layer) or (layer,)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, Layer)):
            raise GraphError(
                "a pattern starts with a class of graphir.layers, or with the function of a "
                f"Unary, Binary or Compare, such as 'mul'; not with {layer!r}"
            )
        known = list(attrs.fields_dict(kind))
        if unknown := [name for name in fields if name not in known]:
            raise GraphError(f"{kind.__name__} has no field {unknown[0]!r}, only {known}")
    return kinds
