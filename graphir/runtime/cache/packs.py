"""Files of arrays, end to end in their order of use. The programs of a model share them."""

import contextlib
import hashlib
import mmap
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphir.runtime.cache.folder import Folder
from graphir.sizes.multiples import round_up
from graphir.tensor import Array

_LINE, _PAGE = 64, 4096


class Location(NamedTuple):
    pack: str
    offset: int
    size: int
    checksum: bytes


def checksum(data: Array) -> bytes:
    """Of the sum of each page's words: it finds damage as fast as memory can be read."""
    whole = data.size - data.size % _PAGE
    if not whole:
        return hashlib.sha256(data.data).digest()
    sums = data[:whole].view(np.uint64).reshape(-1, _PAGE // 8).sum(axis=1)
    return hashlib.sha256(sums.tobytes() + data[whole:].tobytes()).digest()


class Packs:
    """Each is mapped once, for as long as a program uses it. All arrays here are of bytes."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._open: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()

    def read(self, locations: Sequence[Location], seldom_used: Sequence[bool]) -> list[Array]:
        packs = {name: self._pack(name) for name in {each.pack for each in locations}}
        arrays = []
        for (name, offset, size, expected), is_seldom in zip(locations, seldom_used, strict=True):
            arrays.append(data := packs[name][offset : offset + size])
            if offset + size + _PAGE > packs[name].size or checksum(data) != expected:
                self._open.pop(name, None)
                raise OSError(f"pack {name} is damaged")
            if is_seldom:
                _page_out(packs[name], offset, size)
        return arrays

    def place(
        self, arrays: Sequence[Array], known: Mapping[bytes, Location], entry: str
    ) -> tuple[list[Location], list[tuple[Array, Location]]]:
        """Where each of an entry's arrays lies or will lie, and those that have to be written."""
        sums = list(map(checksum, arrays))
        packs: dict[str, Array] = {}
        found = [
            self._found(x, known.get(each), packs) for x, each in zip(arrays, sums, strict=True)
        ]
        new = [at for at, location in enumerate(found) if location is None]
        # The entry's key decides the content, so processes which write at once make one file.
        name = hashlib.sha256(repr((entry, [(at, sums[at]) for at in new])).encode())
        pack, offset, written = f"weights-{name.hexdigest()}", 0, []
        for at in new:
            found[at] = location = Location(pack, offset, arrays[at].size, sums[at])
            written.append((arrays[at], location))
            offset += round_up(location.size, _LINE)
        return list(filter(None, found)), written

    def write(self, arrays: Sequence[tuple[Array, Location]]) -> None:
        def pieces() -> Iterator[bytes | memoryview]:
            for data, _ in arrays:
                yield from (data.data, bytes(-data.size % _LINE))
            yield bytes(_PAGE)

        if arrays:
            self._folder.write(arrays[0][1].pack, pieces())

    def _pack(self, name: str) -> Array:
        if (pack := self._open.get(name)) is None:
            pack = self._open[name] = self._folder.read(name)
        return pack

    def _found(
        self, data: Array, location: Location | None, packs: dict[str, Array]
    ) -> Location | None:
        """`location`, if the file is still there and has these very bytes."""
        if location is None:
            return None
        name, offset, size, _ = location
        try:
            pack = packs[name] = packs[name] if name in packs else self._folder.read(name)
        except OSError:
            return None
        is_whole = size == data.size and offset + size + _PAGE <= pack.size
        is_same = is_whole and _are_equal(pack[offset : offset + size], data)
        _page_out(pack, offset, size)
        return location if is_same else None


def _are_equal(one: Array, other: Array) -> bool:
    step = 1 << 20
    return all(
        np.array_equal(one[at : at + step], other[at : at + step])
        for at in range(0, one.size, step)
    )


def _page_out(pack: Array, offset: int, size: int) -> None:
    """So that pages which were only checked do not count as this process's memory."""
    start = round_up(offset, mmap.PAGESIZE)
    length = (offset + size - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if isinstance(pages := getattr(pack.base, "obj", None), mmap.mmap) and length > 0:
        with contextlib.suppress(OSError, ValueError):
            pages.madvise(mmap.MADV_DONTNEED, start, length)
