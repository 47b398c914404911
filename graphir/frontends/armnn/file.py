"""An Arm NN flatbuffer as checked records, each layer after those that it reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs
import networkx as nx

from graphir.errors import FileError, error_context
from graphir.frontends.armnn import schema
from graphir.frontends.armnn.tables import Reader, Record
from graphir.frontends.armnn.tensors import Declared, Held, read_declared, read_held
from graphir.frontends.operator_scope import damage_reported
from graphir.limits import check_layer_count

Slot: TypeAlias = tuple[int, int]
"""A layer's index, and the number of one of its outputs."""


@attrs.frozen(kw_only=True, eq=False)
class LayerRecord:
    kind: str
    name: str
    index: int
    binding: int
    """The id of an input or an output."""
    sources: tuple[Slot, ...]
    views: Mapping[int, Declared]
    """The inputs that the layer sees otherwise than their source declares them."""
    outputs: tuple[Declared, ...]
    options: Mapping[str, Any]
    held: Mapping[str, Held]


@attrs.frozen(kw_only=True, eq=False)
class File:
    layers: Mapping[int, LayerRecord]
    """By their index."""
    has_old_depthwise_weights: bool
    """They are [M, I, H, W], where later files have [1, H, W, I * M]."""

    def ports(self, kind: str) -> list[LayerRecord]:
        """The inputs or the outputs, in the order of their binding ids."""
        found = (layer for layer in self.layers.values() if layer.kind == kind)
        return sorted(found, key=lambda layer: layer.binding)


def read_file(data: memoryview) -> File:
    with damage_reported():
        graph = Reader(data).root(schema.GRAPH)
    check_layer_count(len(graph["layers"]))
    layers: dict[int, LayerRecord] = {}
    for entry in graph["layers"]:
        layer = _layer(entry["layer type"], entry["layer"] or {})
        if layers.setdefault(layer.index, layer) is not layer:
            raise FileError(f"is damaged: two layers have the index {layer.index}")
    return File(
        layers={index: layers[index] for index in _sources_first(layers)},
        has_old_depthwise_weights=not (graph["versions"] or {}).get("weights_layout"),
    )


def _layer(kind: str, record: Record) -> LayerRecord:
    binding = record.get("binding") or {}
    if (base := binding.get("base") or record.get("base")) is None:
        raise FileError("is damaged: a layer has no description")
    fields, number = schema.LAYERS[kind], binding.get("id", base["index"])
    name = base["name"] or f"{kind.lower()}_{number}"
    constants = {key: record[key] for key in fields if fields[key] is schema.CONSTANT}
    constants |= record.get("held") or {}
    with error_context(f"layer {name!r} ({kind})"):
        inputs = _in_order(base["inputs"])
        return LayerRecord(
            kind=kind,
            name=name,
            index=base["index"],
            binding=number,
            sources=tuple(slot["source"] for slot in inputs),
            views={s["index"]: read_declared(s["info"]) for s in inputs if s["is_overridden"]},
            outputs=tuple(read_declared(slot["info"]) for slot in _in_order(base["outputs"])),
            options=_options(kind, record),
            held={key: read_held(constant) for key, constant in constants.items() if constant},
        )


def _options(kind: str, record: Record) -> Record:
    options: Record | None = record.get("options", {})
    if options is not None:
        return options
    if kind == "Gather":  # It had no descriptor at first.
        return {"axis": 0}
    raise FileError("is damaged: it has no descriptor")


def _in_order(slots: list[Record]) -> list[Record]:
    ordered = sorted(slots, key=lambda slot: slot["index"])
    if any(slot["index"] != position for position, slot in enumerate(ordered)):
        raise FileError("is damaged: its slots are not numbered from 0 up")
    return ordered


def _sources_first(layers: Mapping[int, LayerRecord]) -> list[int]:
    wiring: nx.DiGraph[int] = nx.DiGraph()
    wiring.add_nodes_from(layers)
    for layer in layers.values():
        for position, source in enumerate(layer.sources):
            if not source or source[0] not in layers or source[1] >= len(layers[source[0]].outputs):
                raise FileError(
                    f"layer {layer.name!r} ({layer.kind}): input {position} is not connected to "
                    "any layer's output"
                )
            wiring.add_edge(source[0], layer.index)
    if not nx.is_directed_acyclic_graph(wiring):
        raise FileError(f"layer {layers[nx.find_cycle(wiring)[0][0]].name!r} depends on itself")
    return list(nx.lexicographical_topological_sort(wiring))
