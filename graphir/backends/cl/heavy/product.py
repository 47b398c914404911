"""The tiled matrix product, which is also convolution: its left operand can be windows.

A work-group makes one tile of the result. Where tiles are too few to fill the device, they are
made small, and slices of the group share the depth. So a split sum needs no second launch, and
its order is fixed.
"""

import math
from collections.abc import Sequence
from importlib import resources

import attrs

from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.heavy.costs import Work, ranked_tiles
from graphir.backends.cl.heavy.matrices import Matrix, Stage
from graphir.backends.cl.heavy.multipliers import ITEMS, WARPS, Multiplier
from graphir.backends.cl.heavy.text import all_of, constants, fill, vector_width
from graphir.backends.cl.heavy.tiles import Tile, has_ptx
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.syntax import unravel
from graphir.multiples import ceil_div
from graphir.tensor import DType

_PTX = resources.files("graphir.backends.cl.heavy").joinpath("ptx.cl").read_text()
_LONGEST_UNROLLED_FORMULA = 12

_KERNEL = """
$constants
// NVIDIA's driver would put it 16 bytes into a line, which slows copies by up to a half.
local float4 memory[CHUNKS] __attribute__((aligned(128)));
local float4* a_tiles = memory;
local float4* b_tiles = memory + STAGES * $a_chunks;
const int item = get_local_id(0) % ITEMS, group = get_group_id(0);
const int batch = $batch, top = $top * ROWS, left_edge = $left * COLUMNS;
$declarations

// Copies run STAGES - 1 tiles ahead of the products. Steps below 0 only fetch.
#pragma unroll 1
for (int next = 0; next < STAGES - 1; next++) { $start_copies }
#pragma unroll 1
for (int step = FIRST_STEP; step < STEPS; step++) {
    const int next = step + STAGES - 1;
    $await_copies
    barrier(CLK_LOCAL_MEM_FENCE);
    if (next < STEPS) { $fetch }
    if (step >= 0) {
        #pragma unroll
        for (int k = 0; k < DEPTH_BLOCKS; k += SLICES) {
            $read
            if (k == 0) { $start_copies }
            $multiply
        }
    }
    if (next < STEPS) { $land }
}

// The sums pass through local memory, as many bands of rows at a time as fit there. That adds
// up the slices, and deals the results out again in vectors that are neighbours in memory.
local float* spilled = (local float*)memory;
enum { PASS_ROWS = BANDS * BAND_ROWS, VECTORS = COLUMNS / WIDTH };
#pragma unroll
for (int pass = 0; pass < HIGH / BANDS; pass++) {
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll
    for (int at = 0; at < BANDS * WIDE; at++) {
        const int i = pass * BANDS + at / WIDE, j = at % WIDE;
        local float* band = spilled + slice * PASS_ROWS * PITCH + at / WIDE * BAND_ROWS * PITCH;
        local float* corner = band + j * COLUMNS / WIDE;
        $spill
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll $unroll
    for (int turn = 0; turn < (PASS_ROWS * VECTORS + ITEMS - 1) / ITEMS; turn++) {
        const int r = item / VECTORS + turn * ITEMS / VECTORS;
        const int c = (item % VECTORS + turn * ITEMS % VECTORS) * WIDTH;
        const int row = top + pass * PASS_ROWS + r, column = left_edge + c;
        if ((r < PASS_ROWS) & $is_inside) {
            $vector total = *(local $vector*)(spilled + r * PITCH + c);
            for (int other = 1; other < SLICES; other++)
                total += *(local $vector*)(spilled + (other * PASS_ROWS + r) * PITCH + c);
            $store
        }
    }
}"""


