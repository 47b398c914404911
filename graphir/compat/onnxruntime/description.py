"""What a session tells of its model."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs

import graphir as gi
from graphir.compat.onnxruntime.values import type_string

if TYPE_CHECKING:
    import onnx

_NO_VERSION = 2**63 - 1


@attrs.frozen
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]
    """An open size is its name, or None if it has none."""


def node_arg(model: gi.Model, name: str, info: gi.TensorInfo) -> NodeArg:
    kind = type_string(info.dtype.numpy)
    if name in model.sequences:
        return NodeArg(name, f"seq({kind})", [])
    if str(info).endswith("[...]"):  # The file does not give its rank.
        return NodeArg(name, kind, [])
    sizes = zip(info.shape, model.size_names[name], strict=True)
    return NodeArg(name, kind, [size_name if size is None else size for size, size_name in sizes])


class ModelMetadata:
    """Most programs want only the map, so the file is parsed for the rest when it is asked for."""

    def __init__(self, entries: dict[str, str], header: Callable[[], onnx.ModelProto]) -> None:
        self.custom_metadata_map = dict(entries)
        self._header = header

    @property
    def producer_name(self) -> str:
        return self._header().producer_name

    @property
    def domain(self) -> str:
        return self._header().domain

    @property
    def description(self) -> str:
        return self._header().doc_string

    @property
    def graph_name(self) -> str:
        return self._header().graph.name

    @property
    def graph_description(self) -> str:
        return self._header().graph.doc_string

    @property
    def version(self) -> int:
        header = self._header()
        return header.model_version if header.HasField("model_version") else _NO_VERSION
