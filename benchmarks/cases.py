"""What is raced: a model's file, the inputs that it gets, and the group that it counts in."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import attrs
import numpy as np

import graphir as gi
from graphir.layers import Attention, MatMul, Softmax, Unary
from graphir.layers.recurrent import Recurrent
from graphir.tensor import Array, DType, Shape, TensorInfo
from graphir.tools.samples import made_up, with_shapes

GROUPS = ("float32 convolutional", "quantized", "recurrent", "transformer", "half precision")
SAMPLE_RATE = 16_000
# Every common vocabulary has at least this many tokens.
TOKENS = 20_000


@attrs.frozen
class Case:
    path: Path
    name: str = attrs.Factory(lambda case: case.path.name, takes_self=True)
    shapes: Mapping[str, Shape] = attrs.Factory(dict)
    """Each applies to the input of its name, or with an empty name to all, if it fits."""

    def inputs(self, infos: Mapping[str, TensorInfo]) -> dict[str, Array]:
        fitting = {}
        for name, info in infos.items():
            shape = self.shapes.get(name, self.shapes.get(""))
            if shape is not None and info.admits(shape):
                fitting[name] = shape
        arrays = made_up(with_shapes(infos, fitting))
        if "sr" in arrays:
            arrays["sr"][...] = SAMPLE_RATE
        if (ids := arrays.get("input_ids")) is not None:
            ids[...] = np.random.default_rng(0).integers(TOKENS, size=ids.shape)
        return arrays


def cases_in(folder: Path) -> Iterator[Case]:
    """A case for each file, at the shapes that a manifest.json above it gives."""
    for path in sorted(folder.rglob("*")) if folder.is_dir() else [folder]:
        yield Case(path, shapes=_listed_shapes(path.resolve()))


def _listed_shapes(path: Path) -> dict[str, Shape]:
    for folder in path.parents[:2]:
        with suppress(OSError, KeyError, TypeError):
            for entry in json.loads((folder / "manifest.json").read_text()):
                if folder / entry["file"] == path:
                    return {name: tuple(shape) for name, shape in entry.get("shapes", {}).items()}
    return {}


def group_of(graph: gi.Graph) -> str:
    """By its structure first, so a quantized LSTM counts as recurrent."""
    convolutional, quantized, recurrent, transformer, half = GROUPS
    layers = [node.layer for node in graph]
    infos = [value.info for node in graph for value in node.outputs]
    if any(isinstance(layer, Attention) for layer in layers) or any(
        isinstance(node.layer, MatMul) and node.inputs[0].made_by(Softmax) for node in graph
    ):
        return transformer
    # A cell that is written out has gates, and takes a state that it gives back.
    gates = {"sigmoid", "tanh"} <= {layer.function for layer in layers if isinstance(layer, Unary)}
    given, taken = ({x.shape for x in ports.values()} for ports in (graph.outputs, graph.inputs))
    if any(isinstance(layer, Recurrent) for layer in layers) or (gates and given & taken):
        return recurrent
    if any(info.quantization for info in infos):
        return quantized
    halves = (DType.FLOAT16, DType.BFLOAT16)
    return half if any(info.dtype in halves for info in infos) else convolutional
