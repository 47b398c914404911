"""Races both ways in from PyTorch against its eager mode and Inductor, on Hugging Face's models.

    pip install "graphir[torch]" transformers
    python -m benchmarks.pytorch [--threads N] [--no-inductor] [MODEL ...]

Each engine is compiled with open sizes, and then timed at several. Inductor needs a C++ compiler.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from torch._inductor import config

import graphir as gi
from benchmarks.timing import interleave
from graphir.compat.pytorch import backend

# Each model's name on the hub, and the shapes of its input.
MODELS: dict[str, tuple[str, list[tuple[int, ...]]]] = {
    "ResNet-50": ("microsoft/resnet-50", [(2, 3, 160, 192), (1, 3, 224, 224), (4, 3, 224, 224)]),
    "DistilBERT": ("distilbert/distilbert-base-uncased", [(2, 50), (1, 16), (1, 128), (8, 64)]),
    "ViT-B/16": ("google/vit-base-patch16-224", [(2, 3, 224, 224), (1, 3, 224, 224)]),
}


def _inputs(shape: tuple[int, ...]) -> dict[str, Any]:
    if len(shape) == 4:
        return {"pixel_values": torch.randn(shape)}
    mask = torch.ones(shape, dtype=torch.int64)
    mask[-1, -3:] = 0
    return {"input_ids": torch.randint(1000, 20000, shape), "attention_mask": mask}


def _engines(net: Any, shapes: list[Any], inductor: bool) -> dict[str, Callable[..., Any]]:
    """Each takes the inputs by name, and gives the last hidden state."""
    example = _inputs(shapes[0])
    varying = [axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len({*sizes}) > 1]
    sizes = {name: dict.fromkeys(varying, torch.export.Dim.AUTO) for name in example}
    program = torch.export.export(net, (), example, dynamic_shapes=sizes)
    model = gi.compile(program, threads=torch.get_num_threads())
    modules = {"Eager": net, "torch.compile": torch.compile(net, backend=backend, dynamic=True)}
    if inductor:
        # Its strongest form on a CPU, which folds and packs the weights as graphir does.
        modules["Inductor"] = config.patch(freezing=True)(torch.compile(net, dynamic=True).forward)
    engines = {name: lambda x, module=module: module(**x)[0] for name, module in modules.items()}
    return engines | {"gi.compile": lambda x: model.run(x)["last_hidden_state"]}


def race(name: str, inductor: bool) -> None:
    source, shapes = MODELS[name]
    auto_model: Any = transformers.AutoModel
    engines = _engines(auto_model.from_pretrained(source).eval(), shapes, inductor)
    for shape in shapes:
        inputs = _inputs(shape)
        with torch.inference_mode():
            answers = {engine: call(inputs) for engine, call in engines.items()}
            times = interleave({key: partial(call, inputs) for key, call in engines.items()}, 2, 3)
        right = answers["Eager"]
        for answer in answers.values():
            torch.testing.assert_close(answer, right, rtol=0, atol=1e-3 * right.abs().max())
        cells = [name, "x".join(map(str, shape)), f"{statistics.median(times['Eager']) * 1e3:.1f}"]
        for engine in "gi.compile", "torch.compile", "Inductor":
            ratios = [a / b for a, b in zip(times["Eager"], times.get(engine, []), strict=False)]
            cells.append(f"{statistics.median(ratios):.2f}" if ratios else "")
        print(f"| {' | '.join(cells)} |", flush=True)
    torch.compiler.reset()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--no-inductor", action="store_true", help="it takes minutes to compile")
    args = parser.parse_args()
    if unknown := set(args.models) - MODELS.keys():
        parser.error(f"{unknown.pop()} is not one of {', '.join(MODELS)}")
    torch.set_num_threads(args.threads)
    print("Times as fast as eager:\n")
    print("| Model | Input | Eager, ms | `gi.compile` | `torch.compile` | Inductor |")
    print("|---|---|---|---|---|---|")
    for name in args.models:
        race(name, not args.no_inductor)


if __name__ == "__main__":
    main()
