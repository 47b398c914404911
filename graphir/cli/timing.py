"""The command that times a model."""

import json
import statistics
import time
from collections import Counter

import graphir as gi
from graphir.cli import options
from graphir.cli.feeding import gather_inputs, suggesting_shape
from graphir.cli.terminal import say
from graphir.tensor import Array
from graphir.tools.text import tally


def bench(
    path: options.ModelFile,
    inputs: options.Inputs = None,
    seconds: options.Seconds = 2.0,
    as_json: options.Json = False,
    mean: options.Mean = None,
    scale: options.Scale = None,
    bgr: options.Bgr = False,
    shape: options.Shapes = None,
    backends: options.Backends = None,
    threads: options.Threads = None,
    precision: options.Precision = "float32",
    exact: options.Exact = False,
) -> None:
    """Time a model's compilation and its calls."""
    shapes = options.parse_shapes(shape)
    preprocessing = options.parse_preprocessing(mean, scale, bgr)
    start = time.perf_counter()
    model = gi.compile(path, **options.for_compile(backends, threads, precision, exact))
    compiling = time.perf_counter() - start
    feeds = gather_inputs(model.inputs, inputs, shapes, preprocessing)
    # A model with open sizes is compiled by its first call.
    with suggesting_shape(model.inputs):
        (first_call,) = _time_calls(model, feeds, 0)
    times = sorted(_time_calls(model, feeds, seconds))
    milliseconds = {
        "compile": compiling * 1e3,
        "first_call": first_call * 1e3,
        "min": times[0] * 1e3,
        "median": statistics.median(times) * 1e3,
        "p90": times[len(times) * 9 // 10] * 1e3,
    }
    layers = Counter(model.placement.values())
    if as_json:
        report = {
            "model": str(path),
            "inputs": {name: x.shape for name, x in feeds.items()},
            "layers": layers,
            "calls": len(times),
        }
        print(json.dumps(report | {f"{name}_ms": t for name, t in milliseconds.items()}))
        return
    say("layers      ", tally(layers))
    say("calls       ", str(len(times)))
    for name, t in milliseconds.items():
        figure = f"{t:.0f}" if t >= 1000 else f"{t:.4g}"
        say(f"{name.replace('_', ' '):<12}", (f"{figure} ms", "bold" if name == "median" else ""))


def _time_calls(model: gi.Model, feeds: dict[str, Array], seconds: float) -> list[float]:
    """The duration of each call, of which there is at least one."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        model.run(feeds)
        times.append(time.perf_counter() - start)
    return times
