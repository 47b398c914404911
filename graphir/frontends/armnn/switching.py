"""Switch and Merge. Both sides of a Switch are computed, and the Merge picks one."""

from typing import TypeAlias

import attrs

from graphir.errors import ShapeError, UnsupportedError
from graphir.frontends.armnn.conversion import Operator, as_floats
from graphir.frontends.armnn.file import Slot
from graphir.graph import Value
from graphir.layers import Compare, Select

Conditions: TypeAlias = frozenset[tuple[Value, bool]]
"""What some predicates must be for a tensor to exist."""


@attrs.define
class Switches:
    """Follows which side of which switches each tensor lies on."""

    _conditions: dict[Slot, Conditions] = attrs.Factory(dict)

    def inherit(self, op: Operator) -> None:
        """A layer runs where all its inputs exist."""
        if conditions := frozenset().union(*self._of_inputs(op)):
            for slot in range(len(op.record.outputs)):
                self._conditions[op.record.index, slot] = conditions

    def switch(self, op: Operator) -> list[Value]:
        """The data leaves by the second output if the predicate holds, or else by the first."""
        data, predicate = op.input(0), op.input(1)
        if predicate.info.size != 1:
            raise ShapeError(f"the predicate must be one element, not {predicate.info}")
        given = frozenset().union(*self._of_inputs(op))
        for slot, side in enumerate((False, True)):
            self._conditions[op.record.index, slot] = given | {(predicate, side)}
        return [data, data]

    def merge(self, op: Operator) -> Value:
        """Whichever input exists; the first if both do."""
        x, y = op.input(0), op.input(1)
        first, second = self._of_inputs(op)[:2]
        self._conditions[op.record.index, 0] = first & second
        if first <= second:
            return x
        for predicate, side in first - second:
            if (predicate, not side) in second:
                flag = as_floats(predicate).reshape(())
                test = Compare(function="not_equal" if side else "equal")
                holds = op.graph.add(test, *op.graph.operands(flag, 0, like=flag))
                return op.add(Select(), holds, x, y)
        raise UnsupportedError("its inputs do not come from the two sides of one Switch")

    def _of_inputs(self, op: Operator) -> list[Conditions]:
        return [self._conditions.get(source, frozenset()) for source in op.record.sources]
