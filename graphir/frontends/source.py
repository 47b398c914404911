"""A TFLite, ONNX or Arm NN model as its files have it, which is how a dynamic model is saved."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import attrs

from graphir.errors import InputError
from graphir.graph import Graph
from graphir.graph.template import Template
from graphir.tensor import Array, Shape


@attrs.frozen(kw_only=True, eq=False)
class Source:
    """Its fields are part of the .gir format."""

    format: Literal["tflite", "onnx", "armnn"]
    data: Array
    external_data: dict[str, Array] = attrs.Factory(dict)
    """The bytes of each file that the model refers to, by the name that it uses."""
    shapes: dict[str, Shape] = attrs.Factory(dict)
    """The inputs whose open sizes have been settled."""
    hints: dict[str, str] = attrs.Factory(dict)
    signature: str | None = None
    """Which of a TFLite file's signatures is meant."""

    def read(self, path: Path | None) -> "SourceTemplate":
        """With the model's `path`, external data is fetched from beside it, and kept."""
        frontend = importlib.import_module(f"graphir.frontends.{self.format}")
        if self.format == "tflite" and self.signature is not None:
            template = frontend.read_signature(self.data.data, self.signature)
        else:
            template = frontend.read(self.data.data, path, self.external_data)
        return SourceTemplate.of(template, self)


@attrs.define(kw_only=True, eq=False)
class SourceTemplate(Template):
    """A frontend's template, with the shapes and hints of the source that it was read from."""

    base: Template
    source: Source

    @staticmethod
    def of(base: Template, source: Source) -> "SourceTemplate":
        shapes, known = source.shapes, base.inputs | base.optional_inputs
        check_shapes(base, shapes)
        return SourceTemplate(
            inputs={
                name: info.with_shape(shapes[name]) if name in shapes else info
                for name, info in known.items()
                if name in base.inputs or name in shapes
            },
            optional_inputs={n: x for n, x in base.optional_inputs.items() if n not in shapes},
            outputs=base.outputs,
            stored_shapes={n: shape for n, shape in base.stored_shapes.items() if n not in shapes},
            size_names=base.size_names,
            takes_symbols=base.takes_symbols,
            metadata=base.metadata,
            signatures=base.signatures,
            base=base,
            source=source,
        )

    def with_shapes(self, shapes: Mapping[str, Shape]) -> "SourceTemplate":
        return self.of(self.base, attrs.evolve(self.source, shapes=self.source.shapes | {**shapes}))

    def specialise(self, shapes: Mapping[str, Shape], values: Mapping[str, Array]) -> Graph:
        graph = self.base.specialise(shapes, values)
        if hints := self.source.hints:
            for node in graph:
                node.hint = hints.get(node.name)
        return graph


def check_shapes(template: Template, shapes: Mapping[str, Shape]) -> None:
    known = template.inputs | template.optional_inputs
    for name, shape in shapes.items():
        if name not in known:
            raise InputError(f"shapes= names {name!r}, but the inputs are {list(known)}")
        if not known[name].admits(shape):
            raise InputError(f"input {name!r} is {known[name]}, so it cannot be {shape}")
