"""The tiles that a product can be cut into."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from graphir.backends.cl.device import Device
from graphir.backends.cl.heavy.multipliers import ITEMS, WARPS, Multiplier
from graphir.backends.cl.heavy.text import fill
from graphir.backends.cl.memory import device_errors
from graphir.errors import BackendError
from graphir.tensor import DType, TensorInfo


def has_ptx(device: Device) -> bool:
    return device.nvidia_capability >= (8, 0)


class Tile(NamedTuple):
    """A work-group makes rows x columns results, with down x across x slices workers.

    Local memory holds the operands of `stages` steps, each of which advances by `depth`.
    """

    rows: int
    columns: int
    depth: int
    down: int
    across: int
    slices: int
    stages: int

    @property
    def pitch(self) -> int:
        """Floats from one row of spilled sums to the next. The gap avoids bank conflicts."""
        return self.columns + 8

    def items(self, multiplier: Multiplier) -> int:
        return self.down * self.across * self.slices * multiplier.items

    def blocks(self, multiplier: Multiplier) -> tuple[int, int]:
        """How many blocks high and wide a worker's sums are."""
        rows, columns, _ = multiplier.block
        return self.rows // (self.down * rows), self.columns // (self.across * columns)

    def step_bytes(self, multiplier: Multiplier) -> int:
        return (self.rows + self.columns) * self.depth * multiplier.held.itemsize

    def bands(self, multiplier: Multiplier) -> int:
        """How many of a worker's rows of blocks are spilled at once."""
        bands, _ = self.blocks(multiplier)
        room = max(self.stages * self.step_bytes(multiplier), 20 * 1024)
        while bands > 1 and bands * self._band_bytes(multiplier) > room:
            bands //= 2
        return bands

    def local_bytes(self, multiplier: Multiplier) -> int:
        spilled = self.bands(multiplier) * self._band_bytes(multiplier)
        return max(self.stages * self.step_bytes(multiplier), spilled)

    def _band_bytes(self, multiplier: Multiplier) -> int:
        return self.slices * self.down * multiplier.block[0] * self.pitch * 4


_BLOCKS = {
    ITEMS: [(1, 1), (2, 1), (4, 1), (8, 1), (4, 2), (8, 2)],
    WARPS: [(1, 1), (1, 2), (2, 1), (2, 2), (2, 4), (4, 2), (4, 4)],
}
_MOST_ITEMS = 256
_USUAL_LOCAL_BYTES, _LARGE_LOCAL_BYTES = 48 * 1024, 96 * 1024
_TRIAL = """
kernel void trial(global int* word) {
    local volatile int memory[$count] __attribute__((aligned(128)));
    memory[$count - 1 - *word] = 1;
    *word = memory[$count - 1];
}"""


def fitting_tiles(multiplier: Multiplier, device: Device) -> list[Tile]:
    most_items = min(device.largest_group, _MOST_ITEMS)
    return [
        tile
        for tile in _every_tile(multiplier, (2, 3, 4, 6) if has_ptx(device) else (2,))
        if min(64, most_items // 2) <= tile.items(multiplier) <= most_items
        and tile.local_bytes(multiplier) <= _most_local_bytes(device)
    ]


@cache
def _most_local_bytes(device: Device) -> int:
    """NVIDIA's driver reports 48 KiB, but a recent one gives a kernel what the chip has."""
    if has_ptx(device):
        with suppress(BackendError), device_errors("trying out local memory"):
            program = device.build(fill(_TRIAL, count=_LARGE_LOCAL_BYTES // 4))
            word = device.memory.allocate(TensorInfo((), DType.INT32))
            word.copy_in(np.zeros((), np.int32))
            cl.Kernel(program, "trial")(device.queue, (1,), (1,), word.buffer)
            if word.copy_out() == 1:
                return _LARGE_LOCAL_BYTES
    return min(device.local_bytes, _USUAL_LOCAL_BYTES)


def _every_tile(multiplier: Multiplier, stage_counts: tuple[int, ...]) -> Iterator[Tile]:
    rows, columns, depth = multiplier.block
    counts = (1, 2, 4, 8, 16, 32) if multiplier is ITEMS else (1, 2, 4, 8)
    for (high, wide), down, across, slices, turns, stages in itertools.product(
        _BLOCKS[multiplier], counts, counts, counts, (1, 2, 4), stage_counts
    ):
        sizes = high * down * rows, wide * across * columns, turns * slices * depth
        tile = Tile(*sizes, down, across, slices, stages)
        is_squat = tile.columns <= 4 * tile.rows or down == 1
        if 16 <= tile.columns <= 128 and tile.depth >= 2 * depth and is_squat:
            yield tile
