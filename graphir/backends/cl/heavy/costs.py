"""Estimates how long a product takes with each tile, which ranks them for default and tuning."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import attrs
import numpy as np

from graphir.backends.cl.device import Device
from graphir.backends.cl.heavy import trials
from graphir.backends.cl.heavy.multipliers import Multiplier
from graphir.backends.cl.heavy.tiles import Tile, fitting_tiles
from graphir.tensor import Array

# What a compute unit shares among its resident work-groups.
_REGISTERS, _LOCAL_BYTES = 65536, 228 * 1024
_SCHEDULERS, _WARP = 4, 32
ALONE_FROM_BYTES = _LOCAL_BYTES // 2 - 2048
"""A group with this much local memory has a compute unit to itself."""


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
    has_windows: bool
    by_depth: bool
    """Whether the depth runs along the right operand's rows in memory."""
    formula: int
    """The instructions that finish a result."""
    has_statistic: bool


class Costs(NamedTuple):
    """In cycles of an H100."""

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
    statistic: float
    """The instructions that add a chunk to its row's sums."""
    instruction: float
    """One more instruction of the epilogue, for each result."""
    overlap: float
    """The share of its start that a group pays for each further tile, if it stays for them."""
    stage: float
    """Starting the copies of one more step ahead."""
    drain: float
    """For each byte of a step, if it cannot overlap the one before."""
    traffic: float
    """For each byte of the tensors, of those that fall to a compute unit."""


ON_ITEMS = Costs(
    21, 0.4, 0.7, 4, 28, 0.6, 0.036, 1.1, 410, 0.84, 0.054, 0.074, 3500, 0, 0, 1, 0, 0, 0
)
ON_WARPS = Costs(
    block=8.9,
    read=1.6,
    copy=1.3,
    window_load=22,
    step=41,
    local_read=5.2,
    byte=0.02,
    row=0.53,
    latency=820,
    stall=0.95,
    result=0.0075,
    spilled_sum=0.14,
    launch=5400,
    statistic=61,
    instruction=0.00085,
    overlap=1,
    stage=110,
    drain=0.022,
    traffic=0.086,
)
ON_WARPGROUPS = Costs(
    block=0.39,
    read=0.002,
    copy=11,
    window_load=33,
    step=130,
    local_read=4.2,
    byte=0.017,
    row=0.34,
    latency=2400,
    stall=0.13,
    result=0.15,
    spilled_sum=0.002,
    launch=2400,
    statistic=55,
    instruction=0.0023,
    overlap=1.4,
    stage=660,
    drain=0.0069,
    traffic=0.078,
)


class Table(NamedTuple):
    """Facts about many tiles, each as an array."""

    rows: Array
    columns: Array
    depth: Array
    slices: Array
    stages: Array
    items: Array
    high: Array
    wide: Array
    is_warpgroups: Array

    @staticmethod
    def of(tiles: Sequence[Tile], by: Multiplier, has_warpgroups: bool) -> Table:
        facts = [
            (*t[:3], *t[5:], t.items(by), *t.blocks(by), has_warpgroups and t.suits_warpgroups(by))
            for t in tiles
        ]
        return Table(*np.array(facts, float).T)


@lru_cache(maxsize=256)
def ranked_tiles(work: Work, device: Device) -> list[Tile]:
    """The tiles that fit the device, the likely fastest first."""
    tiles, table = _tabulated(work.multiplier, device, work.by_depth)
    costs = (ON_WARPS, ON_WARPGROUPS) if work.multiplier.is_warps else (ON_ITEMS, ON_ITEMS)
    cycles = _estimate(table, work, device.compute_units, *costs)
    # A stage that no step fills only takes up room.
    is_useful = table.stages <= np.ceil(work.depth / table.depth) + 1
    return [tiles[at] for at in np.argsort(cycles, kind="stable") if is_useful[at]]


@cache
def _tabulated(multiplier: Multiplier, device: Device, by_depth: bool) -> tuple[list[Tile], Table]:
    tiles = fitting_tiles(multiplier, device, by_depth)
    return tiles, Table.of(tiles, multiplier, by_depth and trials.has_warpgroups(device))


def _estimate(tile: Table, work: Work, units: int, usual: Costs, warpgroups: Costs) -> Array:
    """The longer of the busiest unit's work and the waits that its groups cannot hide."""
    by = work.multiplier
    cost = Costs._make(np.where(tile.is_warpgroups, np.vstack(warpgroups), np.vstack(usual)))
    block_rows, block_columns, block_depth = by.block
    groups = work.batch * np.ceil(work.rows / tile.rows) * np.ceil(work.columns / tile.columns)
    steps, warps = np.ceil(work.depth / tile.depth), tile.items / _WARP

    turns = tile.depth / (tile.slices * block_depth)
    right = np.where(tile.is_warpgroups, tile.high / 4, 1 if by.is_warps else 4)
    reads = turns * (tile.high + tile.wide * right)
    line_bytes = tile.depth * by.held.itemsize
    copies = (
        tile.rows + tile.columns
    ) * cost.copy + tile.rows * work.has_statistic * cost.statistic
    copies += tile.rows * work.loads_per_chunk * work.has_windows * cost.window_load
    instructions = turns * tile.high * tile.wide * cost.block + reads * cost.read + cost.step
    instructions += copies * line_bytes / 16 / tile.items
    step = _slowest(
        instructions * warps / _SCHEDULERS,
        reads * warps * cost.local_read,
        (tile.rows + tile.columns) * line_bytes * cost.byte + (tile.rows + tile.depth) * cost.row,
    )
    result = cost.result + work.formula * cost.instruction + tile.slices * cost.spilled_sum
    finish = tile.rows * tile.columns * result

    sums = tile.high * tile.wide * block_rows * block_columns / by.items
    registers = np.minimum(np.where(tile.is_warpgroups, 1, 1.5) * sums + 48, 255) * tile.items
    local_bytes = np.minimum(tile.stages, steps) * (tile.rows + tile.columns) * line_bytes + 2048
    resident = np.minimum(_REGISTERS // registers, _LOCAL_BYTES // local_bytes)
    ahead = np.maximum(tile.stages - 1 - tile.is_warpgroups, 1)
    # With one spare slot, warpgroups must finish a step before the next copies can start.
    latency = cost.latency / ahead * np.where(tile.is_warpgroups * (tile.stages > 2), 0.6, 1)
    latency += (
        tile.is_warpgroups
        * (tile.stages == 2)
        * line_bytes
        * (tile.rows + tile.columns)
        * cost.drain
    )
    wait = _slowest(instructions * cost.stall, latency)
    each = np.ceil(groups / units)
    waves, stays = np.ceil(each / resident), (resident == 1) * (tile.slices == 1)
    starts = (cost.launch + np.minimum(ahead, steps) * cost.stage) * (
        waves - stays * (waves - 1) * (1 - cost.overlap)
    )
    waits = starts + waves * (steps * wait + finish * _SCHEDULERS / warps)
    moved = work.batch * (
        work.rows * (work.columns + work.depth / (1 + 3 * work.has_windows))
        + work.columns * work.depth
    )
    return _slowest(
        each * (steps * step + finish), waits, moved * by.held.itemsize * cost.traffic / units
    )


def _slowest(*times: Array) -> Array:
    """A little over the maximum, since things that could overlap do not quite."""
    return np.asarray(np.sqrt(sum(each**2 for each in times)))


def estimate(table: Table, work: Work, units: int) -> Array:
    costs = (ON_WARPS, ON_WARPGROUPS) if work.multiplier.is_warps else (ON_ITEMS, ON_ITEMS)
    return _estimate(table, work, units, *costs)
