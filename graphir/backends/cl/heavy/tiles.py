"""The tiles that a product can be cut into, and an estimate of which is fastest."""

import itertools
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import attrs

from graphir.backends.cl.device import Device
from graphir.backends.cl.heavy.multipliers import ITEMS, WARPS, Multiplier
from graphir.backends.cl.heavy.text import ceil_div


def has_ptx(device: Device) -> bool:
    return device.nvidia_capability >= (8, 0)


@attrs.frozen(kw_only=True)
class Work:
    """What the choice of a tile depends on."""

    multiplier: Multiplier
    batch: int
    rows: int
    columns: int
    depth: int
    loads_per_chunk: int
    """More than 1 where the left operand's channels do not come in whole vectors."""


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
_MOST_LOCAL_BYTES = 48 * 1024
_MOST_ITEMS = 256


@lru_cache(maxsize=1024)
def ranked_tiles(work: Work, device: Device) -> list[Tile]:
    """The tiles that suit the work and fit the device, the likely fastest first."""
    tiles = [tile for tile in _fitting(work.multiplier, device) if not _is_oversized(tile, work)]
    return sorted(tiles, key=lambda tile: _cycles(tile, work, device.compute_units))


@cache
def _fitting(multiplier: Multiplier, device: Device) -> list[Tile]:
    most_items = min(device.largest_group, _MOST_ITEMS)
    return [
        tile
        for tile in _every_tile(multiplier, (2, 3, 4) if has_ptx(device) else (2,))
        if min(64, most_items // 2) <= tile.items(multiplier) <= most_items
        and tile.local_bytes(multiplier) <= min(device.local_bytes, _MOST_LOCAL_BYTES)
    ]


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


def _is_oversized(tile: Tile, work: Work) -> bool:
    """Whether half of the tile, or fewer stages, would hold the work too."""
    return (
        tile.rows >= 2 * max(work.rows, 16)
        or tile.columns >= 2 * max(work.columns, 32)
        or tile.depth >= 2 * max(work.depth, 32)
        or tile.stages > ceil_div(work.depth, tile.depth) + 1
    )


def _cycles(tile: Tile, work: Work, units: int) -> float:
    m = work.multiplier
    high, wide = tile.blocks(m)
    groups = work.batch * ceil_div(work.rows, tile.rows) * ceil_div(work.columns, tile.columns)
    steps, warps = ceil_div(work.depth, tile.depth), tile.items(m) / 32
    turns = tile.depth / (tile.slices * m.block[2])
    math_, loads = (
        (16 * high * wide, high + 4 * wide) if m is ITEMS else (13 * high * wide, 2 * (high + wide))
    )
    chunks = (tile.rows * work.loads_per_chunk + tile.columns) * tile.depth * m.held.itemsize / 16
    issue = turns * (math_ + 2 * loads) + 10 * chunks / tile.items(m) + 40
    step = max(issue * warps / 4, turns * loads * 2 * warps, tile.step_bytes(m) / 40)
    end = tile.rows * tile.columns * (tile.slices + 4) / 32
    registers = high * wide * (4 if m is ITEMS else 8) + 56
    resident = max(1, min(220_000 // tile.local_bytes(m), 65536 // (registers * tile.items(m))))
    each = ceil_div(groups, units)
    latency = 1500 + steps * max(1.5 * issue, 800 / (tile.stages - 1))
    return ((each * (steps * step + end)) ** 2 + (ceil_div(each, resident) * latency) ** 2) ** 0.5
