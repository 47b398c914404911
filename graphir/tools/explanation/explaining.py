"""`explain`: where each layer runs and why, what was fused, each copy, and the memory plan."""

import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import attrs

from graphir.backends import HOST_MEMORY
from graphir.display.text import Report, counted, listed, memory, shortened, table, tally
from graphir.graph import Value
from graphir.graph.sizing import symbols_made
from graphir.layers import Constant, Copy
from graphir.sizes import Sizes
from graphir.tools.compiled import Compiled, Fixed
from graphir.tools.drawing.picture import picture_of_compiled
from graphir.tools.explanation.memory import Arena, arenas
from graphir.tools.explanation.page import page
from graphir.tools.layers import LayerInfo
from graphir.tools.measurement.profiling import measure
from graphir.tools.parts import Piece
from graphir.tools.subject import Inputs, ModelSource, Subject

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
    open_sizes: dict[str, int] = attrs.Factory(dict)
    """The sizes that this program takes any value of, with those of this call."""
    fixed: list[Fixed] = attrs.Factory(list)
    sizes_from_data: dict[str, str] = attrs.Factory(dict)
    """The layer whose run tells each."""
    _compiled: Compiled = attrs.field(repr=False, eq=False)

    def html(self, seconds: float = 1.0) -> str:
        """One page with all this, a picture, and a profile that is taken for about `seconds`."""
        profile = measure(self._compiled, seconds)
        times = {layer.name: layer.seconds for layer in profile.layers}
        return page(self, picture_of_compiled(self._compiled, times), profile)

    def lines(self) -> list[str]:
        rows = (
            [layer.backend, layer.title, layer.dtype, layer.shapes, _names(layer)]
            for layer in self.layers
        )
        heading, *cells = table(["backend", "layer", "type", "shapes", "stands for"], rows)
        lines, within = [heading], tuple[str, ...]()
        for layer, line in zip(self.layers, cells, strict=True):
            if layer.within != within:
                within = layer.within
                place = ", in the ".join(map(shortened, reversed(within)))
                lines.append(f"In the {place}, {counted(layer.runs, 'run')}:" if place else "Then:")
            lines.append(line)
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
        lines += [] if self.copies else ["Nothing is copied between memories."]
        return lines + self._size_lines()

    def _size_lines(self) -> list[str]:
        lines = [f"Sizes that stay open: {_values(self.open_sizes)}."] * bool(self.open_sizes)
        for each in self.fixed:
            what = [_values(each.sizes), *(f"the values of {name!r}" for name in each.inputs)]
            lines.append(f"Fixed {', '.join(filter(None, what)) or 'way'}: {each.reason}.")
        if sources := list(dict.fromkeys(self.sizes_from_data.values())):
            lines.append(f"Sizes come from the data at {listed(sources)}.")
        return lines


def explain(model: ModelSource, inputs: Inputs = None, **options: Any) -> Explanation:
    """Compiles a model, with `compile`'s options.

    It runs it only if it has branches, loops, random numbers or sizes from data.
    """
    compiled = Compiled(Subject.of(model, inputs), options)
    graph, pieces = compiled.whole.graph, [piece for piece in compiled.pieces if piece.runs]
    running = {origin for layer in compiled.layers for origin in layer.origins}
    outputs = compiled.program.output_infos(compiled.sizes) or {
        name: graph.outputs[name].info.with_shape(y.shape) for name, y in compiled.results.items()
    }
    weights = {
        (node.name, node.output.info): node.output.info.nbytes
        for piece in compiled.pieces
        for node in piece.graph
        if isinstance(node.layer, Constant)
    }
    return Explanation(
        model=Path(model).name if isinstance(model, str | os.PathLike) else "model",
        inputs={
            name: str(x.info.with_shape(compiled.subject.arrays[name].shape))
            for name, x in graph.inputs.items()
        },
        outputs={name: str(info) for name, info in outputs.items()},
        file_layers=len(compiled.file_layers),
        layers=compiled.layers,
        removed=[name for name in compiled.file_layers if name not in running],
        copies=[each for piece in pieces for each in _transfers(piece)],
        weight_bytes=sum(weights.values()),
        arenas=[arena for piece in pieces for arena in arenas(piece)],
        open_sizes={
            n: size for n, size in compiled.sizes.items() if n in compiled.whole.open_names
        },
        fixed=compiled.fixed,
        sizes_from_data={
            each.name: node.origins[0] if node.origins else node.name
            for part in compiled.whole.walk()
            for node in (part.graph if part.parts else ())
            for each in sorted(symbols_made(node))
        },
        compiled=compiled,
    )


def _transfers(piece: Piece) -> list[Transfer]:
    graph, program = piece.graph, piece.program

    def transfer(value: Value, source: str, target: str, in_place: bool = False) -> Transfer:
        return Transfer(value.name, piece.at_sizes(value.info.nbytes), source, target, in_place)

    found = [
        transfer(value, "caller", readers[0])
        for value, slot in zip(graph.inputs.values(), program.inputs, strict=False)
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
            found.append(transfer(x, *ends, node.layer.in_place))
    return found + [
        attrs.evolve(
            transfer(value, value.node.backend, "caller"),
            tensor=value.name if name.isdigit() else name,
        )
        for (name, value), slot in zip(graph.outputs.items(), program.outputs, strict=False)
        if slot.factory is not HOST_MEMORY and value.node.backend
    ]


def _values(sizes: Sizes) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())


def _names(layer: LayerInfo) -> str:
    """Its own name first."""
    if layer.name in layer.origins or not layer.origins:
        return listed([layer.name, *(name for name in layer.origins if name != layer.name)])
    return f"{shortened(layer.name)} (from {listed(layer.origins)})"
