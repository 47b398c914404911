"""The table that ends a run of the kit: which layers a backend computes, in which types."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import pytest

from graphir.testing.case import ALL_TYPES

PROPERTY = "graphir_case"
"""Under this name, a test reports its backend, layer and type. Reports cross processes."""

Outcomes: TypeAlias = Mapping[tuple[str, str], Counter[str]]


class Coverage:
    def __init__(self) -> None:
        self._outcomes: dict[str, Outcomes] = defaultdict(lambda: defaultdict(Counter))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        case: Any = dict(report.user_properties).get(PROPERTY)
        if report.when == "call" and case is not None:
            backend, layer, dtype = case
            self._outcomes[backend][layer, dtype][report.outcome] += 1

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for backend, outcomes in self._outcomes.items():
            terminalreporter.section(f"layers that {backend} computes")
            for line in _lines(outcomes):
                terminalreporter.line(line)


def _lines(outcomes: Outcomes) -> Iterator[str]:
    taken = [key for key, counts in outcomes.items() if counts["skipped"] < counts.total()]
    layers = sorted({layer for layer, _ in taken})
    types = [each for each in ALL_TYPES if any(each == dtype for _, dtype in taken)]
    rows = [[layer, *(_cell(outcomes[layer, each]) for each in types)] for layer in layers]
    table = [["passed/cases", *types], *rows] if rows else []
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for title, *cells in table:
        yield "  ".join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
    if declined := sorted({layer for layer, _ in outcomes}.difference(layers)):
        yield textwrap.fill(f"Declined in every type: {', '.join(declined)}", 100)
    total = sum(outcomes.values(), Counter[str]())
    yield f"{total['passed']} cases passed, {total['failed']} failed, {total['skipped']} declined"


def _cell(counts: Counter[str]) -> str:
    if not counts:
        return ""
    return f"{'FAIL ' * bool(counts['failed'])}{counts['passed']}/{counts.total()}"
