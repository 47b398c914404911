"""Runs a chain of operations band by band, so that what is between them stays in the cache."""

from collections.abc import Sequence

import attrs

from graphir.backends.cpu_simd.native.calls import Chunk
from graphir.backends.cpu_simd.planning.nests import nest_calls
from graphir.backends.cpu_simd.planning.operation import RowOperation
from graphir.kernel.nest import copy
from graphir.kernel.views import Buffer, View
from graphir.sizes.multiples import round_up


@attrs.define
class _SlidingRows:
    """The few rows of an inner image that a thread holds at a time."""

    image: View
    buffer: Buffer = attrs.Factory(lambda: Buffer(0, local=True))
    held: range = range(0)

    @property
    def view(self) -> View:
        """The whole image, of which only the held rows may be touched."""
        _, row, pixel, channel = self.image.strides
        strides, offset = (0, row, pixel, channel), -self.held.start * row
        return View(self.buffer, self.image.dtype, self.image.shape, strides, offset)

    def slide(self, wanted: range, multiple: int, lanes: int) -> tuple[range, Chunk]:
        """Makes room for the wanted rows. Returns those to compute, and calls that keep others."""
        before, kept = self.view, range(wanted.start, self.held.stop)
        stop = min(round_up(wanted.stop, multiple), self.image.shape[1])
        first = kept.start if kept else wanted.start // multiple * multiple
        missing = range(kept.stop if kept else first, stop)
        if kept and (not missing or first <= self.held.start):
            first = self.held.start
        self.held = range(first, max(stop, kept.stop))
        row_bytes = self.image.strides[1] * self.image.dtype.itemsize
        self.buffer.nbytes = max(self.buffer.nbytes, len(self.held) * row_bytes)
        if not kept or before.offset == self.view.offset:
            return missing, []
        # The two may overlap, which is safe as the copy runs upward and moves rows down.
        to, source = (v.slice(0, 0, 1).slice(1, kept.start, len(kept)) for v in (self.view, before))
        return missing, nest_calls(copy(to, source), lanes)


def chain_calls(
    chain: Sequence[RowOperation], number: int, bands: Sequence[range], lanes: int
) -> Chunk:
    """The calls for consecutive bands of the last operation's rows, in image `number`."""
    inner = [_SlidingRows(operation.output) for operation in chain[:-1]]
    calls: Chunk = []
    for band in bands:
        # Backward, to find the rows that each operation must add; then forward, to run them.
        work: list[tuple[int, range]] = [(len(inner), band)]
        for at in reversed(range(len(inner))):
            if not (wanted := range(*chain[at + 1].rows_read(work[-1][1]))):
                break
            missing, keeping = inner[at].slide(wanted, chain[at].row_multiple, lanes)
            calls += keeping
            if not missing:
                break
            work.append((at, missing))
        images = [chain[0].source, *(rows.view for rows in inner), chain[-1].output]
        for at, rows in reversed(work):
            calls += chain[at].calls(
                images[at], images[at + 1], number, rows, range(chain[at].parts)
            )
    return calls
