"""Plans a chain whose sizes are open: as loops over images and bands, whose bounds each call sets.

The cost model sees stand-ins of a few sizes. Where it would cut or share them differently, the
table holds each way, and a call takes the one for its size. All give the same bits.
"""

import copy
import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import attrs

from graphir.backends.cpu_simd.native.calls import Chunk, Let, Loop, Task, counter, when
from graphir.backends.cpu_simd.planning.nests import nest_calls
from graphir.backends.cpu_simd.planning.operation import RowOperation
from graphir.backends.cpu_simd.planning.scheduling.chains import Chain, cheapest_pieces
from graphir.backends.cpu_simd.planning.scheduling.sharing import best_sharing
from graphir.backends.cpu_simd.planning.scheduling.splitting import (
    Span,
    even_ranges,
    length,
    share_of,
)
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.nest import copy as copying
from graphir.kernel.views import Buffer, View
from graphir.sizes import is_open, is_positive, larger, smaller, typical
from graphir.sizes.multiples import ceil_div, round_up

_HEIGHTS = (1, 8, 64, 512, 4096)
_TALLEST = 1 << 14
# A few rows take as long as this many, since they wait for their weights.
_FEWEST_BUSY_PIXELS = 4
# A script works out each band's calls, which the cost model does not count.
_TALLER_BANDS = 2


class _Piece(NamedTuple):
    """Some operations of a chain, and how many threads share their rows and their channels."""

    start: int
    stop: int
    row_shares: int
    part_shares: int


def open_chain_tasks(chain: Chain, target: Target, threads: int) -> list[Task]:
    images, height, width, _ = chain[-1].output.shape
    if is_open(height):
        points = [(1, rows) for rows in _HEIGHTS]
    else:
        counts = (1, 4 * threads) if is_open(images) else (images,)
        points = [(count, height) for count in counts]
    ways = [_way(_stand_ins(chain, *point), target, threads) for point in points]
    sizes = [count * rows * max(typical(width), 1) for count, rows in points]
    # A way serves from halfway, by ratio, between its own size and the one before.
    firsts = [at for at in range(len(ways)) if not at or ways[at] != ways[at - 1]]
    pixels = images * height * width
    reached = [is_positive(pixels - math.isqrt(sizes[at - 1] * sizes[at])) for at in firsts[1:]]
    taken = [this - following for this, following in zip([1, *reached], [*reached, 0], strict=True)]
    alternatives = [
        [
            [when(is_taken, chunk) for chunk in _task(chain[each.start : each.stop], each, target)]
            for each in ways[at]
        ]
        for at, is_taken in zip(firsts, taken, strict=True)
    ]
    return [_merged(*tasks) for tasks in zip_longest(*alternatives, fillvalue=())]


def _merged(*tasks: Sequence[Chunk]) -> Task:
    return [
        [each for chunk in chunks for each in chunk] for chunks in zip_longest(*tasks, fillvalue=())
    ]


def _way(chain: Chain, target: Target, threads: int) -> list[_Piece]:
    pieces = []
    for part in cheapest_pieces(chain, target, threads):
        sharing = best_sharing(chain[part], target, threads)
        pieces.append(_Piece(part.start, part.stop, sharing.row_shares, sharing.part_shares))
    return pieces


def _stand_ins(chain: Chain, images: int, height: int) -> Chain:
    """The chain at typical widths, for so many images and rows of its result."""

    def sized(view: View, rows: int) -> View:
        _, _, width, channels = (max(typical(size), 1) for size in view.shape)
        return view.with_layout((images, rows, width, channels), [*map(typical, view.strides)])

    stand_ins: Chain = []
    for operation in reversed(chain):
        window, twin = operation.window, copy.copy(operation)
        twin.window = attrs.evolve(window, top=typical(window.top), left=typical(window.left))
        twin.output, usual = sized(operation.output, height), operation.typical_pixels
        twin.cycles *= max(height * twin.output.shape[2], _FEWEST_BUSY_PIXELS) / usual
        needed = window.vertical.source(height - 1, window.vertical.size - 1) + 1
        height = needed if is_open(operation.source.shape[1]) else operation.source.shape[1]
        twin.source = sized(operation.source, height)
        stand_ins.insert(0, twin)
    return stand_ins


