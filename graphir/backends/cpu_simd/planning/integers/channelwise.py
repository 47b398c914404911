"""Plans a depthwise convolution or a pool of codes as calls of IntegerChannelwiseKernel."""

import attrs
import numpy as np

from graphir.backends.cpu_simd.kernels.channelwise import Combination
from graphir.backends.cpu_simd.kernels.integer_channelwise import IntegerChannelwiseKernel
from graphir.backends.cpu_simd.kernels.sliding import Row
from graphir.backends.cpu_simd.kernels.staging import Recoding
from graphir.backends.cpu_simd.native.calls import Call, Place
from graphir.backends.cpu_simd.native.dots import SINGLE_WORDS, byte_dot, word_dot
from graphir.backends.cpu_simd.planning.operation import Destination, Window
from graphir.backends.cpu_simd.planning.scheduling.splitting import Stretch
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.planning.windows.channelwise import Channelwise
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.views import View
from graphir.sizes import is_open
from graphir.sizes.multiples import ceil_div, round_up
from graphir.tensor import Array


class IntegerChannelwise(Channelwise):
    """`weights` are steps, [rows, columns, channels]. Padding holds the code `filler`."""

    def __init__(
        self,
        source: View,
        filler: int,
        window: Window,
        destination: Destination,
        combination: Combination,
        target: Target,
        store: WeightStore,
        weights: Array | None = None,
        bias: Array | int = 0,
    ) -> None:
        super().__init__(source, window, destination, combination, target)
        shape, codes = self._kernel, source.dtype
        parts = [] if weights is None else _byte_parts(weights)
        dot = byte_dot(target, codes) if codes.itemsize == 1 and len(parts) <= 2 else None
        if dot is None:
            dot, parts = word_dot(target), [] if weights is None else [weights]
        dot = SINGLE_WORDS if combination == "max" else dot
        recoding = Recoding.between(codes, dot.x)
        self._kernel = IntegerChannelwiseKernel(
            **attrs.asdict(shape, recurse=False),
            dot=dot,
            recoding=recoding,
            filler=filler,
            parts=max(1, len(parts)),
        )
        # The channel of each lane, in whole vectors.
        lanes = np.arange(round_up(shape.channels, target.lanes)) % shape.channels
        totals = window.taps if weights is None else weights.sum((0, 1), dtype=np.int64)
        starts = np.broadcast_to(bias - (filler - recoding.shift) * totals, shape.channels)
        self._constants = [0, Place.of(store.constant(starts[lanes].astype(np.int32)))]
        if parts:
            rows = np.stack(parts, axis=2)[..., lanes].astype(f"int{8 * dot.x.itemsize}")
            rows = np.pad(rows, [(0, -len(rows) % dot.depth), (0, 0), (0, 0), (0, 0)])
            packed = np.moveaxis(rows.reshape(-1, dot.depth, *rows.shape[1:]), 1, -1)
            self._constants[0], self.weight_bytes = Place.of(store.constant(packed)), packed.nbytes
        row = (source.shape[2] - 1) * shape.x_pitch + shape.channels if shape.clipped else 1
        outside = store.constant(np.full(row, filler, codes))
        self._outside = Place.of(outside, -window.left * shape.x_pitch)
        stacks = ceil_div(window.vertical.size, dot.depth)
        dots = window.horizontal.size * max(1, len(parts)) / 2
        vectors = self.typical_pixels * len(lanes) / target.lanes
        self.cycles = (
            vectors / shape.pixels_per_vector * (stacks * (dots + window.horizontal.stride) + 2)
        )

    @property
    def overhangs(self) -> bool:
        """A source whose sizes are open has been padded."""
        return not self._is_padded and super().overhangs

    def row(self, rows: Stretch) -> Row:
        row = super().row(rows)
        return row._replace(has_edges=False) if self._is_padded else row

    @property
    def _is_padded(self) -> bool:
        sizes = *self.source.shape[1:3], *self.output.shape[1:3]
        return is_open(*sizes, self.window.top, self.window.left)

    def _call(self, source: View, output: View, number: int, rows: Stretch) -> Call:
        kernel, arguments = super()._call(source, output, number, rows)
        return Call(kernel, (*arguments, self._outside))


def _byte_parts(weights: Array) -> list[Array]:
    """Arrays that each fit in int8 and add up to the weights; it gives up after the third."""
    parts = [np.clip(weights, -128, 127)]
    while len(parts) < 3 and (rest := weights - sum(parts)).any():
        parts.append(np.clip(rest, -128, 127))
    return parts
