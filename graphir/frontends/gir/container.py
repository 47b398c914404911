"""The bytes of a .gir file: a header with checksums, a JSON description, and aligned data."""

import hashlib
import json
import math
import struct
from collections.abc import Iterable, Sequence

from graphir.errors import FileError, UnsupportedError

MAGIC = b"\x89GIR\r\n\x1a\n"
VERSION = 2
"""The latest that is read. A file has the lowest that can hold it."""
ALIGNMENT = 64

_SIZES = struct.Struct("<8sQQQ")  # The magic, the version, and the sizes of the two parts.
_DIGEST_BYTES = 32
_HEADER_BYTES = _SIZES.size + 2 * _DIGEST_BYTES
_AGAIN = "copy or save the model again"


def pack(description: object, data: Sequence[memoryview], version: int) -> list[memoryview]:
    """The pieces of the file, in order."""
    text = json.dumps(description, allow_nan=False, separators=(",", ":")).encode()
    text += b" " * (-(_HEADER_BYTES + len(text)) % ALIGNMENT)
    sizes = _SIZES.pack(MAGIC, version, len(text), sum(map(len, data)))
    return [memoryview(sizes + _digest([sizes, text]) + _digest(data) + text), *data]


def unpack(file: memoryview) -> tuple[object, memoryview]:
    """The description and the data, once every byte has been checked."""
    if not MAGIC.startswith(file[:8]):
        raise FileError("the .gir file's line ends were changed; copy it again as a binary file")
    # A later version may lay out all that follows in another way.
    if (version := int.from_bytes(file[8:16], "little")) > VERSION:
        raise UnsupportedError(
            f"the file is of .gir version {version}, and this graphir reads up to version "
            f"{VERSION}; upgrade graphir"
        )
    if len(file) < _HEADER_BYTES:
        raise FileError(f"the .gir file is cut short inside its header; {_AGAIN}")
    *_, text_bytes, data_bytes = _SIZES.unpack_from(file)
    start = _HEADER_BYTES + text_bytes
    if len(file) != start + data_bytes:
        fault = "cut short" if len(file) < start + data_bytes else "damaged"
        raise FileError(
            f"the .gir file is {fault}: it has {len(file):,} bytes, but its header says "
            f"{start + data_bytes:,}; {_AGAIN}"
        )
    text, data = file[_HEADER_BYTES:start], file[start:]
    digests = file[_SIZES.size : _HEADER_BYTES]
    if digests[:_DIGEST_BYTES] != _digest([file[: _SIZES.size], text]):
        raise FileError(f"the .gir file is damaged: its description fails its checksum; {_AGAIN}")
    if digests[_DIGEST_BYTES:] != _digest([data]):
        raise FileError(f"the .gir file is damaged: its weights fail their checksum; {_AGAIN}")
    if version < 1 or start % ALIGNMENT:
        raise FileError(f"the .gir file's header is malformed; {_AGAIN}")
    try:
        return json.loads(str(text, "utf-8"), parse_float=_finite, parse_constant=_finite), data
    except (ValueError, RecursionError) as error:
        raise FileError(f"the .gir file's description is not JSON: {error}") from None


def _finite(text: str) -> float:
    """Python's parser also takes NaN and Infinity, which the format spells in its own way."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _digest(pieces: Iterable[bytes | memoryview]) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()
