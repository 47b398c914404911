"""Decides which operations run as one chain, and cuts each chain into chunks."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias

from graphir.backends.cpu_simd.native.calls import Task
from graphir.backends.cpu_simd.planning.operation import RowOperation
from graphir.backends.cpu_simd.planning.scheduling.bands import chain_calls
from graphir.backends.cpu_simd.planning.scheduling.sharing import Sharing, best_sharing
from graphir.backends.cpu_simd.planning.scheduling.splitting import chunks_per_thread, even_ranges
from graphir.backends.cpu_simd.planning.scheduling.standalone import Standalone
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.nest import Nest
from graphir.kernel.views import Buffer, View
from graphir.sizes.multiples import ceil_div

Chain: TypeAlias = list[RowOperation]

_LONGEST_CHAIN = 10


def link_chains(
    work: Sequence[Nest | Standalone | RowOperation], ports: Collection[Buffer]
) -> list[Nest | Standalone | Chain]:
    """Groups operations of which each is the only reader of the one before, at the last's turn."""
    uses = Counter(view.buffer for each in work for view in views_of(each))
    open_chains: dict[Buffer, int] = {}
    linked: list[Nest | Standalone | Chain] = []
    for each in work:
        if not isinstance(each, RowOperation):
            linked.append(each)
            continue
        chain = [each]
        if (at := open_chains.get(each.source.buffer)) is not None:
            earlier = linked[at]
            assert isinstance(earlier, list)
            made, read = earlier[-1].output, each.source
            if (made.shape, made.offset, made.strides[1:]) == (
                read.shape,
                read.offset,
                read.strides[1:],
            ):
                earlier.append(each)
                chain, linked[at] = earlier, []
        made = each.output
        if uses[made.buffer] == 2 and made.buffer not in ports and made.is_dense:
            open_chains[made.buffer] = len(linked)
        linked.append(chain)
    return [each for each in linked if each]


def views_of(work: Nest | Standalone | RowOperation) -> Sequence[View]:
    if isinstance(work, RowOperation):
        return work.output, work.source, *work.other_inputs
    return (work.output, *work.operands) if isinstance(work, Nest) else work.views


def chain_tasks(chain: Chain, target: Target, threads: int) -> Iterator[Task]:
    """A task for each piece of a chain whose sizes are known."""
    for piece in cheapest_pieces(chain, target, threads):
        yield _task(chain[piece], best_sharing(chain[piece], target, threads), target)


def cheapest_pieces(chain: Chain, target: Target, threads: int) -> list[slice]:
    best: list[tuple[float, int]] = [(0, 0)]
    for stop in range(1, len(chain) + 1):
        starts = range(max(0, stop - _LONGEST_CHAIN), stop)
        best.append(
            min(
                (best[at][0] + best_sharing(chain[at:stop], target, threads).cycles, at)
                for at in starts
            )
        )
    cuts = [len(chain)]
    while cuts[-1]:
        cuts.append(best[cuts[-1]][1])
    return list(map(slice, cuts[:0:-1], cuts[-2::-1]))


def _task(chain: Chain, sharing: Sharing, target: Target) -> Task:
    last, multiple = chain[-1], chain[-1].row_multiple
    images, height = last.output.shape[:2]
    units = ceil_div(height, multiple)
    shares = sharing.row_shares
    if (len(chain) == 1 and sharing.band < height / shares) or images >= 4 * shares:
        shares *= chunks_per_thread(sharing.cycles * shares, shares)
    task = []
    for parts in even_ranges(range(last.parts), sharing.part_shares):
        for share in even_ranges(range(images * units), shares):
            chunk = []
            for number in range(share.start // units, ceil_div(share.stop, units)):
                mine = range(
                    max(share.start - number * units, 0), min(share.stop - number * units, units)
                )
                bands = [
                    range(band.start * multiple, min(band.stop * multiple, height))
                    for band in even_ranges(mine, ceil_div(len(mine) * multiple, sharing.band))
                ]
                if len(chain) > 1:
                    chunk += chain_calls(chain, number, bands, target.lanes)
                    continue
                for band in bands:
                    chunk += last.calls(last.source, last.output, number, band, parts)
            task.append(chunk)
    return task
