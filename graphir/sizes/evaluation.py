"""Works out many open sizes at each call, in a few microseconds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from graphir.sizes.dim import Dim, Factor

Sizes: TypeAlias = Mapping[str, int]
"""The value of each symbol, by its name."""

_SPELLINGS = {
    "//": "{0} // {1} if {1} else 0",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
}


class Evaluation:
    """Gives the values of `sizes`, as Python's integers, which cannot overflow."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = list(sizes)
        self._function = _Source().compiled(self._sizes)

    def __call__(self, values: Sizes) -> list[int]:
        return self._function(values)

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluation, (self._sizes,)


class _Source:
    """A function that computes each distinct part once. No name of a size is in its text."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._lines: list[str] = []
        self._variables: dict[Dim | Factor, str] = {}

    def compiled(self, sizes: Sequence[int]) -> Callable[[Sizes], list[int]]:
        results = ", ".join(map(self._size, sizes))
        text = "\n ".join(["def evaluate(values):", *self._lines, f"return [{results}]"])
        scope: dict[str, Any] = {"names": self._names}
        exec(text, scope)
        function: Callable[[Sizes], list[int]] = scope.pop("evaluate")
        return function

    def _size(self, size: int) -> str:
        if not isinstance(size, Dim):
            return str(int(size))
        if size not in self._variables:
            terms = (
                " * ".join([str(factor)] * (factor != 1) + [*map(self._factor, product)]) or "1"
                for product, factor in size.terms.items()
            )
            self._define(size, " + ".join(terms))
        return self._variables[size]

    def _factor(self, factor: Factor) -> str:
        if factor not in self._variables:
            if factor.function == "symbol":
                self._names.append(factor.operands[0].name)
                self._define(factor, f"values[names[{len(self._names) - 1}]]")
            else:
                operands = map(self._size, factor.operands)
                self._define(factor, _SPELLINGS[factor.function].format(*operands))
        return self._variables[factor]

    def _define(self, part: Dim | Factor, text: str) -> None:
        self._variables[part] = text if text.isidentifier() else f"v{len(self._lines)}"
        if not text.isidentifier():
            self._lines.append(f"{self._variables[part]} = {text}")
