"""Races graphir against ONNX Runtime, OpenVINO and LiteRT.

The ratio is the fastest peer's time over graphir's, so above 1 graphir wins.
"""

import argparse
import json
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import attrs

from benchmarks.architectures import MAIN, MORE
from benchmarks.cases import GROUPS, Case, cases_in
from benchmarks.changing import race_all
from benchmarks.changing_jobs import jobs
from benchmarks.files import MINILM, MINILM_FILES, MINILM_SHAPES, fetch, file_name, model_file
from benchmarks.peers import PEERS
from benchmarks.race import US, Result, race
from graphir.errors import FallbackWarning
from graphir.tensor import Shape
from graphir.tools.measurement.peak import fma_peak
from graphir.tools.samples import parse_shape

ENGINES = [US, *dict.fromkeys(name for peers in PEERS.values() for name in peers)]


def parse_arguments() -> argparse.Namespace:
    def counts(text: str) -> list[int]:
        return [int(count) for count in text.split(",")]

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="*", type=Path, metavar="FOLDER", help="more .onnx and .tflite files")
    add("--only", default="", metavar="SUBSTRING,...", help="pick cases by name")
    add("--more", action="store_true", help="add seeded networks of other families")
    add("--threads", type=counts, default=[1, 2], metavar="N,...", help="default: 1,2")
    add("--seconds", type=float, default=3.0, metavar="S", help="for each race; default: 3")
    add("--precision", choices=["float32", "dynamic_int8"], default="float32", help="graphir's")
    add("--shape", type=parse_shape, action="append", default=[], metavar="NAME=1,3,H,W")
    add("--json", type=Path, metavar="FILE", help="write every round's times there")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        if not folder.exists():
            parser.error(f"{folder} does not exist")
    return arguments


def chosen_cases(arguments: argparse.Namespace, failures: list[str]) -> Iterator[Case]:
    def is_wanted(name: str) -> bool:
        return any(part in name for part in arguments.only.split(","))

    architectures = MAIN + MORE if arguments.more else MAIN
    own: list[tuple[str, Callable[[], Path], dict[str, Shape]]]
    own = [(file_name(each), partial(model_file, each), {}) for each in architectures]
    own += [
        (f"{name}_{batch}x{tokens}", partial(fetch, MINILM, file), {"": (batch, tokens)})
        for name, file in MINILM_FILES.items()
        for batch, tokens in MINILM_SHAPES
    ]
    asked = dict(arguments.shape)
    for name, find, shapes in own:
        if is_wanted(name):
            try:
                yield Case(find(), name, shapes or asked)
            except Exception as error:
                failures.append(report_failure(name, error))
    for folder in arguments.folders:
        for case in cases_in(folder):
            if case.path.suffix in PEERS and is_wanted(case.name):
                yield attrs.evolve(case, shapes=asked if "" in asked else {**case.shapes, **asked})


def report_failure(model: str, error: Exception) -> str:
    message = f"{model} failed: {type(error).__name__}: {' '.join(str(error).split())[:300]}"
    print(message, flush=True)
    return message


def row(model: str, cells: Sequence[str], notes: Sequence[str] = ()) -> str:
    columns = "".join(f"{cell:>13}" for cell in cells[: len(ENGINES)])
    columns += "".join(f"{cell:>9}" for cell in cells[len(ENGINES) :])
    return f"{model:<36}{columns}  {'; '.join(notes)}".rstrip()


def result_row(result: Result, peak: float) -> str:
    cells = [f"{result.seconds(e) * 1e3:.4g}" if e in result.rounds else "-" for e in ENGINES]
    speed = result.operations / result.seconds(US)
    cells += [f"{result.ratio:.2f}", f"{speed / 1e9:.1f}", f"{speed / peak / result.threads:.0%}"]
    notes = ["needs ref"] * result.needs_ref
    notes += [f"{engine} {fault}" for engine, fault in result.faults.items()]
    return row(result.model, cells, notes)


def print_means(results: Sequence[Result]) -> None:
    for group in (*GROUPS, "overall"):
        if ratios := [r.ratio for r in results if group in (r.group, "overall")]:
            mean, least = statistics.geometric_mean(ratios), min(ratios)
            print(f"{group}, {len(ratios)} case(s): geometric mean {mean:.2f}, minimum {least:.2f}")


def main() -> int:
    arguments = parse_arguments()
    warnings.simplefilter("ignore", FallbackWarning)
    results: list[Result] = []
    failures: list[str] = []
    cases = list(chosen_cases(arguments, failures))
    parts = arguments.only.split(",")
    changing = [j for j in jobs(arguments.folders) if any(p in f"changing_{j.name}" for p in parts)]
    if not (cases or changing):
        sys.exit("there is no model to race; check --only, --more and the folders")
    peak = fma_peak()
    print(f"FMA peak of one core: {peak / 1e9:.0f} GFLOP/s")
    for threads in arguments.threads if cases else ():
        print("\n" + row(f"{threads} thread(s), ms", [*ENGINES, "ratio", "GFLOP/s", "of peak"]))
        for case in cases:
            try:
                results.append(race(case, threads, arguments.seconds, arguments.precision))
            except Exception as error:
                failures.append(report_failure(case.name, error))
            else:
                print(result_row(results[-1], peak), flush=True)
        print_means([r for r in results if r.threads == threads and r.counts])
    if changing and not race_all(changing, arguments.threads, arguments.seconds):
        failures.append("a job with changing sizes gave wrong answers")
    if arguments.json:
        races = [attrs.asdict(result) | {"ratio": result.ratio} for result in results]
        report = {"fma_peak": peak, "races": races, "failures": failures}
        arguments.json.write_text(json.dumps(report, indent=1))
    return int(bool(failures) or any(US in result.faults for result in results))


if __name__ == "__main__":
    sys.exit(main())
