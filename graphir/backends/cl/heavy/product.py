"""The tiled matrix product, which is also convolution: its left operand can be windows.

A work-group makes one tile of the result. Where tiles are too few to fill the device, they are
made small, and slices of the group share the depth. So a split sum needs no second launch, and
its order is fixed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import attrs

from graphir.backends.cl.device import Device
from graphir.backends.cl.emitter import Code, Term, vector_width
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.heavy import trials
from graphir.backends.cl.heavy.costs import ALONE_FROM_BYTES, Work, ranked_tiles
from graphir.backends.cl.heavy.jobs import Band
from graphir.backends.cl.heavy.matrices import CHUNK, CHUNK_BYTES, Matrix, Slots, Stage, transposed
from graphir.backends.cl.heavy.multipliers import ITEMS, Multiplier, multiplier_for
from graphir.backends.cl.heavy.pipeline import Feed, Pipeline
from graphir.backends.cl.heavy.results import Corner, Results
from graphir.backends.cl.heavy.row_sums import Moments, RowSums, Statistic
from graphir.backends.cl.heavy.sums import CodeItemSums, ItemSums, Sums, WarpgroupSums, WarpSums
from graphir.backends.cl.heavy.tiles import GroupTile
from graphir.backends.cl.launch import Launch
from graphir.kernel.views import Buffer, View
from graphir.sizes import is_open, never_negative, smaller, typical
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType

_LONGEST_UNROLLED_FORMULA = 12
_FEW_STEPS = 4


@attrs.frozen
class MatrixProduct:
    """a @ b. The output is [*batch, *rows, columns], where b may have more columns and depth."""

    a: Matrix
    b: View
    to: Epilogue
    device: Device
    statistic: Statistic | None = None
    band: Band | None = None

    @property
    def key(self) -> str:
        a, windows = self.a, "".join(f" {slide}" for slide in self.a.slides)
        sizes = f"{math.prod(a.batch)}x{a.rows}x{self.to.output.shape[-1]}x{a.columns}"
        return f"product {self._dtype} on {self.multiplier.name} {sizes}{windows}{self.band or ''}"

    @property
    def work(self) -> Work:
        lanes = CHUNK_BYTES // self.multiplier.held.itemsize
        return Work(
            multiplier=self.multiplier,
            batch=math.prod(size for size in self.a.batch if not is_open(size)),
            rows=self.band.usual if self.band else typical(self.a.rows),
            columns=typical(self.to.output.shape[-1]),
            depth=typical(self.a.columns),
            loads_per_chunk=lanes // vector_width(self.a.view, lanes),
            has_windows=bool(self.a.slides),
            is_fetched=not self.a.can_be_copied_as(self.multiplier.held),
            by_depth=self.by_depth,
            formula=self.to.formula.cost,
            has_statistic=self.statistic is not None,
        )

    def candidates(self) -> Sequence[GroupTile]:
        return ranked_tiles(self.work, self.device)

    def launch(self, tile: GroupTile) -> Launch:
        """A model repeats its blocks, so each kernel is emitted once, on stand-ins for buffers."""
        stand_ins: dict[Buffer, Buffer] = {}

        def anonymous(view: View) -> View:
            buffer = stand_ins.setdefault(view.buffer, _stand_in(len(stand_ins)))
            return attrs.evolve(view, buffer=buffer)

        launch = _emitted(self.map(anonymous), tile)
        own = {stand_in: buffer for buffer, stand_in in stand_ins.items()}
        return launch.map(lambda view: attrs.evolve(view, buffer=own.get(view.buffer, view.buffer)))

    def map(self, change: Callable[[View], View]) -> MatrixProduct:
        statistic = self.statistic
        if isinstance(statistic, Moments) and statistic.output:
            statistic = attrs.evolve(statistic, output=change(statistic.output))
        a, b, to = self.a.map(change), change(self.b), self.to.map(change)
        return attrs.evolve(self, a=a, b=b, to=to, statistic=statistic)

    @property
    def multiplier(self) -> Multiplier:
        return multiplier_for(self.b.dtype, self.device)

    @property
    def _dtype(self) -> DType:
        """A float32 operand may be rounded to the other's type as it is read."""
        return self.b.dtype if self.b.dtype.is_float else self.a.view.dtype

    @property
    def held(self) -> DType:
        """The type of a's tiles."""
        return self.multiplier.held if self.b.dtype.is_float else self.a.view.dtype

    @property
    def by_depth(self) -> bool:
        """Whether b is read transposed, so that the depth runs along the rows of both tiles."""
        return self.multiplier is not ITEMS and self.b.strides[-2] == 1


@cache
def _stand_in(number: int) -> Buffer:
    return Buffer(0)


@lru_cache(maxsize=64)
def _emitted(product: MatrixProduct, tile: GroupTile) -> Launch:
    return _Kernel(product, tile).launch(product.band.holds(product.a.rows) if product.band else 1)


