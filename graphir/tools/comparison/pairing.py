"""Finds which tensors of two sides stand for the same thing."""

import difflib
from collections.abc import Hashable
from typing import TypeAlias

from graphir.graph import Value
from graphir.layers import Cast, Clip, Dequantize, Quantize
from graphir.tools.comparison.sides import Side, principal
from graphir.tools.distance import meaning
from graphir.tools.layers import named_tensors

Pair: TypeAlias = tuple[Value, Value]


def pair_in_one_graph(first: Side, second: Side) -> list[Pair]:
    return [(value, value) for value in second.visible if value in first.visible]


def pair_across_files(first: Side, second: Side) -> list[Pair]:
    """By name, and then by lining up the other layers' kinds and shapes. In the second's order."""
    ours, theirs = _Results(first), _Results(second)
    named = {(a.name, first.shape(a)): a for a in ours.kinds}
    partners = {b: a for b in theirs.kinds if (a := named.get((b.name, second.shape(b))))}
    taken = {*partners, *partners.values()}
    matcher = difflib.SequenceMatcher(None, ours.keys(taken), theirs.keys(taken), autojunk=False)
    our_order, their_order = list(ours.kinds), list(theirs.kinds)
    for here, there, count in matcher.get_matching_blocks():
        runs = their_order[there : there + count], our_order[here : here + count]
        partners.update(zip(*runs, strict=True))

    pairs, matched = [], set(partners.values())
    for result, b in theirs.visible.items():
        a = partners.get(result)
        user = a.sole_user if a else None
        # Quantizers drop a ReLU, and leave its work to the range of the codes.
        if user and isinstance(user.layer, Clip) and user.output not in matched:
            a = user.output if result in theirs.quantized else a
        if a in ours.visible:
            pairs.append((ours.visible[a], b))
    return pairs


class _Results:
    """A side's tensors, of which those that only hold another in a new type count as that one."""

    def __init__(self, side: Side) -> None:
        self._shape = side.shape
        self.kinds: dict[Value, str] = {}
        """The kind of layer that computes each result, in order."""
        self.visible: dict[Value, Value] = {}
        """For a result, the first of its forms that can be read, once it has been quantized."""
        self.quantized: set[Value] = set()
        results: dict[Value, Value] = {}
        for value in named_tensors(side.graph).values():
            makers = side.makers(value, results)
            if all(isinstance(node.layer, Cast | Quantize | Dequantize) for node in makers):
                results[value] = results.get(makers[0].inputs[0], makers[0].inputs[0])
            else:
                results[value], self.kinds[value] = value, principal(makers).layer.kind
            if meaning(value).quantization and results[value] not in self.quantized:
                self.quantized.add(results[value])
                self.visible.pop(results[value], None)
            if value in side.visible:
                self.visible.setdefault(results[value], value)

    def keys(self, named: set[Value]) -> list[Hashable]:
        return [v.name if v in named else (kind, self._shape(v)) for v, kind in self.kinds.items()]
