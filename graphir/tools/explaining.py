"""`explain`: where each layer runs and why, what was fused, each copy, and the memory plan."""

import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import attrs

from graphir.backends import HOST_MEMORY
from graphir.layers import Constant, Copy
from graphir.tools.compiled import Compiled
from graphir.tools.layers import LayerInfo
from graphir.tools.memory import Arena, arenas
from graphir.tools.page import page
from graphir.tools.picture import picture_of
from graphir.tools.profiling import measure
from graphir.tools.subject import Inputs, ModelSource, graph_and_inputs
from graphir.tools.text import Report, counted, listed, memory, shortened, table, tally

_LARGEST_SHOWN = 10


@attrs.frozen
class Transfer:
    """A tensor that passes from one memory to another."""

    tensor: str
    bytes: int
    source: str
    """A backend, or "caller"."""
    target: str
    in_place: bool
    """Whether both sides import the same bytes, so that none move."""


@attrs.frozen(kw_only=True, repr=False)
class Explanation(Report):
    """What `compile` makes of a model."""

    model: str
    inputs: dict[str, str]
    outputs: dict[str, str]
    file_layers: int
    """How many layers of the file depend on its inputs."""
    layers: list[LayerInfo]
    removed: list[str]
    """The layers of the file for which nothing runs."""
    copies: list[Transfer]
    weight_bytes: int
    """Before backends pack them."""
    arenas: list[Arena]
    _compiled: Compiled = attrs.field(repr=False, eq=False)

    def html(self, seconds: float = 1.0) -> str:
        """One page with all this, a picture, and a profile that is taken for about `seconds`."""
        profile = measure(self._compiled, seconds)
        times = {layer.name: layer.seconds for layer in profile.layers}
        return page(self, picture_of(self._compiled.graph, self.layers, times), profile)

    def lines(self) -> list[str]:
        rows = (
            [layer.backend, layer.title, layer.dtype, layer.shapes, _names(layer)]
            for layer in self.layers
        )
        lines = table(["backend", "layer", "type", "shapes", "stands for"], rows)
        lines += ["", *self.placement_lines(), "", f"Weights take {memory(self.weight_bytes)}."]
        for arena in self.arenas:
            largest = sorted(arena.tensors, key=lambda tensor: -tensor.size)[:_LARGEST_SHOWN]
            rows = (
                [memory(x.size), f"{x.offset:,}", shortened(x.name), shortened(x.last_layer)]
                for x in largest
            )
            lines += [f"{arena.summary} The largest:"]
            lines += table([">size", ">offset", "tensor", "kept until"], rows)
        return lines

    def placement_lines(self) -> list[str]:
        backends = tally(Counter(layer.backend for layer in self.layers))
        lines = [f"The model's {counted(self.file_layers, 'layer')} became {backends}."]
        if self.removed:
            lines.append(f"Optimised away: {listed(self.removed)}.")
        declined = defaultdict(list)
        for layer in self.layers:
            for backend, reason in layer.refusals.items():
                declined[backend, reason].append(layer.name)
        lines += [
            f"{backend} declined {listed(names)}: {reason}."
            for (backend, reason), names in declined.items()
        ]
        lines += [
            f"{'Imported' if x.in_place else 'Copied'} from {x.source} to {x.target}: "
            f"{shortened(x.tensor)}, {memory(x.bytes)}."
            for x in self.copies
        ]
        return lines if self.copies else [*lines, "Nothing is copied between memories."]


def explain(model: ModelSource, inputs: Inputs = None, **options: Any) -> Explanation:
    """Compiles a model, but does not run it. `options` go to `compile`."""
    compiled = Compiled(*graph_and_inputs(model, inputs), options)
    graph = compiled.graph
    running = {origin for layer in compiled.layers for origin in layer.origins}
    return Explanation(
        model=Path(model).name if isinstance(model, str | os.PathLike) else "model",
        inputs={name: str(value.info) for name, value in graph.inputs.items()},
        outputs={name: str(value.info) for name, value in graph.outputs.items()},
        file_layers=len(compiled.file_layers),
        layers=compiled.layers,
        removed=[name for name in compiled.file_layers if name not in running],
        copies=_transfers(compiled),
        weight_bytes=sum(n.output.info.nbytes for n in graph if isinstance(n.layer, Constant)),
        arenas=arenas(compiled),
        compiled=compiled,
    )


def _transfers(compiled: Compiled) -> list[Transfer]:
    graph, program = compiled.graph, compiled.program
    found = [
        Transfer(name, value.info.nbytes, "caller", readers[0], in_place=False)
        for (name, value), slot in zip(graph.inputs.items(), program.inputs, strict=False)
        if slot.factory is not HOST_MEMORY
        and (
            readers := [
                u.backend for u in value.users if u.backend and not isinstance(u.layer, Copy)
            ]
        )
    ]
    for node in graph:
        if isinstance(node.layer, Copy):
            (x,) = node.inputs
            ends = x.node.backend or "caller", str(node.backend)
            found.append(Transfer(x.name, x.info.nbytes, *ends, node.layer.in_place))
    return found + [
        Transfer(name, value.info.nbytes, value.node.backend, "caller", in_place=False)
        for (name, value), slot in zip(graph.outputs.items(), program.outputs, strict=False)
        if slot.factory is not HOST_MEMORY and value.node.backend
    ]


def _names(layer: LayerInfo) -> str:
    """Its own name first."""
    if layer.name in layer.origins or not layer.origins:
        return listed([layer.name, *(name for name in layer.origins if name != layer.name)])
    return f"{shortened(layer.name)} (from {listed(layer.origins)})"
