"""Times a language model's step on cl and in PyTorch: `python -m benchmarks.gpu_stream FOLDER`.

The folder is optimum's export, with `model.onnx` and `config.json`. PyTorch makes its model from
that, with seeded weights. Each step takes a token from the host, and brings its logits back.
"""

import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import graphir as gi
from graphir.backends.cl import ClBackend
from graphir.tensor import Array

Step = Callable[[Array], Array]
ROUNDS = 4
TOLERANCE = 2e-2


def on_graphir(model: gi.Model) -> Callable[[], Step]:
    """Each engine is a function that starts a conversation."""

    def start() -> Step:
        stream = model.stream()
        return lambda ids: np.asarray(stream.run({"input_ids": ids})["logits"][:, -1])

    return start


def on_pytorch(folder: Path, capacity: int | None) -> Callable[[], Step]:
    """With a `capacity`, the cache is static, and a step is compiled into one CUDA graph."""
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_config(config).cuda().half().eval()
    forward = torch.compile(model.forward, mode="reduce-overhead") if capacity else model
    static = capacity and transformers.StaticCache(config=config, max_cache_len=capacity)

    def start() -> Step:
        cache: Any = static if capacity else transformers.DynamicCache(config=config)
        cache.reset()

        def step(ids: Array) -> Array:
            run = forward if ids.shape[1] == 1 else model
            with torch.no_grad():
                logits = run(torch.from_numpy(ids).cuda(), past_key_values=cache).logits
            return np.asarray(logits[:, -1].cpu().numpy())

        return step

    return start


def step_seconds(step: Step, ids: Array, prompt: int) -> float:
    step(ids[:, :prompt])
    stamps = [time.perf_counter()]
    for at in range(prompt, ids.shape[1]):
        step(ids[:, at : at + 1].copy())
        stamps.append(time.perf_counter())
    return statistics.median(end - start for start, end in itertools.pairwise(stamps))


def main(
    folder: Path,
    prompt: Annotated[int, typer.Option(help="The tokens before the first step.")] = 256,
    steps: int = 32,
) -> None:
    backend, path = ClBackend("gpu"), folder / "model.onnx"
    ids = np.random.default_rng(0).integers(1000, size=(1, prompt + steps))
    engines = {
        "graphir, float32": on_graphir(gi.compile(path, [backend])),
        "graphir, float16": on_graphir(gi.compile(path, [backend], precision="float16")),
    }
    expected = on_graphir(gi.compile(path, threads=2))()(ids[:, : prompt + 1])
    for name, start in engines.items():
        (step := start())(ids[:, :prompt])
        error = np.linalg.norm(step(ids[:, [prompt]]) - expected) / np.linalg.norm(expected)
        print(f"{name} is {error:.0e} from the CPU's logits")
        if not error <= TOLERANCE:
            raise SystemExit("that is too far")
    engines["PyTorch, eager"] = on_pytorch(folder, None)
    engines["torch.compile"] = on_pytorch(folder, ids.shape[1])
    rounds = [[step_seconds(x(), ids, prompt) for x in engines.values()] for _ in range(ROUNDS)]
    print(f"A step after {prompt} tokens, on {backend.queue.device.name}:")
    for name, times in zip(engines, zip(*rounds[1:], strict=True), strict=True):
        print(f"{name:<17} {statistics.median(times) * 1e3:6.2f} ms")


if __name__ == "__main__":
    typer.run(main)
