"""Writes .armnn files. Arm NN itself reads those of `cases.py`, which checks the schema."""

import struct

import flatbuffers
import numpy as np

from graphir.frontends.armnn import schema
from graphir.frontends.armnn.tables import Choice, Scalar, Text, Union, Vector

NUMPY_TYPES = {"Float32": "f4", "Float16": "f2", "Signed32": "i4", "Signed64": "i8"}
NUMPY_TYPES |= {"Boolean": "?", "QAsymmU8": "u1", "QAsymmS8": "i1", "QSymmS8": "i1"}
NUMPY_TYPES |= {"QSymmS16": "i2"}
_WIDTHS = {1: "bytes", 2: "shorts", 4: "ints", 8: "longs"}


def info(*shape, type="Float32", **fields):
    return {"shape": shape, "type": type, **fields}


def u8(*shape, scale=0.02, zero=120):
    return info(*shape, type="QAsymmU8", scale=scale, zero_point=zero)


def s8(*shape, scale=0.02, zero=-7):
    return info(*shape, type="QAsymmS8", scale=scale, zero_point=zero)


def _as_info(declared):
    return declared if isinstance(declared, dict) else info(*declared)


class Network:
    """A tensor is declared by an `info`, or by its shape alone if it is float32."""

    def __init__(self, seed=0, **versions):
        self.layers, self.feeds, self.output_infos = [], {}, {}
        self.versions, self.rng = {"binding_ids": 1, **versions}, np.random.RandomState(seed)

    def numbers(self, declared, low=-2, high=2):
        declared = _as_info(declared)
        dtype = np.dtype(NUMPY_TYPES[declared["type"]])
        if dtype.kind == "f":
            return self.rng.uniform(low, high, declared["shape"]).astype(dtype)
        limits = {"?": (0, 1), "b": (-127, 127), "B": (0, 255)}.get(dtype.char, (-2000, 2000))
        return self.rng.randint(limits[0], limits[1] + 1, declared["shape"]).astype(dtype)

    def held(self, declared, data=None, **bounds):
        declared = _as_info(declared)
        data = self.numbers(declared, **bounds) if data is None else data
        data = np.asarray(data, NUMPY_TYPES[declared["type"]]).ravel()
        payload = {"data": data.view(f"i{data.itemsize}")}
        return {"info": declared, "width": _WIDTHS[data.itemsize], "payload": payload}

    def input(self, declared, data=None, **bounds):
        name = f"x{len(self.feeds)}"
        data = self.numbers(declared, **bounds) if data is None else data
        self.feeds[name] = np.asarray(data, NUMPY_TYPES[_as_info(declared)["type"]])
        return self._port("Input", name, len(self.feeds) - 1, [], [declared]), 0

    def constant(self, declared, data=None):
        return self.layer("Constant", [], declared, value=self.held(declared, data))

    def output(self, *slots):
        for index, slot in slots:
            name, number = f"y{len(self.output_infos)}", len(self.output_infos)
            self.output_infos[name] = base_of(self.layers[index])["outputs"][slot]["info"]
            self._port("Output", name, number, [(index, slot)], [])

    def layer(self, kind, inputs, *outputs, **fields):
        """Returns its output, or a list of several. `fields` are options and constants."""
        own = {name: fields.pop(name) for name in schema.LAYERS[kind] if name in fields}
        fields.setdefault("has_bias", "bias" in own)
        base = self._base(f"{kind.lower()}{len(self.layers)}", inputs, outputs)
        self.layers.append({"layer type": kind, "layer": {"base": base, "options": fields, **own}})
        slots = [(base["index"], slot) for slot in range(len(outputs))]
        return slots[0] if len(slots) == 1 else slots

    def apply(self, kind, inputs, *outputs, **fields):
        """A layer whose outputs are the network's. Inputs may be declared in place."""
        is_slot = [isinstance(x, tuple) for x in inputs]
        sources = [x if made else self.input(x) for x, made in zip(inputs, is_slot, strict=True)]
        results = self.layer(kind, sources, *outputs, **fields)
        self.output(*(results if isinstance(results, list) else [results]))

    def _base(self, name, inputs, outputs):
        return {
            "index": len(self.layers),
            "name": name,
            "inputs": [{"index": n, "source": source} for n, source in enumerate(inputs)],
            "outputs": [{"index": n, "info": _as_info(y)} for n, y in enumerate(outputs)],
        }

    def _port(self, kind, name, number, inputs, outputs):
        binding = {"base": self._base(name, inputs, outputs), "id": number}
        self.layers.append({"layer type": kind, "layer": {"binding": binding}})
        return len(self.layers) - 1

    def pack(self):
        builder = flatbuffers.Builder()
        ids = {
            f"{kind.lower()}_ids": [x["layer"]["binding"]["id"] for x in self.of_kind(kind)]
            for kind in ("Input", "Output")
        }
        graph = {"layers": self.layers, "versions": self.versions, **ids}
        builder.Finish(_table(builder, schema.GRAPH, graph))
        return bytes(builder.Output())

    def of_kind(self, kind):
        return [entry for entry in self.layers if entry["layer type"] == kind]


def base_of(entry):
    return entry["layer"].get("binding", entry["layer"])["base"]


def _table(builder, fields, record):
    entries, last = [], None
    for slot, (name, field) in enumerate(fields.items()):
        if (value := record.get(name)) is not None:
            wanted = field.tables[last] if isinstance(field, Union) else field
            entries.append((slot, _entry(builder, wanted, value)))
        last = value
    builder.StartObject(len(fields))
    for slot, entry in entries:
        if isinstance(entry, bytes):
            builder.Prep(min(len(entry), 4), len(entry))
            for byte in reversed(entry):
                builder.PrependUint8(byte)
            builder.Slot(slot)
        else:
            builder.PrependUOffsetTRelativeSlot(slot, entry, 0)
    return builder.EndObject()


def _entry(builder, field, value):
    """The bytes of a field that lies in its table, or else its offset."""
    if isinstance(field, Scalar):
        return struct.pack(f"<{field.code}", *(value if isinstance(value, tuple) else [value]))
    if isinstance(field, Choice):
        return bytes([field.names.index(value) if isinstance(value, str) else value])
    if isinstance(field, Text):
        return builder.CreateString(value)
    if not isinstance(field, Vector):
        return _table(builder, field, value)
    if isinstance(field.of, str):
        return builder.CreateNumpyVector(np.asarray(value, field.of))
    tables = [_table(builder, field.of, each) for each in value]
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return builder.EndVector()
