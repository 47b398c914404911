"""Plans a depthwise convolution or a pool as calls of ChannelwiseKernel."""

from graphir.backends.cpu_simd.kernels.channelwise import (
    ChannelwiseArguments,
    ChannelwiseKernel,
    Combination,
)
from graphir.backends.cpu_simd.kernels.sliding import cut_row
from graphir.backends.cpu_simd.native.calls import Call, Place
from graphir.backends.cpu_simd.planning.operation import Destination, RowOperation, Window
from graphir.backends.cpu_simd.planning.tiling import row_widths
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.views import View
from graphir.multiples import ceil_div

# Enough separate sums to hide the latency of a multiply-add.
_SUMS = 8

_NEAREST_CACHE_BYTES = 32 * 1024


def _channel_block(source: View, window: Window, lanes: int) -> int:
    """The most channels whose rows stay in the nearest cache while windows still read them."""
    _, _, width, channels = source.shape
    fitting = _NEAREST_CACHE_BYTES // (4 * lanes * width * (window.vertical.size + 1))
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
        _, height, width, channels = self.output.shape
        self._constants = [Place.of(view) if view else 0 for view in (weights, bias)]
        self.other_inputs += filter(None, (weights, bias))
        together = max(1, target.lanes // channels) if self.source.strides[2] == channels else 1
        sums = _SUMS if together == 1 else _SUMS // 2
        widths = row_widths(width, together * sums)
        tiles, self._repeats = cut_row(widths, window.horizontal, window.left, source.shape[2])
        self._kernel = ChannelwiseKernel(
            combination=combination,
            channels=channels,
            block=_channel_block(self.source, window, target.lanes),
            vertical=window.vertical,
            horizontal=window.horizontal,
            tiles=tiles,
            x_pitch=self.source.strides[2],
            output=self.destination.output(),
            has_bias=bias is not None,
            clipped=self.overhangs,
            pixels_per_vector=together,
        )
        vectors = height * width * ceil_div(channels, target.lanes) / together
        self.cycles = vectors * (0.6 * window.taps + 2)
        self.weight_bytes = weights.nbytes if weights else 0

    def calls(
        self, source: View, output: View, number: int, rows: range, parts: range
    ) -> list[Call]:
        x_image, x_row, x_pitch, _ = source.strides
        w, bias = self._constants
        arguments = ChannelwiseArguments[int | Place](
            x=Place.of(source, number * x_image - self.window.left * x_pitch),
            w=w,
            bias=bias,
            rows=len(rows),
            top=rows.start * self.window.vertical.stride - self.window.top,
            height=source.shape[1],
            x_row=x_row,
        )
        written = self.destination.arguments(output, number, rows.start)
        return [Call(self._kernel, (*arguments, *self._repeats, *written))]
