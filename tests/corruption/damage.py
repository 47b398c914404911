"""Seeded damage to a model's bytes. It aims at the structure, since any weights are valid ones."""

import json
import math
import struct

import numpy as np
import onnx
import tflite
from google.protobuf.message import Message

from graphir.frontends.armnn.file import read_file
from graphir.frontends.gir import container
from graphir.frontends.onnx import operator_names

_EDGES = (0, 1, 2, 3, 7, -1, -2, 255, 1000, 2**16, 2**20, 2**24, 2**30, 2**31 - 1, -(2**31))
_WIDE_EDGES = (*_EDGES, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**63))
_FLOAT_EDGES = (0.0, -1.0, 0.5, 1e-45, 1e-30, 1e-6, 1e6, 1e30, 3e38, math.inf, -math.inf, math.nan)
# Tensors of up to this many bytes are shapes, axes and scales.
_SMALL = 64
_WEIGHT_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data")


def damaged(data, rng):
    """`data` with a few faults. One file in ten is cut, or has bytes changed anywhere."""
    if rng.random() < 0.1:
        return _anywhere(data, rng)
    count = rng.choice((1, 1, 1, 2, 4))
    if data.startswith(container.MAGIC):
        return _gir(data, rng, count)
    if data[4:8] == b"TFL3":
        return _flatbuffer(data, _tflite_weights, rng, count)
    return (
        _onnx(data, rng, count) if any(data[1:4]) else _flatbuffer(data, _armnn_weights, rng, count)
    )


def _anywhere(data, rng):
    at, length = rng.randrange(len(data)), rng.choice((1, 4, 64))
    rest = rng.choice((b"", data[at + length :], rng.randbytes(length) + data[at + length :]))
    return data[:at] + rest


