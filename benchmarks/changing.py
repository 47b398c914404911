"""Races whole jobs whose sizes change, against ONNX Runtime and OpenVINO in its dynamic mode.

No engine sees a round's inputs before it is timed on them. The ratio is the fastest peer's time
over graphir's, so above 1 graphir wins.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
import numpy as np
import onnx

import graphir as gi
from benchmarks import peers  # noqa: F401 (keeps them from phoning home)
from benchmarks.changing_jobs import Feeds, File, Job, Session, jobs, more_jobs
from benchmarks.race import US
from benchmarks.timing import keep_affinity, wait_for_idle_threads
from graphir.tensor import Array

HOME = "ONNX Runtime"
_LEAST_ROUNDS = 3


def graphir(file: File, threads: int) -> Session:
    model = gi.compile(file.path, ["cpu_simd"], threads=threads)
    return lambda feeds: model.run(feeds, outputs=file.outputs)


def onnx_runtime(file: File, threads: int) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(file.path, options, ["CPUExecutionProvider"])
    names = file.outputs or [each.name for each in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def openvino(file: File, threads: int) -> Session:
    """It refuses a decoder whose first and later steps are the branches of an If, so it gets
    them as two models, as its users export them."""
    whole = onnx.load(file.path)
    if [node.op_type for node in whole.graph.node] != ["If"]:
        return _openvino_session(file.path, file.outputs, threads)
    (branching,), ways = whole.graph.node, {}
    for branch in branching.attribute:
        graph, read = branch.g, {name for node in branch.g.node for name in node.input}
        for output, name in zip(graph.output, branching.output, strict=True):
            if output.name != name:
                graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
                output.name = name
        graph.input.extend(x for x in whole.graph.input if x.name in read)
        graph.initializer.extend(x for x in whole.graph.initializer if x.name in read)
        model = onnx.helper.make_model(graph, opset_imports=whole.opset_import)
        ways[branch.name == "then_branch"] = _openvino_session(
            model.SerializeToString(), None, threads
        )
    return lambda feeds: ways[feeds[branching.input[0]].item()](feeds)


def _openvino_session(source: Path | bytes, outputs: Sequence[str] | None, threads: int) -> Session:
    import openvino as ov

    core = ov.Core()
    model = core.read_model(source)
    if outputs:
        model = ov.Model(
            [model.output(name).get_node() for name in outputs], model.get_parameters()
        )
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    compiled = core.compile_model(model, "CPU", settings)
    request, inputs = compiled.create_infer_request(), [x.any_name for x in compiled.inputs]
    names = [x.get_node().friendly_name.removesuffix("/sink_port_0") for x in compiled.outputs]
    # A decoder's results are its next inputs, so those are copied.
    is_shared = not any(name.startswith("present") for name in names)

    def run(feeds: Feeds) -> dict[str, Array]:
        results = request.infer(
            [feeds[name] for name in inputs], share_inputs=True, share_outputs=is_shared
        )
        return dict(zip(names, results.values(), strict=True))

    return run


ENGINES: dict[str, Callable[[File, int], Session]] = {
    US: graphir,
    HOME: onnx_runtime,
    "OpenVINO": openvino,
}


@attrs.define
class Result:
    rounds: dict[str, list[float]] = attrs.Factory(dict)
    faults: dict[str, str] = attrs.Factory(dict)

    @property
    def ratio(self) -> float:
        """The median over the rounds, against the peer for which that is least."""
        others = (times for name, times in self.rounds.items() if name != US)
        return min(float(np.median(np.divide(times, self.rounds[US]))) for times in others)


def race(job: Job, threads: int, seconds: float) -> Result:
    result, rng, files = Result(), np.random.default_rng(threads), job.files()
    sessions: dict[str, list[Session]] = {}
    first, answers = job.draw(rng), {}
    for name, start in ENGINES.items():
        try:
            with keep_affinity():
                sessions[name] = [start(file, threads) for file in files]
                answers[name] = first(sessions[name])
        except Exception:
            if name in (US, HOME):
                raise
            result.faults[name] = "cannot run it"
    for name, answer in answers.items():
        if (error := _distance(answer, answers[HOME])) > job.tolerance:
            result.faults[name] = f"is off by {error:.2g}"
    order = [name for name in answers if name == US or name not in result.faults]
    result.rounds, deadline = {name: [] for name in order}, time.perf_counter() + seconds
    while len(result.rounds[US]) < _LEAST_ROUNDS or time.perf_counter() < deadline:
        work = job.draw(rng)
        for name in order:
            wait_for_idle_threads()
            with keep_affinity():
                began = time.perf_counter()
                work(sessions[name])
                result.rounds[name].append(time.perf_counter() - began)
        order.append(order.pop(0))
    return result


def _distance(answers: Sequence[Array], expected: Sequence[Array]) -> float:
    if [x.shape for x in answers] != [x.shape for x in expected]:
        return np.inf
    pairs = zip(answers, expected, strict=True)
    # ONNX Runtime's sigmoid moves in steps of 2**-24, which is much of a score that is near 0.
    return max(float(np.abs(x - y).max() / max(np.abs(y).max(), 1e-3)) for x, y in pairs)


def race_all(chosen: Sequence[Job], thread_counts: Sequence[int], seconds: float) -> bool:
    """Prints a table for each number of threads. Returns whether all our answers were right."""
    is_right = True
    for threads in thread_counts:
        print(f"\n{f'changing sizes, {threads} thread(s), ms':<36}", end="")
        print("".join(f"{name:>13}" for name in (*ENGINES, "ratio")))
        ratios = []
        for job in chosen:
            result = race(job, threads, seconds)
            times = (result.rounds.get(name) for name in ENGINES)
            cells = [f"{statistics.median(each) * 1e3:.4g}" if each else "-" for each in times]
            notes = "; ".join(f"{name} {fault}" for name, fault in result.faults.items())
            columns = "".join(f"{cell:>13}" for cell in (*cells, f"{result.ratio:.2f}"))
            print(f"{job.name:<36}{columns}  {notes}".rstrip(), flush=True)
            ratios.append(result.ratio)
            is_right &= US not in result.faults
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, minimum {min(ratios):.2f}")
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.changing", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="*", type=Path, metavar="FOLDER", help="where YuNet and T5 may lie")
    add("--only", default="", metavar="SUBSTRING,...", help="pick jobs by name")
    add("--more", action="store_true", help="race OCR, audio and segmentation networks instead")
    add("--threads", default="1,2", metavar="N,...", help="default: 1,2")
    add("--seconds", type=float, default=5.0, metavar="S", help="for each race; default: 5")
    arguments = parser.parse_args()
    parts = arguments.only.split(",")
    found = (more_jobs if arguments.more else jobs)(arguments.folders)
    if not (chosen := [job for job in found if any(part in job.name for part in parts)]):
        parser.error("there is no such job; check --only and the folders")
    counts = [int(count) for count in arguments.threads.split(",")]
    return int(not race_all(chosen, counts, arguments.seconds))


if __name__ == "__main__":
    sys.exit(main())
