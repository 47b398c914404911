"""Plans a depthwise convolution or a pool as calls of ChannelwiseKernel."""

from graphir.backends.cpu_simd.kernels.channelwise import (
    ChannelwiseArguments,
    ChannelwiseKernel,
    Combination,
)
from graphir.backends.cpu_simd.kernels.sliding import Axis, PixelTile, Row, cut_open_row, cut_row
from graphir.backends.cpu_simd.native.calls import Call, Chunk, Place, counter
from graphir.backends.cpu_simd.planning.operation import Destination, RowOperation, Window
from graphir.backends.cpu_simd.planning.scheduling.splitting import Span, Stretch, length
from graphir.backends.cpu_simd.planning.windows.tiling import row_widths
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.views import View
from graphir.sizes import typical
from graphir.sizes.multiples import ceil_div

# Enough separate sums to hide the latency of a multiply-add.
_SUMS = 8

_NEAREST_CACHE_BYTES = 32 * 1024


def _channel_block(source: View, window: Window, lanes: int) -> int:
    """The most channels whose rows stay in the nearest cache while windows still read them."""
    _, _, width, channels = source.shape
    fitting = _NEAREST_CACHE_BYTES // (
        4 * lanes * max(typical(width), 1) * (window.vertical.size + 1)
    )
    vectors = channels // lanes
    if window.vertical.size <= window.vertical.stride or not 0 < fitting < vectors:
        return channels
    return lanes * max(count for count in range(1, fitting + 1) if vectors % count == 0)


class Channelwise(RowOperation):
    """`weights` is dense [rows, columns, channels]."""

    def __init__(
        self,
        source: View,
        window: Window,
        destination: Destination,
        combination: Combination,
        target: Target,
        weights: View | None = None,
        bias: View | None = None,
    ) -> None:
        super().__init__(source, window, destination)
        channels, row = self.output.shape[3], self.row(Span(counter("top"), counter("bottom")))
        self._constants = [Place.of(view) if view else 0 for view in (weights, bias)]
        self.other_inputs += filter(None, (weights, bias))
        together = max(1, target.lanes // channels) if self.source.strides[2] == channels else 1
        sums = _SUMS if together == 1 else _SUMS // 2
        self._widest = together * sums
        self._static = None if row.is_open else self._cut(row)
        self._kernel = ChannelwiseKernel(
            combination=combination,
            channels=channels,
            block=channels if self.is_signal else _channel_block(self.source, window, target.lanes),
            vertical=Axis() if self.is_signal else window.vertical,
            horizontal=row.axis,
            tiles=(self._static or self._cut(row))[0],
            x_pitch=self.source.strides[2],
            output=self.destination.output(),
            has_bias=bias is not None,
            clipped=self.overhangs and not self.is_signal,
            pixels_per_vector=together,
        )
        vectors = self.typical_pixels * ceil_div(channels, target.lanes) / together
        self.cycles = vectors * (0.6 * window.taps + 2)
        self.weight_bytes = weights.nbytes if weights else 0

    def calls(self, source: View, output: View, number: int, rows: Stretch, parts: range) -> Chunk:
        return [self._call(source, output, number, rows)]

    def _call(self, source: View, output: View, number: int, rows: Stretch) -> Call:
        x_image, x_row, x_pitch, _ = source.strides
        (w, bias), row = self._constants, self.row(rows)
        arguments = ChannelwiseArguments[int | Place](
            x=Place.of(source, number * x_image - row.left * x_pitch),
            w=w,
            bias=bias,
            rows=1 if self.is_signal else length(rows),
            top=0 if self.is_signal else rows.start * self.window.vertical.stride - self.window.top,
            height=source.shape[1],
            x_row=x_row,
            left=-row.left,
            width=row.width,
        )
        _, repeats = self._static or self._cut(row)
        written = self.destination.arguments(output, number, rows.start)
        return Call(self._kernel, (*arguments, *repeats, *written))

    def _cut(self, row: Row) -> tuple[tuple[PixelTile, ...], tuple[int, ...]]:
        if row.is_open:
            return cut_open_row(row, self._widest)
        return cut_row(row_widths(row.pixels, self._widest), row.axis, row.left, row.width)
