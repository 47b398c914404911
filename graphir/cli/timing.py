"""The command that times a model."""

import json
import statistics
import time
from collections import Counter
from typing import Annotated, Any

import typer

import graphir as gi
from graphir.cli import options
from graphir.cli.decoder_bench import Decoding, is_decoder
from graphir.cli.inputs import gather_inputs, suggesting_shape
from graphir.cli.terminal import say
from graphir.display.text import tally
from graphir.errors import error_context
from graphir.tensor import Array

_HEADLINES = ("median", "prompt", "step")

Prompt = Annotated[
    int, typer.Option(min=1, metavar="N", help="How many tokens a decoder's prompt has.")
]


def bench(
    *,
    path: options.ModelFile,
    inputs: options.Inputs = None,
    seconds: options.Seconds = 2.0,
    as_json: options.Json = False,
    pixels: options.Pixels,
    shape: options.Shapes = None,
    compiling: options.Compiling,
    prompt: Prompt = 256,
) -> None:
    """Time a model's compilation and its calls."""
    shapes = options.parse_shapes(shape)
    start = time.perf_counter()
    model = gi.compile(path, **compiling.settings)
    compile_seconds = time.perf_counter() - start
    if is_decoder(model) and not inputs:
        with error_context(f"with --prompt {prompt}"):
            report = _time_decoder(Decoding.of(model, prompt, shapes), seconds)
    else:
        feeds = gather_inputs(model, inputs, shapes, pixels.preprocessing)
        with suggesting_shape(model.inputs):
            report = _time_model(model, feeds, seconds)
    layers = Counter(model.placement.values())
    report = {"compile_ms": compile_seconds * 1e3, **report}
    if as_json:
        print(json.dumps({"model": str(path), "layers": layers, **report}))
        return
    say("layers      ", tally(layers))
    say("calls       ", str(report["calls"]))
    for key, t in report.items():
        if (name := key.removesuffix("_ms")) != key:
            figure = f"{t:.0f} ms" if t >= 1000 else f"{t:.4g} ms"
            if rate := report.get(f"{name}_tokens_per_second"):
                figure += f", {rate:.0f} tokens/s"
            say(f"{name.replace('_', ' '):<12}", (figure, "bold" if name in _HEADLINES else ""))


def _time_model(model: gi.Model, feeds: dict[str, Array], seconds: float) -> dict[str, Any]:
    (first_call,) = _time_calls(model, feeds, 0)
    times = sorted(_time_calls(model, feeds, seconds))
    return {
        "inputs": {name: x.shape for name, x in feeds.items()},
        "calls": len(times),
        "first_call_ms": first_call * 1e3,
        "min_ms": times[0] * 1e3,
        "median_ms": statistics.median(times) * 1e3,
        "p90_ms": times[len(times) * 9 // 10] * 1e3,
    }


def _time_decoder(decoding: Decoding, seconds: float) -> dict[str, Any]:
    first, deadline = decoding.round(), time.perf_counter() + seconds
    rounds = [decoding.round()]
    while time.perf_counter() < deadline:
        rounds.append(decoding.round())
    prompt = statistics.median(each.prompt for each in rounds)
    step = statistics.median(steps := [step for each in rounds for step in each.steps])
    return {
        "prompt_tokens": decoding.prompt.size,
        "calls": len(rounds) + len(steps),
        "first_call_ms": first.prompt * 1e3,
        "prompt_ms": prompt * 1e3,
        "prompt_tokens_per_second": decoding.prompt.size / prompt,
        "step_ms": step * 1e3,
        "step_tokens_per_second": 1 / step,
    }


def _time_calls(model: gi.Model, feeds: dict[str, Array], seconds: float) -> list[float]:
    """The duration of each call, of which there is at least one."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        model.run(feeds)
        times.append(time.perf_counter() - start)
    return times
