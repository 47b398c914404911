"""Turns the benchmark's --json file into a Markdown table, and a chart."""

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import attrs
from matplotlib import pyplot

from benchmarks.cases import GROUPS
from benchmarks.race import US, Result

Races: TypeAlias = dict[str, list[Result]]
"""Each model's results, from the fewest threads up."""


def read_races(path: Path) -> Races:
    fields, written = attrs.fields_dict(Result), json.loads(path.read_text())["races"]
    results = [Result(**{name: race[name] for name in fields}) for race in written]
    races = defaultdict(list)
    for result in sorted(results, key=lambda each: (GROUPS.index(each.group), each.threads)):
        if result.counts:
            races[result.model].append(result)
    return races


def table(races: Races) -> Iterator[str]:
    columns = [*zip(*races.values(), strict=True)]
    titles = (f"{column[0].threads} thread(s): ms | Fastest peer, ms | Ratio" for column in columns)
    yield f"| Model | {' | '.join(titles)} |"
    yield "|---" + "|--:|---|--:" * len(columns) + "|"
    for group in GROUPS:
        if not (rows := [results for results in races.values() if results[0].group == group]):
            continue
        means = (_mean(column) for column in zip(*rows, strict=True))
        yield f"| **{group.capitalize()}** " + "".join(f"| | | **{m}** " for m in means) + "|"
        for results in rows:
            yield f"| {results[0].model} | {' | '.join(map(_cells, results))} |"
    yield "| **All** " + "".join(f"| | | **{_mean(column)}** " for column in columns) + "|"


def draw(races: Races, path: Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphir", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(8, 0.9 + 0.2 * len(races)), layout="constrained")
    names = sorted(races, key=lambda name: races[name][0].ratio)
    columns = zip(*(races[name] for name in names), strict=True)
    for column, marker in zip(columns, "oxs+^", strict=False):
        axes.scatter([r.ratio for r in column], names, 24, marker=marker, label=column[0].threads)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [1, 1.5, 2, 3, 4, 6, 8], [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.margins(y=0.015)
    axes.set_xlabel("The fastest peer's time over graphir's")
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    axes.legend(title="Threads", loc="lower right")
    figure.savefig(path, metadata={"Date": None})


def _cells(result: Result) -> str:
    ours, theirs = (_milliseconds(result.seconds(name)) for name in (US, result.fastest_peer))
    return f"{ours} | {result.fastest_peer} {theirs} | {result.ratio:.2f}"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:#.3g}".removesuffix(".")


def _mean(results: tuple[Result, ...]) -> str:
    return f"{statistics.geometric_mean(result.ratio for result in results):.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    arguments = parser.parse_args()
    print(*table(found := read_races(arguments.results)), sep="\n")
    if arguments.chart:
        draw(found, arguments.chart)
