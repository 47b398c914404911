"""Plans a 3 x 3 convolution by Winograd's method: transform, multiply and transform back.

It goes block by block of tiles, so that the transformed values never leave the cache.
"""

from functools import partial

import numpy as np

from graphir.backends.cpu_simd.kernels.sliding import Axis
from graphir.backends.cpu_simd.kernels.winograd import (
    InputTransform,
    OutputTransform,
    TransformArguments,
)
from graphir.backends.cpu_simd.native.calls import Call, Chunk, Place
from graphir.backends.cpu_simd.planning.operation import Destination, RowOperation, Window
from graphir.backends.cpu_simd.planning.prefetch import next_band
from graphir.backends.cpu_simd.planning.scheduling.splitting import (
    Stretch,
    each_piece,
    length,
    span,
)
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.planning.windows.tile_products import Blocking, TileProducts
from graphir.backends.cpu_simd.planning.windows.tiling import choose_tiling
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.nest import copy
from graphir.kernel.views import View
from graphir.kernel.winograd import TILE_SIZES, transforms
from graphir.sizes import at_least, is_open, larger, typical
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array, Shape

# Cycles to transform one vector of channels of one tile: (input, output).
_TRANSFORM_CYCLES = {2: (35, 25), 4: (110, 80)}


def best_tile_size(
    target: Target, window: Window, depth: int, output: Shape, model_bytes: int
) -> int | None:
    """The m of the Winograd variant that beats the direct method, if one does."""
    if (window.vertical, window.horizontal) != (Axis(3), Axis(3)):
        return None
    _, height, width, columns = output = _typical(output)
    # The direct method skips the taps that fall on padding.
    top, left = map(typical, (window.top, window.left))
    visible = (1 - 2 * top / (3 * height)) * (1 - 2 * left / (3 * width))
    direct = choose_tiling(target, depth, columns, 9, width, True).cycles * height
    costs: dict[int | None, float] = {None: 0.95 * direct * max(visible, 0.4)}
    costs |= {
        m: _blocking(target, m, depth, output).cycles_with_fetch(model_bytes) for m in TILE_SIZES
    }
    return min(costs, key=costs.__getitem__)


def _typical(shape: Shape) -> Shape:
    return tuple(max(typical(size), 1) for size in shape)


def _blocking(target: Target, m: int, depth: int, output: Shape) -> Blocking:
    _, height, width, columns = output
    tiles = ceil_div(height, m) * ceil_div(width, m)
    return Blocking(target, (m + 2) ** 2, depth, columns, tiles, _TRANSFORM_CYCLES[m])


class Winograd(RowOperation):
    """Run `preparation` first."""

    def __init__(
        self,
        source: View,
        window: Window,
        destination: Destination,
        weights: Array,
        bias: View | None,
        m: int,
        target: Target,
        store: WeightStore,
    ) -> None:
        super().__init__(source, window, destination)
        depth = weights.shape[3]
        self._m, self._bias, self._target = m, bias, target
        shape = _blocking(target, m, depth, self.output.shape)

        def transformed() -> Array:
            g = transforms(m).weights
            with np.errstate(all="ignore"):
                taps = weights.transpose(1, 2, 0, 3).reshape(9, -1)
                return np.asarray(np.kron(g, g).astype(np.float32) @ taps)

        key = store.fingerprint(weights), m
        self._products = TileProducts(shape, key, transformed, target, store)
        _, _, width, _ = source.shape
        at_least(width, 1)  # A column outside the image is read as the nearest inside, and dropped.
        reach = abs(self.source.strides[2]) * width + depth
        zeros = View.new((2 * reach,)) if is_open(reach) else View.of(np.zeros(2 * reach, "f"))
        self.preparation = [copy(zeros, View.of(np.zeros((), "f")))] if is_open(reach) else []
        self._zeros = zeros.slice(0, reach, 1)
        self._forward = InputTransform(
            m=m, channels=depth, x_pitch=self.source.strides[2], pitch=shape.x_pitch
        )
        self.other_inputs += [bias] if bias else []
        self.parts, self._tile_columns = self._products.parts, ceil_div(self.output.shape[2], m)
        self.row_multiple, self.cycles = m, shape.cycles
        self.weight_bytes, self.scratch_bytes = shape.weight_bytes, shape.block * shape.tile_bytes

    def calls(self, source: View, output: View, number: int, rows: Stretch, parts: range) -> Chunk:
        shape, m = self._products.shape, self._m
        tile_rows, columns = span(rows.start // m, ceil_div(rows.stop, m)), self._tile_columns
        rows_per_block = larger(1, shape.block // columns)

        def each_block(down: Stretch) -> Chunk:
            block = partial(self._block, source, output, number, down, parts=parts)
            return each_piece(span(0, columns), ceil_div(columns, shape.block), "across", block)

        return each_piece(
            tile_rows, ceil_div(length(tile_rows), rows_per_block), "down", each_block
        )

    def _block(
        self, source: View, output: View, number: int, down: Stretch, across: Stretch, parts: range
    ) -> Chunk:
        products, m = self._products, self._m
        corner, upcoming = (down.start * m, across.start * m), []
        if products.may_prefetch(parts):
            rows = span(corner[0], down.stop * m)
            band = next_band(self, source, output, number, rows, self._target)
            upcoming = [stretch.piece(across, self._tile_columns) for stretch in band]
        sizes = length(down), length(across)
        calls, inputs, sums, stride, channels = products.block(
            sizes[0] * sizes[1], products.shape.block, parts, upcoming
        )

        def block(at: Place, top: int, left: int, image: View) -> TransformArguments[int | Place]:
            return TransformArguments(at, stride, *sizes, top, left, image.shape[1], image.shape[2])

        image = Place.of(source, number * source.strides[0])
        read = block(inputs, corner[0] - self.window.top, corner[1] - self.window.left, source)
        back = OutputTransform(
            m=m,
            channels=len(channels),
            pitch=products.shape.y_pitch,
            output=self.destination.output(),
            has_bias=self._bias is not None,
        )
        bias = Place.of(self._bias, channels.start) if self._bias else 0
        written = self.destination.arguments(output, number, 0, channels.start)
        return [
            Call(self._forward, (*read, image, source.strides[1], Place.of(self._zeros))),
            *calls,
            Call(back, (*block(sums, *corner, output), bias, *written)),
        ]