@attrs.frozen
class Product:
    """a @ b. The output is [*batch, *rows, columns], where b may have more columns."""

    a: Matrix
    b: Matrix
    to: Epilogue
    device: Device

    @property
    def key(self) -> str:
        work, windows = self._work, "".join(f" {slide}" for slide in self.a.slides)
        sizes = f"{work.batch}x{work.rows}x{work.columns}x{work.depth}"
        return f"product {self.a.view.dtype} on {work.multiplier.name} {sizes}{windows}"

    def candidates(self) -> Sequence[Tile]:
        return ranked_tiles(self._work, self.device)

    def launch(self, tile: Tile) -> Launch:
        work = self._work
        tiles = work.batch, ceil_div(work.rows, tile.rows), ceil_div(work.columns, tile.columns)
        items = tile.items(work.multiplier)
        return Launch(
            name="conv" if self.a.slides else "product",
            body=self._body(tile, unravel("group", tiles)),
            reads={"a": self.a.view, "b": self.b.view, **self.to.reads},
            writes=self.to.writes,
            global_size=(math.prod(tiles) * items,),
            local_size=(items,),
            helpers=(_PTX,) if has_ptx(self.device) else (),
        )

    @property
    def _multiplier(self) -> Multiplier:
        halves = self.a.view.dtype is self.b.view.dtype is DType.FLOAT16
        return WARPS if halves and has_ptx(self.device) else ITEMS

    @property
    def _work(self) -> Work:
        lanes = 16 // self._multiplier.held.itemsize
        return Work(
            multiplier=self._multiplier,
            batch=math.prod(self.a.batch),
            rows=self.a.rows,
            columns=self.to.output.shape[-1],
            depth=self.a.columns,
            loads_per_chunk=lanes // vector_width(self.a.view, lanes),
            has_windows=bool(self.a.slides),
        )

    def _stages(self, tile: Tile) -> tuple[Stage, Stage]:
        multiplier = self._multiplier
        a = Stage(
            name="a",
            matrix=self.a,
            rows=tile.rows,
            columns=tile.depth,
            corner=("top", "next * DEPTH"),
            items=tile.items(multiplier),
            held=multiplier.held,
            swizzled=True,
            can_copy_async=has_ptx(self.device),
        )
        b = attrs.evolve(
            a,
            name="b",
            matrix=self.b,
            rows=tile.depth,
            columns=tile.columns,
            corner=("next * DEPTH", "left_edge"),
            swizzled=multiplier is WARPS,
        )
        return a, b

    def _body(self, tile: Tile, place: Sequence[str]) -> str:
        multiplier, work, (a, b) = self._multiplier, self._work, self._stages(tile)
        block_rows, _, block_depth = multiplier.block
        high, wide = tile.blocks(multiplier)
        width = math.gcd(work.columns, 16 // self.to.output.dtype.itemsize, 8)
        edges = ("row", work.rows, tile.rows), ("column", work.columns, tile.columns)
        copies = [stage.start_copy() for stage in (a, b) if stage.is_async]
        fetched = [stage for stage in (a, b) if not stage.is_async]
        return fill(
            _KERNEL,
            constants=constants(
                ITEMS=a.items,
                ROWS=tile.rows,
                COLUMNS=tile.columns,
                DEPTH=tile.depth,
                DOWN=tile.down,
                ACROSS=tile.across,
                SLICES=tile.slices,
                STAGES=tile.stages,
                HIGH=high,
                WIDE=wide,
                FIRST_STEP=1 - tile.stages if fetched else 0,
                STEPS=ceil_div(work.depth, tile.depth),
                DEPTH_BLOCKS=tile.depth // block_depth,
                CHUNKS=tile.local_bytes(multiplier) // 16,
                BANDS=tile.bands(multiplier),
                BAND_ROWS=tile.down * block_rows,
                PITCH=tile.pitch,
                WIDTH=width,
            ),
            a_chunks=a.chunks,
            **dict(zip(("batch", "top", "left"), place, strict=True)),
            declarations=[multiplier.declare, *(stage.declare() for stage in fetched)],
            start_copies=[*copies, "END_COPY_GROUP();"] if copies else "",
            await_copies="AWAIT_COPY_GROUPS_BUT(STAGES - 2);" if copies else "",
            fetch=[stage.fetch() for stage in fetched],
            land=[stage.land() for stage in fetched],
            read=fill(
                multiplier.read,
                a=a.chunk("step", *multiplier.a_chunk),
                b=b.chunk("step", *multiplier.b_chunk),
            ),
            multiply=multiplier.multiply,
            spill=multiplier.spill,
            unroll=4 if self.to.formula.cost <= _LONGEST_UNROLLED_FORMULA else 1,
            is_inside=all_of([f"{name} < {size}" for name, size, step in edges if size % step]),
            vector=f"float{width}" if width > 1 else "float",
            store=self._store(width),
        )

    def _store(self, width: int) -> str:
        to, batch = self.to, self.a.batch
        # With the rows on one axis, finding an element takes no division.
        flat = (*batch, self.a.rows, to.output.shape[-1])
        if all(view.reshape(flat) for view in (to.output, *to.operands)):
            to = to.map(lambda view: view.reshape(flat) or view)
        rows = unravel("row", to.output.shape[len(batch) : -1])
        totals = [f"total.s{lane}" for lane in range(width)] if width > 1 else ["total"]
        return to.store(totals, [*unravel("batch", batch), *rows, "column"])