class _Kernel:
    """A product with one tile, as it is emitted."""

    def __init__(self, product: MatrixProduct, tile: GroupTile) -> None:
        self._product, self._tile, self._by = product, tile, product.multiplier
        self._code = code = Code(tile.items(self._by), product.device.has_ptx)
        self._steps = ceil_div(product.a.columns, tile.depth)
        down, across = map(ceil_div, (product.a.rows, product.to.output.shape[-1]), tile[:2])
        self._grid = [*product.a.batch, down, across]
        self._sums = self._new_sums()

        self._is_unrolled = (
            self._by.is_warps or product.to.formula.cost <= _LONGEST_UNROLLED_FORMULA
        )
        self._spills = tile.slices > 1 or not self._is_unrolled
        slots = tile.stages if is_open(self._steps) else min(tile.stages, self._steps)
        self._size = max(
            slots * tile.step_bytes(self._by), self._spills * tile.spill_bytes(self._by)
        )
        # NVIDIA's driver would put it 16 bytes into a line, which slows copies by up to a half.
        alignment = 1024 if isinstance(self._sums, WarpgroupSums) else 128
        self._memory = code.local(CHUNK, self._size // CHUNK_BYTES, "tiles", alignment)
        lanes = CHUNK_BYTES // self._by.held.itemsize
        self._a = Slots(self._memory, tile.rows, tile.depth // lanes)
        after = self._memory + slots * tile.rows * self._a.across
        self._b = Slots(after, tile.columns, tile.depth // lanes)
        if not product.by_depth:
            self._b = Slots(after, tile.depth, tile.columns // lanes, swizzled=self._by.is_warps)

    def launch(self, is_used: int) -> Launch:
        code, count, units = self._code, math.prod(self._grid), self._product.device.compute_units
        name = "conv" if self._product.a.slides else "product"
        self._pipeline(code.group).fill()
        if self._spills or self._size < ALONE_FROM_BYTES or typical(count) <= units:
            self._store(self._multiply(code.group))
            return code.launch(name, count * is_used)
        # No other group fits beside it. So it stays, and fetches for one tile as it stores another.
        for number in code.loop(code.group, count, units):
            self._sums.clear()
            results = self._multiply(number)
            code.barrier()
            with code.when(number + units < count):
                self._pipeline(number + units).fill()
            self._store(results)
        return code.launch(name, smaller(count, units) * is_used)

    def _multiply(self, number: Term) -> Results:
        code, product, tile, sums = self._code, self._product, self._tile, self._sums
        pipeline, corner, row_sums = self._pipeline(number), self._corner(number), None
        if product.statistic:
            padding = self._steps * tile.depth - product.a.columns
            row_sums = RowSums(code, product.statistic, self._a, product.held, padding)
        results = Results(code, product.to, tile, sums, row_sums, corner)
        if self._is_unrolled:
            is_alone = self._size >= ALONE_FROM_BYTES
            results.prefetch(is_alone, is_short=typical(self._steps) <= _FEW_STEPS)
        for step in code.loop(0, self._steps):
            pipeline.wait()
            sums.publish()
            code.barrier()
            slot, landings = code.fixed(step % tile.stages), pipeline.fetch(step + 1)
            for _ in sums.multiply(self._a, self._b, slot):
                pipeline.start_copies(step + pipeline.ahead)
                if row_sums:
                    row_sums.add(slot)
            for land in landings:
                land()
        sums.finish()
        if row_sums:
            row_sums.finish(corner.top, corner.left.equals(0))
        return results

    def _store(self, results: Results) -> None:
        if self._spills:
            results.store_through(self._memory, self._size)
        else:
            results.store_from_registers()

    def _corner(self, number: Term) -> Corner:
        *batch, down, across = self._code.unravel(number, self._grid)
        return Corner(batch, down * self._tile.rows, across * self._tile.columns)

    def _pipeline(self, number: Term) -> Pipeline:
        product, held, depth = self._product, self._by.held, self._tile.depth
        (batch, top, left), b = self._corner(number), product.b
        feeds = [Feed(Stage(product.a, batch, self._a, held), lambda step: (top, step * depth))]
        if product.by_depth:
            stage = Stage(Matrix(transposed(b)), batch, self._b, held, order=self._sums.order)
            feeds.append(Feed(stage, lambda step: (left, step * depth)))
        else:
            stage = Stage(Matrix(b), batch, self._b, held, height=b.shape[-2])
            feeds.append(Feed(stage, lambda step: (step * depth, left)))
        return Pipeline(self._code, feeds, self._steps, self._tile.stages, self._sums.lag)

    def _new_sums(self) -> Sums:
        product, by, tile = self._product, self._by, self._tile
        kind: type[Sums] = WarpSums
        if not by.is_warps:
            kind = ItemSums if by is ITEMS else CodeItemSums
        elif (
            product.by_depth and tile.suits_warpgroups(by) and trials.has_warpgroups(product.device)
        ):
            kind = WarpgroupSums
        sums = kind(self._code, by, tile, product.held, product.by_depth)
        # A step that is still under way keeps its slot, which leaves one fewer for the copies.
        if tile.stages == 2 or never_negative(tile.stages - 1 - self._steps):
            sums.lag = 0
        return sums
