"""What `==` and `!=` give for a tensor of a graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NoReturn

from graphir.errors import GraphError
from graphir.layers import Compare

if TYPE_CHECKING:
    from graphir.graph.node import Operand, Value


class Equality(int):
    """To Python, whether two objects are the same; to a layer, a comparison of their elements.

    Lists and dicts need the first meaning, and `select(x == 0, ...)` needs the second.
    """

    function: Literal["equal", "not_equal"]
    left: Value
    right: Operand

    __array_ufunc__ = None

    def __new__(
        cls, function: Literal["equal", "not_equal"], left: Value, right: Operand
    ) -> Equality:
        self = super().__new__(cls, (left is right) == (function == "equal"))
        self.function, self.left, self.right = function, left, right
        return self

    def as_value(self) -> Value:
        """Adds the comparison to the graph."""
        graph = self.left.graph
        operands = graph.operands(self.left, self.right, like=self.left)
        return graph.add(Compare(function=self.function), *operands)

    def _refuse(self, _: object) -> NoReturn:
        raise GraphError(
            f"a comparison of {self.left.name!r} is no number: "
            "pass it to select, or cast it to the type that you want"
        )

    # As a mask in arithmetic, it would silently count as one number.
    __mul__ = __rmul__ = __sub__ = __rsub__ = __truediv__ = _refuse

    def __reduce__(self) -> tuple[type[bool], tuple[int]]:
        return bool, (int(self),)

    def __repr__(self) -> str:
        return repr(bool(self))
