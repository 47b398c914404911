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
from graphir.backends.cl.heavy.tiles import GroupTile, fitting_tiles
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
    is_fetched: bool
    """Whether that passes through registers, and so is only ever one step ahead."""
    by_depth: bool
    """Whether the depth runs along the right operand's rows in memory."""
    formula: int
    """The instructions that finish a result."""
    has_statistic: bool


class Costs(NamedTuple):
    """In cycles. They are fitted to rank tiles, so one may stand in for another."""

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
    stage: float
    """Starting the copies of one more step ahead."""
    drain: float
    """For each byte of a step, if it cannot overlap the one before."""
    traffic: float
    """For each byte of the tensors, of those that fall to a compute unit."""


# For float32 these are fitted to ResNet-50 and MobileNetV2 on an H200.
ON_ITEMS = Costs(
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
    statistic=0,
    instruction=0,
    stage=0,
    drain=0,
    traffic=0,
)
# These are to every product of six CNNs and transformers, at batches from 1 to 32, on an H100.
ON_WARPS = Costs(
    block=9.1,
    read=3.2,
    copy=1.3,
    window_load=31,
    step=39,
    local_read=4.4,
    byte=0.022,
    row=0.42,
    latency=840,
    stall=0.83,
    result=0.0037,
    spilled_sum=0.14,
    launch=5100,
    statistic=52,
    instruction=0.0018,
    stage=130,
    drain=0.024,
    traffic=0.093,
)
ON_WARPGROUPS = Costs(
    block=0.27,
    read=0.004,
    copy=7.8,
    window_load=48,
    step=77,
    local_read=4.2,
    byte=0.013,
    row=1.4,
    latency=2400,
    stall=0.078,
    result=0.15,
    spilled_sum=0.004,
    launch=2300,
    statistic=59,
    instruction=0.0029,
    stage=580,
    drain=0.004,
    traffic=0.079,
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

    @property
    def ahead(self) -> Array:
        """The steps by which the copies lead the products."""
        return np.asarray(np.maximum(self.stages - 1 - self.is_warpgroups, 1))

    @staticmethod
    def of(tiles: Sequence[GroupTile], by: Multiplier, has_warpgroups: bool) -> Table:
        facts = [
            (*t[:3], *t[5:], t.items(by), *t.blocks(by), has_warpgroups and t.suits_warpgroups(by))
            for t in tiles
        ]
        return Table(*np.array(facts, float).T)


@lru_cache(maxsize=256)
def ranked_tiles(work: Work, device: Device) -> list[GroupTile]:
    """The tiles that fit the device, the likely fastest first."""
    tiles, table = _tabulated(work.multiplier, device, work.by_depth)
    costs = (ON_WARPS, ON_WARPGROUPS) if work.multiplier.is_warps else (ON_ITEMS, ON_ITEMS)
    cycles = _estimate(table, work, device.compute_units, *costs)
    # A stage that no step fills only takes up room.
    is_useful = table.stages <= np.ceil(work.depth / table.depth) + 1
    return [tiles[at] for at in np.argsort(cycles, kind="stable") if is_useful[at]]


@cache
def _tabulated(
    multiplier: Multiplier, device: Device, by_depth: bool
) -> tuple[list[GroupTile], Table]:
    tiles = fitting_tiles(multiplier, device, by_depth)
    return tiles, Table.of(tiles, multiplier, by_depth and trials.has_warpgroups(device))


def _estimate(tile: Table, work: Work, units: int, usual: Costs, warpgroups: Costs) -> Array:
    """The longest of the busiest unit's work, the waits that it cannot hide, and memory's time."""
    cost = Costs._make(np.where(tile.is_warpgroups, np.vstack(warpgroups), np.vstack(usual)))
    groups = work.batch * np.ceil(work.rows / tile.rows) * np.ceil(work.columns / tile.columns)
    each, steps = np.ceil(groups / units), np.ceil(work.depth / tile.depth)
    step, wait = _step(tile, work, cost)
    result = cost.result + work.formula * cost.instruction + tile.slices * cost.spilled_sum
    finish = tile.rows * tile.columns * result

    start = cost.launch + np.minimum(tile.ahead, steps) * cost.stage
    alone = start + steps * wait + finish * _SCHEDULERS * _WARP / tile.items
    waves = np.ceil(each / _residents(tile, work.multiplier, steps))
    inputs = work.rows * work.depth / (1 + 3 * work.has_windows) + work.columns * work.depth
    moved = work.batch * (inputs + work.rows * work.columns) * work.multiplier.held.itemsize
    return _slowest(each * (steps * step + finish), waves * alone, moved * cost.traffic / units)


def _step(tile: Table, work: Work, cost: Costs) -> tuple[Array, Array]:
    """What one step takes of a compute unit, and how long it lasts if its group is alone there."""
    by, warps = work.multiplier, tile.items / _WARP
    turns, line_bytes = tile.depth / (tile.slices * by.block[2]), tile.depth * by.held.itemsize
    step_bytes = (tile.rows + tile.columns) * line_bytes
    right = np.where(tile.is_warpgroups, tile.high / 4, 1 if by.is_warps else 4)
    reads = turns * (tile.high + tile.wide * right)
    extra = work.loads_per_chunk * work.has_windows * cost.window_load
    extra += work.has_statistic * cost.statistic
    copies = (step_bytes * cost.copy + tile.rows * line_bytes * extra) / 16 / tile.items
    instructions = (
        turns * tile.high * tile.wide * cost.block + reads * cost.read + copies + cost.step
    )
    step = _slowest(
        instructions * warps / _SCHEDULERS,
        reads * warps * cost.local_read,
        step_bytes * cost.byte + (tile.rows + tile.depth) * cost.row,
    )
    latency = cost.latency / np.where(work.is_fetched * by.is_warps, 1, tile.ahead)
    # Warpgroups go on multiplying while they wait, unless they have only two slots.
    latency = np.where(
        tile.stages > 2,
        latency * 0.6**tile.is_warpgroups,
        latency + tile.is_warpgroups * step_bytes * cost.drain,
    )
    return step, _slowest(instructions * cost.stall, latency)


def _residents(tile: Table, by: Multiplier, steps: Array) -> Array:
    """The groups that a compute unit has registers and local memory for."""
    sums = tile.rows * tile.columns * tile.slices / tile.items
    registers = np.minimum(np.where(tile.is_warpgroups, 1, 1.5) * sums + 48, 255) * tile.items
    step_bytes = (tile.rows + tile.columns) * tile.depth * by.held.itemsize
    local_bytes = np.minimum(tile.stages, steps) * step_bytes + 2048
    return np.asarray(np.minimum(_REGISTERS // registers, _LOCAL_BYTES // local_bytes))


def _slowest(*times: Array | float) -> Array:
    """A little over the maximum, since things that could overlap do not quite."""
    return np.asarray(np.sqrt(sum(each**2 for each in times)))
