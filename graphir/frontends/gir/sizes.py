"""The table of open sizes in a .gir file. Each entry is a name, or a function of earlier ones."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from graphir.errors import FileError
from graphir.sizes import Dim, symbol
from graphir.sizes.dim import FUNCTIONS, Factor

_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
} | FUNCTIONS
_INTEGERS = range(-(2**63), 2**64)
# A few entries that use each other twice over can spell a size of any length.
_MOST_TERMS, _HIGHEST_DEGREE, _LONGEST, _DEEPEST = 1024, 64, 1 << 20, 100


class SizeWriter:
    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self._known: dict[int | Factor, Any] = {}

    def stored(self, size: int) -> Any:
        """A number as it is, or a reference to the table."""
        if not isinstance(size, Dim):
            return size
        if size not in self._known:
            terms = (
                self._joined("*", [scale] * (scale != 1 or not each) + [*map(self._factor, each)])
                for each, scale in sorted(size.terms.items())
            )
            self._known[size] = self._joined("+", list(terms))
        return self._known[size]

    def _factor(self, factor: Factor) -> Any:
        if factor not in self._known:
            if factor.function == "symbol":
                self._known[factor] = self._entry(factor.operands[0]._asdict())
            else:
                operands = list(map(self.stored, factor.operands))
                self._known[factor] = self._joined(factor.function, operands)
        return self._known[factor]

    def _joined(self, function: str, operands: list[Any]) -> Any:
        if len(operands) == 1:
            return operands[0]
        return self._entry({"function": function, "operands": operands})

    def _entry(self, entry: dict[str, Any]) -> dict[str, int]:
        self.entries.append(entry)
        return {"size": len(self.entries) - 1}


class SizeReader:
    def __init__(self, entries: object) -> None:
        self._sizes: list[int] = []
        self._extents: list[tuple[int, int]] = []
        """How long each is when written out, and how deeply it nests."""
        self._names: set[str] = set()
        if not isinstance(entries, list):
            raise FileError("its table of sizes is not a list")
        for entry in entries:
            self._sizes.append(self._made(entry))

    def size(self, stored: object) -> int:
        match stored:
            case {"size": int(at)} if 0 <= at < len(self._sizes):
                return self._sizes[at]
            case int(number) if number in _INTEGERS:
                return int(number)
        raise FileError(f"{stored!r:.80} is neither a number nor one of the file's sizes")

    def _made(self, entry: object) -> int:
        match entry:
            case {"name": str(name), "signed": bool(signed), "late": bool(late)}:
                if name in self._names:
                    raise FileError(f"two of its sizes are called {name!r}")
                self._names.add(name)
                self._extents.append((1, 0))
                return symbol(name, signed=signed, late=late)
            case {"function": str(function), "operands": [_, _, *_] as stored} if (
                function in _FUNCTIONS
            ):
                operands = list(map(self.size, stored))
                parts = [
                    self._extents[x["size"]] if isinstance(x, dict) else (1, 0) for x in stored
                ]
                lengths, depths = zip(*parts, strict=True)
                length, depth = (
                    sum(lengths),
                    max(depths) + (len(stored) - 1) * (function in FUNCTIONS),
                )
                _require_modest(length <= _LONGEST and depth <= _DEEPEST)
                self._extents.append((length, depth))
                return reduce(lambda a, b: _checked(_FUNCTIONS[function](a, b)), operands)
        raise FileError(f"{entry!r:.80} is no size; if the file is newer, upgrade graphir")


def _checked(size: int) -> int:
    terms = size.terms if isinstance(size, Dim) else {(): size}
    _require_modest(len(terms) <= _MOST_TERMS and max(map(len, terms)) <= _HIGHEST_DEGREE)
    _require_modest(all(scale in _INTEGERS for scale in terms.values()))
    return size


def _require_modest(condition: bool) -> None:
    if not condition:
        raise FileError("one of its sizes is a far longer expression than any model has")
