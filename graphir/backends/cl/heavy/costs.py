"""Estimates how long a product takes with each tile, which ranks them for default and tuning."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import attrs
import numpy as np

from graphir.backends.cl.device import Device
from graphir.backends.cl.heavy.multipliers import ITEMS, WARPS, Multiplier
from graphir.backends.cl.heavy.tiles import Tile, fitting_tiles
from graphir.tensor import Array

# What a compute unit shares among its resident work-groups.
_REGISTERS, _LOCAL_BYTES = 65536, 220_000
_SCHEDULERS, _WARP = 4, 32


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
    has_windows: bool = False


class Costs(NamedTuple):
    """In cycles. They are fitted to every layer of ResNet-50 and MobileNetV2 on an H200."""

    block: float
    """A warp's instructions for one product of blocks."""
    read: float
    """Those for one read of local memory."""
    copy: float
    window_load: float
    """Those for copying a chunk, and further ones for each load through a window."""
    step: float
    local_read: float
    """Local memory's time for a warp's read."""
    byte: float
    row: float
    """Global memory's time for each byte of a tile, and for each of its rows."""
    latency: float
    stall: float
    """How much longer than its instructions a warp takes when it is alone."""
    result: float
    spilled_sum: float
    launch: float
    """A work-group's start and end."""


_COSTS = {
    ITEMS: Costs(
        block=21,
        read=0.4,
        copy=0.7,
        window_load=4,
        step=28,
        local_read=0.6,
        byte=0.036,
        row=1.1,
        latency=410,
        stall=0.84,
        result=0.054,
        spilled_sum=0.074,
        launch=3500,
    ),
    WARPS: Costs(
        block=5.3,
        read=2,
        copy=4.6,
        window_load=15,
        step=21,
        local_read=1.3,
        byte=0.049,
        row=0.34,
        latency=600,
        stall=0.36,
        result=0.1,
        spilled_sum=0.035,
        launch=3300,
    ),
}


class Table(NamedTuple):
    """Facts about many tiles, each as an array."""

    rows: Array
    columns: Array
    depth: Array
    slices: Array
    stages: Array
    items: Array
    local_bytes: Array
    high: Array
    wide: Array

    @staticmethod
    def of(tiles: Sequence[Tile], by: Multiplier) -> Table:
        facts = [
            (*t[:3], t.slices, t.stages, t.items(by), t.local_bytes(by), *t.blocks(by))
            for t in tiles
        ]
        return Table(*np.array(facts, float).T)


@lru_cache(maxsize=256)
def ranked_tiles(work: Work, device: Device) -> list[Tile]:
    """The tiles that fit the device, the likely fastest first."""
    tiles, table = _tabulated(work.multiplier, device)
    cycles = _estimate(table, work, device.compute_units, _COSTS[work.multiplier])
    # A stage that no step fills only takes up room.
    is_useful = table.stages <= np.ceil(work.depth / table.depth) + 1
    return [tiles[at] for at in np.argsort(cycles, kind="stable") if is_useful[at]]


@cache
def _tabulated(multiplier: Multiplier, device: Device) -> tuple[list[Tile], Table]:
    tiles = fitting_tiles(multiplier, device)
    return tiles, Table.of(tiles, multiplier)


def _estimate(tile: Table, work: Work, units: int, cost: Costs) -> Array:
    """The longer of the busiest unit's work and the waits that its groups cannot hide."""
    by = work.multiplier
    block_rows, block_columns, block_depth = by.block
    groups = work.batch * np.ceil(work.rows / tile.rows) * np.ceil(work.columns / tile.columns)
    steps, warps = np.ceil(work.depth / tile.depth), tile.items / _WARP

    turns = tile.depth / (tile.slices * block_depth)
    reads = turns * (tile.high + tile.wide * (block_depth if by is ITEMS else 1))
    line_bytes = tile.depth * by.held.itemsize
    copies = (tile.rows + tile.columns) * cost.copy
    copies += tile.rows * work.loads_per_chunk * work.has_windows * cost.window_load
    instructions = turns * tile.high * tile.wide * cost.block + reads * cost.read + cost.step
    instructions += copies * line_bytes / 16 / tile.items
    step = _slowest(
        instructions * warps / _SCHEDULERS,
        reads * warps * cost.local_read,
        (tile.rows + tile.columns) * line_bytes * cost.byte + (tile.rows + tile.depth) * cost.row,
    )
    finish = tile.rows * tile.columns * (cost.result + tile.slices * cost.spilled_sum)

    sums = tile.high * tile.wide * block_rows * block_columns / by.items
    registers = np.minimum(1.5 * sums + 48, 255) * tile.items
    resident = np.minimum(_REGISTERS // registers, _LOCAL_BYTES // tile.local_bytes)
    wait = _slowest(instructions * cost.stall, cost.latency / (tile.stages - 1))
    alone = cost.launch + steps * wait + finish * _SCHEDULERS / warps
    each = np.ceil(groups / units)
    return _slowest(each * (steps * step + finish), np.ceil(each / resident) * alone)


def _slowest(*times: Array) -> Array:
    """A little over the maximum, since things that could overlap do not quite."""
    return np.asarray(np.sqrt(sum(each**2 for each in times)))
