"""Parses a model without its large tensors, which stay where they lie in the file.

Protobuf copies all that it parses. So the wire format is walked first, and the data of each
large tensor is replaced by a reference, written as if it were external data.
"""

from collections.abc import Iterator

import onnx
from google.protobuf.message import DecodeError

from graphir.errors import FileError

THIS_FILE = "\0"
"""The location of data inside the model's own file. No path can be spelt so."""

_SMALL = 1024
_DEEPEST = 100  # As protobuf's own parser.
_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5

# The numbers of the fields through which each message can lead to a tensor.
_LEADS_TO = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
_BULK_FIELDS = (onnx.TensorProto.RAW_DATA_FIELD_NUMBER, onnx.TensorProto.FLOAT_DATA_FIELD_NUMBER)


def parse_model(data: memoryview) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(_without_bulk(data, "model", 0, len(data), _DEEPEST))
    except (DecodeError, IndexError):
        raise FileError(
            "the ONNX file is truncated or damaged; download or export it again"
        ) from None
    return model


def _without_bulk(data: memoryview, message: str, start: int, end: int, depth: int) -> bytes:
    if depth == 0:
        raise DecodeError
    fields = list(_fields(data, start, end))
    # Packed floats may come in several runs, which only protobuf can join.
    has_one_run = sum(number in _BULK_FIELDS for number, *_ in fields) == 1
    parts: list[bytes | memoryview] = []
    for number, head, body, stop in fields:
        is_large = stop - body > _SMALL
        if is_large and message == "tensor" and number in _BULK_FIELDS and has_one_run:
            parts.append(_reference(body, stop - body))
        elif is_large and (inner := _LEADS_TO[message].get(number)):
            content = _without_bulk(data, inner, body, stop, depth - 1)
            parts += [_encode(number << 3 | _SIZED), _encode(len(content)), content]
        else:
            parts.append(data[head:stop])
    return b"".join(parts)


def _reference(offset: int, length: int) -> bytes:
    fields = onnx.TensorProto()
    for key, value in {"location": THIS_FILE, "offset": offset, "length": length}.items():
        fields.external_data.add(key=key, value=str(value))
    return bytes(fields.SerializeToString())


def _fields(data: memoryview, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where its tag starts, its content starts, and it ends."""
    while at < end:
        tag, body = _decode(data, at)
        wire_type = tag & 7
        if wire_type == _SIZED:
            size, body = _decode(data, body)
        elif wire_type == _VARINT:
            size = _decode(data, body)[1] - body
        elif wire_type in (_FIXED_64, _FIXED_32):
            size = 8 if wire_type == _FIXED_64 else 4
        else:
            raise DecodeError
        if body + size > end or tag >> 3 == 0:
            raise DecodeError
        yield tag >> 3, at, body, body + size
        at = body + size


def _decode(data: memoryview, at: int) -> tuple[int, int]:
    """The varint at `at`, and where it ends."""
    number = 0
    for count in range(10):
        byte = data[at + count]
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise DecodeError


def _encode(number: int) -> bytes:
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