def _band(chain: Chain, target: Target) -> int:
    """The most rows that go through the chain at a time. Wider images take fewer."""
    (_, height, width, _), multiple = chain[-1].output.shape, chain[-1].row_multiple
    tall = _stand_ins(chain, 1, _TALLEST if is_open(height) else height)
    rows = best_sharing(tall, target, 1).band * _TALLER_BANDS
    if is_open(width):
        rows = rows * tall[-1].output.shape[2] // width
    return larger(rows // multiple, 1) * multiple


def _task(chain: Chain, piece: _Piece, target: Target) -> list[Chunk]:
    last, multiple = chain[-1], chain[-1].row_multiple
    images, height = last.output.shape[:2]
    units, band = ceil_div(height, multiple), _band(chain, target)
    number, low, high, bands, at = map(counter, ("image", "low", "high", "bands", "band"))
    rows = Span(counter("top"), counter("bottom"))
    piece_of_mine = share_of(Span(low, high), at, bands)
    task: list[Chunk] = []
    for parts in even_ranges(range(last.parts), piece.part_shares):
        for share in range(piece.row_shares):
            mine = share_of(Span(0, images * units), share, piece.row_shares)
            starting, each_band = _band_calls(chain, number, rows, band, parts, target.lanes)
            each_image: Chunk = [
                Let(low, larger(mine.start - number * units, 0)),
                Let(high, smaller(mine.stop - number * units, units)),
                Let(bands, ceil_div((high - low) * multiple, band)),
                *starting,
                Loop(
                    at,
                    0,
                    bands,
                    [
                        Let(rows.start, piece_of_mine.start * multiple),
                        Let(rows.stop, smaller(piece_of_mine.stop * multiple, height)),
                        *each_band,
                    ],
                ),
            ]
            first, stop = (
                (0, 1) if images == 1 else (mine.start // units, ceil_div(mine.stop, units))
            )
            task.append([Loop(number, first, stop, each_image)])
    return task


def _band_calls(
    chain: Sequence[RowOperation], number: int, rows: Span, most: int, parts: range, lanes: int
) -> tuple[Chunk, Chunk]:
    """What starts an image, and what computes some rows, of which there are no more than `most`.

    A thread holds a few rows of each inner image. For each band it keeps those that are still
    wanted, moves them to the front, and computes the others behind them.
    """
    starting: Chunk = []
    sliding: Chunk = []
    images, work = [chain[-1].output], [rows]
    for at in reversed(range(len(chain) - 1)):
        image, multiple, reader = chain[at].output, chain[at].row_multiple, chain[at + 1]
        names = "held from", "held to", "wanted", "first", "fresh", "stop"
        held_from, held_to, wanted, first, fresh, stop = (counter(f"{n} {at}") for n in names)
        _, row, pixel, channel = image.strides
        most = (most - 1) * reader.window.vertical.stride + reader.window.vertical.reach
        most += 2 * (multiple - 1)
        buffer = Buffer(smaller(most, image.shape[1]) * row * image.dtype.itemsize, local=True)
        read = reader.rows_read(work[0])
        kept = View(buffer, image.dtype, ((held_to - first) * row,), (1,))
        moving = nest_calls(
            copying(kept, attrs.evolve(kept, offset=(first - held_from) * row)), lanes
        )
        starting += Let(held_from, 0), Let(held_to, 0)
        sliding += [
            Let(wanted, read.start),
            Let(fresh, larger(held_to, wanted // multiple * multiple)),
            Let(first, smaller(wanted, fresh)),
            Let(stop, larger(smaller(round_up(read.stop, multiple), image.shape[1]), fresh)),
            *(when(smaller(held_to - first, first - held_from), moving) * _overlaps(chain, at)),
            Let(held_from, first),
            Let(held_to, stop),
        ]
        work.insert(0, Span(fresh, stop))
        images.insert(
            0, View(buffer, image.dtype, image.shape, (0, row, pixel, channel), -first * row)
        )
    images.insert(0, chain[0].source)
    for at, (operation, its_rows) in enumerate(zip(chain, work, strict=True)):
        mine = parts if len(chain) == 1 else range(operation.parts)
        calls = operation.calls(images[at], images[at + 1], number, its_rows, mine)
        sliding += when(length(its_rows), calls)
    return starting, sliding


def _overlaps(chain: Sequence[RowOperation], at: int) -> bool:
    """Whether two bands can want the same row of operation `at`."""
    axis = chain[at + 1].window.vertical
    return axis.reach > axis.stride or chain[at].row_multiple > 1
