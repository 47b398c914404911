"""`python -m benchmarks.bfloat16`: MiniLM in bfloat16, against OpenVINO in that type."""

import statistics

import graphir as gi
from benchmarks.cases import Case
from benchmarks.files import MINILM, MINILM_FILES, MINILM_SHAPES, fetch
from benchmarks.peers import Job, onnx_runtime, openvino
from benchmarks.race import error
from benchmarks.timing import interleave, keep_affinity
from graphir.tensor import Shape

SECONDS = 3


def race(shape: Shape, threads: int) -> str:
    path = fetch(MINILM, MINILM_FILES["minilm"])
    model = gi.compile(path, threads=threads, precision="bfloat16")
    inputs = Case(path, shapes={"": shape}).inputs(model.inputs)
    job = Job(path, inputs, list(model.outputs), threads)
    with keep_affinity():
        calls = {"graphir": lambda: list(model.run(inputs).values()), "peer": openvino(job, "bf16")}
        expected = onnx_runtime(job)()
        errors = [f"{error(call(), expected, coarse=True):.1e}" for call in calls.values()]
    ours, theirs = interleave(calls, SECONDS, 3).values()
    ratio = statistics.median(b / a for a, b in zip(ours, theirs, strict=True))
    times = (f"{statistics.median(each) * 1e3:.2f}" for each in (ours, theirs))
    return " | ".join([str(shape), str(threads), *times, f"{ratio:.2f}", *errors])


if __name__ == "__main__":
    print(
        "| Shape | Threads | ms | OpenVINO, ms | Ratio | Error | OpenVINO's |\n" + "|---" * 7 + "|"
    )
    for threads in (1, 2):
        for shape in MINILM_SHAPES:
            print(f"| {race(shape, threads)} |", flush=True)
