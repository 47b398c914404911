"""Writes docs/layers.md, docs/operators.md and docs/reference.md from the code.

Run it from the repository's root: `python -m docs.generate_tables`.
"""

import inspect
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from docs.generate_reference import reference_blocks
from graphir.backends import Backend, available_backends, get_backend
from graphir.errors import BackendError
from graphir.frontends import armnn, nnapi, onnx, tflite
from graphir.graph import Node
from graphir.layers import Layer
from graphir.passes.assignment import why_not_even_in_parts
from graphir.testing.case import ALL_TYPES
from graphir.testing.layer_cases import CASES

DOCS = Path(__file__).parent
GENERATED = "Written by `python -m docs.generate_tables`; do not edit."

LAYERS_INTRODUCTION = """\
A graph is made of the classes in `graphir.layers`. [The reference](reference.md#layers) has their
fields, and [the builder](builder.md) has methods for them. Images are channels-last."""

SUPPORT_INTRODUCTION = """\
Each backend was asked about the cases of [the test kit](backends.md#the-test-kit). `quint8`,
`qint8` and `qint16` are quantized types; the others are plain. For one model, `model.placement`
says what runs where.

| Cell | The backend takes |
|---|---|
| yes | every case |
| parts | every case, some or all of them as the simpler layers that they decompose into |
| some | some cases, and declines others |
| no | no case |
| (blank) | nothing to ask: no case has this type |"""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *others = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *others])


def answer(node: Node[Layer], backend: Backend) -> str:
    if backend.why_not(node) is None:
        return "yes"
    return "parts" if why_not_even_in_parts(node, backend) is None else "no"


def cell(answers: set[str]) -> str:
    if "no" in answers:
        return "no" if len(answers) == 1 else "some"
    return "parts" if "parts" in answers else "".join(answers)


def support_table(backend: Backend, kinds: Sequence[type[Layer]]) -> str:
    answers: dict[tuple[type[Layer], str], set[str]] = defaultdict(set)
    for case in CASES.values():
        graph, _ = case()
        answers[type(case.layer), case.type].add(answer(graph["layer"], backend))
    rows = ([kind.__name__, *(cell(answers[kind, each]) for each in ALL_TYPES)] for kind in kinds)
    return table(["Layer", *ALL_TYPES], rows)


def summary(kind: type[Layer]) -> str:
    first_paragraph = (inspect.getdoc(kind) or "").split("\n\n")[0]
    return " ".join(first_paragraph.split()).replace("*", r"\*")


def layers_page() -> list[str]:
    kinds = sorted({type(case.layer) for case in CASES.values()}, key=lambda kind: kind.__name__)
    blocks = ["# Layers", GENERATED, LAYERS_INTRODUCTION]
    blocks.append(table(["Layer", "Computes"], ([kind.__name__, summary(kind)] for kind in kinds)))
    blocks += ["## Backends and types", SUPPORT_INTRODUCTION]
    for name in available_backends():
        try:
            backend = get_backend(name)
        except BackendError as error:
            print(f"left out of layers.md: {error}", file=sys.stderr)
        else:
            blocks += [f"### {name}", support_table(backend, kinds)]
    return blocks


def operators_page() -> list[str]:
    blocks = ["# Operators", GENERATED, "A model with any other operator is refused, by its name."]
    frontends = {"TFLite": tflite, "ONNX": onnx, "NNAPI": nnapi, "Arm NN": armnn}
    for title, frontend in frontends.items():
        names = frontend.operator_names()
        listing = ", ".join(f"`{name}`" for name in names)
        blocks += [f"## {title} ({len(names)})", textwrap.fill(listing, 100)]
    return blocks


def pages() -> dict[Path, str]:
    """What each page should hold."""
    blocks = {"layers.md": layers_page(), "operators.md": operators_page()}
    blocks["reference.md"] = ["# Reference", GENERATED, *reference_blocks()]
    return {DOCS / name: "\n\n".join(parts) + "\n" for name, parts in blocks.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
