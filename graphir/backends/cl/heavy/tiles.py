"""The tiles that a product can be cut into."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from graphir.backends.cl.device import Device
from graphir.backends.cl.heavy import trials
from graphir.backends.cl.heavy.multipliers import Multiplier

_LEAST_SPILL_BYTES = 20 * 1024


class GroupTile(NamedTuple):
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

    def items(self, multiplier: Multiplier) -> int:
        return self.down * self.across * self.slices * multiplier.items

    def blocks(self, multiplier: Multiplier) -> tuple[int, int]:
        """How many blocks high and wide a worker's sums are."""
        rows, columns, _ = multiplier.block
        return self.rows // (self.down * rows), self.columns // (self.across * columns)

    def step_bytes(self, multiplier: Multiplier) -> int:
        return (self.rows + self.columns) * self.depth * multiplier.held.itemsize

    def spill_bytes(self, multiplier: Multiplier) -> int:
        """Of the sums that pass through local memory at once."""
        room = max(self.stages * self.step_bytes(multiplier), _LEAST_SPILL_BYTES)
        return min(self.rows * self.columns * self.slices * 4, room)

    def local_bytes(self, multiplier: Multiplier) -> int:
        return max(self.stages * self.step_bytes(multiplier), self.spill_bytes(multiplier))

    def suits_warpgroups(self, multiplier: Multiplier) -> bool:
        """Whether each four warps can multiply as one, where the device lets them."""
        return multiplier.is_warps and self.down % 4 == 0 and self.across == self.slices == 1


_ITEM_BLOCKS = [(1, 1), (2, 1), (4, 1), (8, 1), (4, 2), (8, 2)]
_WARP_BLOCKS = [(1, 1), (1, 2), (2, 1), (2, 2), (2, 4), (4, 2), (4, 4), (1, 3), (2, 3), (3, 2)]
_WARPGROUP_BLOCKS = [(1, 4), (1, 6), (1, 8), (1, 12), (1, 16), (2, 6), (2, 8)]
_MOST_ITEMS = 256


def fitting_tiles(multiplier: Multiplier, device: Device, by_depth: bool) -> list[GroupTile]:
    """`by_depth` says that the right operand's tiles have the depth along their rows."""
    most_items, most_bytes = min(device.largest_group, _MOST_ITEMS), trials.most_local_bytes(device)
    tiles = [*_usual_tiles(multiplier, (2, 3, 4, 6) if device.has_ptx else (2,))]
    if multiplier.is_warps and by_depth and trials.has_warpgroups(device):
        tiles += _warpgroup_tiles(multiplier)
    return [
        tile
        for tile in tiles
        if min(64, most_items // 2) <= tile.items(multiplier) <= most_items
        and tile.local_bytes(multiplier) <= most_bytes
        and (by_depth or tile.columns.bit_count() == 1)
    ]


def _usual_tiles(multiplier: Multiplier, stage_counts: tuple[int, ...]) -> Iterator[GroupTile]:
    rows, columns, depth = multiplier.block
    counts = (1, 2, 4, 8) if multiplier.is_warps else (1, 2, 4, 8, 16, 32)
    for down, across, slices in itertools.product(counts, repeat=3):
        if down * across * slices * multiplier.items > _MOST_ITEMS:
            continue
        blocks = _WARP_BLOCKS if multiplier.is_warps else _ITEM_BLOCKS
        for (high, wide), turns, stages in itertools.product(blocks, (1, 2, 4), stage_counts):
            sizes = high * down * rows, wide * across * columns, turns * slices * depth
            tile = GroupTile(*sizes, down, across, slices, stages)
            is_squat = tile.columns <= 4 * tile.rows or down == 1
            if 16 <= tile.columns <= 128 and tile.depth >= 2 * depth and is_squat:
                yield tile


def _warpgroup_tiles(multiplier: Multiplier) -> Iterator[GroupTile]:
    rows, columns, depth = multiplier.block
    for (high, wide), down, turns, stages in itertools.product(
        _WARPGROUP_BLOCKS, (4, 8), (2, 4, 8), (2, 3, 4, 5, 6)
    ):
        yield GroupTile(high * down * rows, wide * columns, turns * depth, down, 1, 1, stages)