def _integer(old, rng, edges=_WIDE_EDGES):
    near = (old + 1, old - 1, old * 2, old // 2, -old, old ^ 1 << rng.randrange(31))
    return min(max(rng.choice(rng.choice((edges, near))), min(edges)), max(edges))


def _tflite_weights(data):
    model = tflite.Model.GetRootAs(data)
    buffers = map(model.Buffers, range(model.BuffersLength()))
    return [buffer.DataAsNumpy() for buffer in buffers if buffer.DataLength()]


def _armnn_weights(data):
    layers = read_file(memoryview(data)).layers.values()
    return [held.data for layer in layers for held in layer.held.values()]


def _flatbuffer(data, weights_in, rng, count):
    """A flatbuffer is made of aligned words. Those that hold small numbers matter most."""
    words = np.frombuffer(data, np.int32, len(data) // 4)
    is_structure = np.ones(len(words), bool)
    for weights in weights_in(data):
        if weights.nbytes > _SMALL:
            start = (weights.ctypes.data - words.ctypes.data) // 4
            is_structure[start : start + weights.nbytes // 4] = False
    is_small = is_structure & (words > 0) & (words <= 1024)
    result = bytearray(data)
    for _ in range(count):
        at = int(rng.choice(np.flatnonzero(rng.choice((is_structure, is_small, is_small)))))
        if (kind := rng.random()) < 0.2:
            result[4 * at + rng.randrange(4)] = rng.randrange(256)
        elif kind < 0.6 and not is_small[at]:
            struct.pack_into("<f", result, 4 * at, rng.choice(_FLOAT_EDGES))
        else:
            struct.pack_into("<i", result, 4 * at, _integer(int(words[at]), rng, _EDGES))
    return bytes(result)


def _onnx(data, rng, count):
    """Changes fields, since a changed byte nearly always lands in a name."""
    model = onnx.ModelProto.FromString(data)
    del model.graph.value_info[:]
    for _ in range(count):
        by_field = {}
        for message, field in _fields(model):
            by_field.setdefault(field.full_name, []).append((message, field))
        # Each kind of field gets its turn, however few there are of it.
        places = rng.choice(list(by_field.values()))
        _change_field(*rng.choice(places), places, rng)
    return model.SerializeToString()


def _fields(message):
    for field, value in message.ListFields():
        is_prose = field.name.startswith(("name", "doc_", "producer_", "metadata_", "model_"))
        if is_prose or (field.name in _WEIGHT_FIELDS and len(value) > _SMALL):
            continue
        if not isinstance(value, Message):
            yield message, field
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _fields(inner)


def _change_field(message, field, alike, rng):
    def changed(old):
        if field.name == "op_type":
            return rng.choice(operator_names())
        if isinstance(old, str):
            other = getattr(rng.choice(alike)[0], field.name)
            return rng.choice(("", other if isinstance(other, str) else rng.choice(other)))
        if isinstance(old, bytes):
            return _changed_numbers(old, getattr(message, "data_type", None), rng)
        if isinstance(old, float):
            return rng.choice(_FLOAT_EDGES)
        if field.enum_type:
            return rng.choice(field.enum_type.values).number
        return _integer(old, rng, _WIDE_EDGES if field.type == field.TYPE_INT64 else _EDGES)

    value = getattr(message, field.name)
    if isinstance(value, str | bytes | int | float):
        setattr(message, field.name, changed(value))
    elif field.message_type or rng.random() < 0.2:
        _change_length(value, rng)
    else:
        at = rng.randrange(len(value))
        value[at] = changed(value[at])


def _changed_numbers(raw, data_type, rng):
    result, at = bytearray(raw.ljust(1)), rng.randrange(len(raw) or 1)
    if data_type == onnx.TensorProto.INT64 and len(raw) >= at // 8 * 8 + 8:
        (old,) = struct.unpack_from("<q", raw, at // 8 * 8)
        struct.pack_into("<q", result, at // 8 * 8, _integer(old, rng))
    elif data_type == onnx.TensorProto.FLOAT and len(raw) >= at // 4 * 4 + 4:
        struct.pack_into("<f", result, at // 4 * 4, rng.choice(_FLOAT_EDGES))
    else:
        result[at] = rng.randrange(256)
    return bytes(result)


def _change_length(items, rng):
    if rng.random() < 0.5:
        del items[rng.randrange(len(items))]
    else:
        items.append(rng.choice(items))


def _gir(data, rng, count):
    """The checksums are made anew, so that the damage reaches the parser."""
    version = int.from_bytes(data[8:16], "little")
    description, arrays = container.unpack(memoryview(data))
    if (source := description["source"]) and rng.random() < 0.5:
        stored = source["data"]
        start, (size,) = stored["offset"], stored["shape"]
        inner = damaged(bytes(arrays[start : start + size]), rng)
        stored["offset"], stored["shape"] = len(arrays), [len(inner)]
        return b"".join(container.pack(description, [arrays, memoryview(inner)], version))
    for _ in range(count):
        by_key = {}
        for path, holder, key in _entries(description, ""):
            by_key.setdefault(path, []).append((holder, key))
        if by_key:
            places = rng.choice(list(by_key.values()))
            _change_entry(*rng.choice(places), places, rng)
    return b"".join(container.pack(description, [arrays], version))


def _entries(holder, path):
    """Each place in a JSON value, with the keys that lead to it."""
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        here = f"{path}/{key if isinstance(key, str) else ''}"
        yield here, holder, key
        if isinstance(holder[key], dict | list):
            yield from _entries(holder[key], here)


def _change_entry(holder, key, alike, rng):
    old, (other_holder, other_key) = holder[key], rng.choice(alike)
    if (kind := rng.random()) < 0.05:
        del holder[key]
    elif kind < 0.15:
        holder[key] = rng.choice((None, True, 1, 0.5, "", [], {}, [[]]))
    elif isinstance(old, bool):
        holder[key] = not old
    elif isinstance(old, int):
        holder[key] = _integer(old, rng)
    elif isinstance(old, float):
        number = rng.choice((*_FLOAT_EDGES, 1e300, 1e-300))
        holder[key] = number if math.isfinite(number) else {"float": str(number)}
    elif isinstance(old, list) and old and kind < 0.5:
        _change_length(old, rng)
    else:
        holder[key] = json.loads(json.dumps(other_holder[other_key]))
