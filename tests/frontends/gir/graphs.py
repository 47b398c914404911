"""Compares graphs field by field, and takes .gir files apart as docs/gir.md describes them."""

import hashlib
import json
import struct

import attrs
import numpy as np

import graphir as gi
from graphir.sizes.conditions import strictest


def dense():
    b = gi.GraphBuilder()
    x = b.input("x", (1, 3))
    weights = np.arange(6, dtype=np.float32).reshape(2, 3)
    b.output("y", b.softmax(b.fully_connected(x, weights, name="dense"), name="scores"))
    return b.build()


def round_trip(graph, folder):
    gi.save(graph, folder / "model.gir")
    return gi.load(folder / "model.gir")


def bits(value):
    """Unlike ==, this tells -0.0 from 0.0 and finds NaN equal to itself."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, gi.Graph):
        return contents(value)
    if attrs.has(type(value)):
        return type(value), bits(attrs.asdict(value, recurse=False))
    if isinstance(value, dict):
        return [(name, bits(each)) for name, each in value.items()]
    return [*map(bits, value)] if isinstance(value, tuple) else repr(value)


def contents(graph):
    nodes = {
        node.name: (
            bits(node.layer),
            [(x.node.name, x.slot) for x in node.inputs],
            [(y.info, y.label) for y in node.outputs],
            node.origins,
            node.hint,
        )
        for node in graph
    }
    conditions = set(strictest(graph.conditions))
    return list(graph.inputs), list(graph.outputs), list(graph.states), nodes, conditions


def rewrite(path, edit):
    """Edits a file's description, and makes its sizes and checksums right again."""
    file = path.read_bytes()
    (size,) = struct.unpack_from("<Q", file, 16)
    description, data = json.loads(file[96 : 96 + size]), file[96 + size :]
    edit(description)
    text = json.dumps(description).encode()
    text += b" " * (-(96 + len(text)) % 64)
    head = file[:16] + struct.pack("<QQ", len(text), len(data))
    digests = hashlib.sha256(head + text).digest() + hashlib.sha256(data).digest()
    path.write_bytes(head + digests + text + data)
