"""The tiled matrix product, which is also convolution: its left operand can be windows.

A work-group makes one tile of the result. Where tiles are too few to fill the device, they are
made small, and slices of the group share the depth. So a split sum needs no second launch, and
its order is fixed.
"""

import math
from collections.abc import Sequence

import attrs

from graphir.backends.cl.device import Device
from graphir.backends.cl.emitter import Code, Pointer, Term, vector_width
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.heavy import trials
from graphir.backends.cl.heavy.costs import Work, ranked_tiles
from graphir.backends.cl.heavy.matrices import CHUNK, CHUNK_BYTES, Matrix, Slots, Stage
from graphir.backends.cl.heavy.multipliers import ITEMS, Multiplier, multiplier_for
from graphir.backends.cl.heavy.pipeline import Pipeline
from graphir.backends.cl.heavy.results import Results
from graphir.backends.cl.heavy.row_sums import RowSums, Statistic
from graphir.backends.cl.heavy.sums import CodeItemSums, ItemSums, Sums, WarpgroupSums, WarpSums
from graphir.backends.cl.heavy.tiles import Tile
from graphir.backends.cl.launch import Launch
from graphir.kernel.views import View
from graphir.multiples import ceil_div
from graphir.sizes import is_open, typical
from graphir.tensor import DType

_LONGEST_UNROLLED_FORMULA = 12
_FEW_STEPS = 4


@attrs.frozen
class Product:
    """a @ b. The output is [*batch, *rows, columns], where b may have more columns and depth."""

    a: Matrix
    b: View
    to: Epilogue
    device: Device
    statistic: Statistic | None = None

    @property
    def key(self) -> str:
        a, windows = self.a, "".join(f" {slide}" for slide in self.a.slides)
        sizes = f"{math.prod(a.batch)}x{a.rows}x{self.to.output.shape[-1]}x{a.columns}"
        return f"product {self._dtype} on {self._multiplier.name} {sizes}{windows}"

    @property
    def work(self) -> Work:
        lanes = CHUNK_BYTES // self._multiplier.held.itemsize
        return Work(
            multiplier=self._multiplier,
            batch=typical(math.prod(self.a.batch)),
            rows=typical(self.a.rows),
            columns=typical(self.to.output.shape[-1]),
            depth=typical(self.a.columns),
            loads_per_chunk=lanes // vector_width(self.a.view, lanes),
            has_windows=bool(self.a.slides),
            by_depth=self._by_depth,
            formula=self.to.formula.cost,
            has_statistic=self.statistic is not None,
        )

    def candidates(self) -> Sequence[Tile]:
        return ranked_tiles(self.work, self.device)

    def launch(self, tile: Tile) -> Launch:
        by, depth = self._multiplier, self.a.columns
        code, steps = Code(tile.items(by), self.device.has_ptx), ceil_div(depth, tile.depth)
        columns = ceil_div(self.to.output.shape[-1], tile.columns)
        grid = [*self.a.batch, ceil_div(self.a.rows, tile.rows), columns]
        *batch, down, across = code.unravel(code.group, grid)
        top, left = down * tile.rows, across * tile.columns
        sums = self._sums(code, tile, steps)

        is_plain = by.is_warps or self.to.formula.cost <= _LONGEST_UNROLLED_FORMULA
        spill_bytes = 0 if is_plain and tile.slices == 1 else tile.spill_bytes(by)
        slots = tile.stages if is_open(steps) else min(tile.stages, steps)
        size = max(slots * tile.step_bytes(by), spill_bytes)
        # NVIDIA's driver would put it 16 bytes into a line, which slows copies by up to a half.
        alignment = 1024 if isinstance(sums, WarpgroupSums) else 128
        memory = code.local(CHUNK, size // CHUNK_BYTES, "tiles", alignment)
        lanes = CHUNK_BYTES // by.held.itemsize
        a = Stage(self.a, batch, Slots(memory, tile.rows, tile.depth // lanes), by.held)
        b = self._right_stage(tile, batch, sums, memory + slots * tile.rows * a.slots.across)
        row_sums = None
        if self.statistic:
            padding = steps * tile.depth - depth
            row_sums = RowSums(code, self.statistic, a.slots, self._held, padding)
        results = Results(code, self.to, tile, sums, row_sums, (batch, top, left))

        def corner(stage: Stage, step: Term) -> tuple[Term, Term]:
            if stage is b and not self._by_depth:
                return step * tile.depth, left
            return top if stage is a else left, step * tile.depth

        pipeline = Pipeline(code, [a, b], corner, steps, tile.stages, sums.lag)
        pipeline.fill()
        if is_plain:
            results.prefetch(is_short=typical(steps) <= _FEW_STEPS)
        for step in code.loop(0, steps):
            pipeline.wait()
            sums.publish()
            code.barrier()
            slot, landings = code.fixed(step % tile.stages), pipeline.fetch(step + 1)

            def meanwhile(step: Term = step, slot: Term = slot) -> None:
                pipeline.start_copies(step + pipeline.ahead)
                if row_sums:
                    row_sums.add(slot)

            sums.multiply(a.slots, b.slots, slot, meanwhile)
            for land in landings:
                land()
        sums.finish()
        if row_sums:
            row_sums.finish(top, across.equals(0))
        if spill_bytes:
            results.store_through(memory, size)
        else:
            results.store_from_registers()
        return code.launch("conv" if self.a.slides else "product", math.prod(grid))

    @property
    def _multiplier(self) -> Multiplier:
        return multiplier_for(self.b.dtype, self.device)

    @property
    def _dtype(self) -> DType:
        """A float32 operand may be rounded to the other's type as it is read."""
        return self.b.dtype if self.b.dtype.is_float else self.a.view.dtype

    @property
    def _held(self) -> DType:
        return self._multiplier.held if self.b.dtype.is_float else self.a.view.dtype

    @property
    def _by_depth(self) -> bool:
        return self._multiplier is not ITEMS and self.b.strides[-2] == 1

    def _sums(self, code: Code, tile: Tile, steps: int) -> Sums:
        by = self._multiplier
        kind: type[Sums]
        if not by.is_warps:
            kind = ItemSums if by is ITEMS else CodeItemSums
        elif self._by_depth and tile.suits_warpgroups(by) and trials.has_warpgroups(self.device):
            kind = WarpgroupSums
        else:
            kind = WarpSums
        sums = kind(code, by, tile, self._held, self._by_depth)
        # A step that is still under way keeps its slot, which leaves one fewer for the copies.
        if tile.stages == 2 or (not is_open(steps) and steps < tile.stages):
            sums.lag = 0
        return sums

    def _right_stage(self, tile: Tile, batch: Sequence[Term], sums: Sums, start: Pointer) -> Stage:
        by, rank = self._multiplier, len(self.b.shape)
        lanes = CHUNK_BYTES // by.held.itemsize
        if self._by_depth:
            transposed = Matrix(self.b.transpose((*range(rank - 2), rank - 1, rank - 2)))
            slots = Slots(start, tile.columns, tile.depth // lanes)
            return Stage(transposed, batch, slots, by.held, order=sums.order)
        slots = Slots(start, tile.depth, tile.columns // lanes, swizzled=by.is_warps)
        return Stage(Matrix(self.b), batch, slots, by.held, height=self.b.shape[-2])
