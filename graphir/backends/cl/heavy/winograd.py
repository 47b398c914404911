"""3 x 3 convolution by Winograd's method: transform, a batch of products, and transform back."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.heavy.text import all_of
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.syntax import literal, load, offset, unravel
from graphir.backends.cl.windows import Slide
from graphir.kernel.views import View
from graphir.kernel.winograd import transforms
from graphir.multiples import ceil_div
from graphir.tensor import Array, DType, Shape

_TILE = 4
_SPAN = _TILE + 2
POSITIONS = _SPAN**2

_FEWEST_CHANNELS = 64
# For each compute unit. With less work, the two further launches cost more than is saved.
_FEWEST_PRODUCTS = 2_000_000
# With fewer, reading weights that are four times as large takes longer than the products.
_FEWEST_TILES = 32


@attrs.frozen
class Winograd:
    """Transformed values are [position in a tile, tile, channel]."""

    x: View
    slides: tuple[Slide, ...]
    to: Epilogue
    device: Device

    @property
    def pays(self) -> bool:
        windows = [(s.taps, s.stride, s.dilation, s.spread) for s in self.slides]
        if windows != [(3, 1, 1, 1)] * 2 or self.x.dtype is not DType.FLOAT32:
            return False
        y, inputs, tiles = self.to.output, self.x.shape[-1], math.prod(self._tiles)
        direct, transformed = 9 * y.size * inputs, POSITIONS * tiles * y.shape[-1] * inputs
        return (
            min(inputs, y.shape[-1]) >= _FEWEST_CHANNELS
            and tiles >= _FEWEST_TILES
            and direct >= max(2 * transformed, _FEWEST_PRODUCTS * self.device.compute_units)
            and POSITIONS * tiles * max(inputs, y.shape[-1]) * 4 <= self._most_bytes
        )

    def room(self, channels: int) -> View:
        return View.new((POSITIONS, math.prod(self._tiles), channels))

    def transform_inputs(self, room: View) -> Launch:
        # The last tiles may overhang the output, so their reads need checks too.
        down, across = (
            attrs.evolve(slide, outputs=count * _TILE)
            for slide, count in zip(self.slides, self._tiles[1:], strict=True)
        )
        lines = []
        for i, j in np.ndindex(_SPAN, _SPAN):
            (row, tests), (column, more) = down.read("top", str(i)), across.read("left", str(j))
            at = offset(["image", row, column, "channel"], self.x.strides)
            value = f"{all_of(tests + more)} ? {load('x', at, self.x.dtype)} : 0"
            lines.append(f"const float in_{i}_{j} = {value};")
        lines += _transform(transforms(_TILE).inputs)
        lines += (
            f"room[{_in_room(room, i, j)}] = out_{i}_{j};" for i, j in np.ndindex(_SPAN, _SPAN)
        )
        return self._launch("winograd_in", lines, room, {"x": self.x}, {"room": room})

    def transform_sums(self, room: View) -> Launch:
        positions = np.ndindex(_SPAN, _SPAN)
        lines = [f"const float in_{i}_{j} = room[{_in_room(room, i, j)}];" for i, j in positions]
        lines += _transform(transforms(_TILE).outputs)
        for i, j in np.ndindex(_TILE, _TILE):
            place = f"top + {i}", f"left + {j}"
            edges = zip(place, self.to.output.shape[1:3], strict=True)
            is_inside = all_of([f"{at} < {size}" for at, size in edges if size % _TILE])
            store = self.to.store([f"out_{i}_{j}"], ["image", *place, "channel"])
            lines.append(f"if ({is_inside}) {store}")
        reads = {"room": room, **self.to.reads}
        return self._launch("winograd_out", lines, room, reads, self.to.writes)

    @property
    def _tiles(self) -> Shape:
        return (self.x.shape[0], *(ceil_div(slide.outputs, _TILE) for slide in self.slides))

    @property
    def _most_bytes(self) -> int:
        return min(int(self.device.cl.max_mem_alloc_size) // 4, 2**31)

    def _launch(
        self,
        name: str,
        lines: Sequence[str],
        room: View,
        reads: dict[str, View],
        writes: dict[str, View],
    ) -> Launch:
        """A work-item for each channel of each tile."""
        count, items = room.strides[0], min(128, self.device.largest_group)
        image, top, left, channel = unravel("item", (*self._tiles, room.shape[-1]))
        head = [
            "const int item = get_global_id(0);",
            f"if (item >= {count}) return;",
            f"const int image = {image}, channel = {channel};",
            f"const int top = {top} * {_TILE}, left = {left} * {_TILE};",
        ]
        return Launch(
            name=name,
            body="\n".join([*head, *lines]),
            reads=reads,
            writes=writes,
            global_size=(ceil_div(count, items) * items,),
            local_size=(items,),
        )


def transform_weights(weights: Array) -> Array:
    """[O, 3, 3, C] as [position, C, O]."""
    g = transforms(_TILE).weights
    outputs, _, _, inputs = weights.shape
    taps = weights.transpose(1, 2, 3, 0).reshape(9, inputs * outputs)
    with np.errstate(all="ignore"):
        transformed = (np.kron(g, g) @ taps).astype(np.float32)
    return np.asarray(transformed.reshape(POSITIONS, inputs, outputs))


def _in_room(room: View, i: int, j: int) -> str:
    return f"item + {(i * _SPAN + j) * room.strides[0]}"


def _transform(matrix: Array) -> list[str]:
    """Declares out = matrix @ in @ transposed matrix, element by element."""

    def dot(row: int, names: str) -> str:
        terms = enumerate(matrix[row])
        return " + ".join(f"{literal(factor)} * {names.format(k)}" for k, factor in terms if factor)

    size, span = matrix.shape
    return [
        *(
            f"const float mid_{i}_{j} = {dot(i, f'in_{{}}_{j}')};"
            for i, j in np.ndindex(size, span)
        ),
        *(
            f"const float out_{i}_{j} = {dot(j, f'mid_{i}_{{}}')};"
            for i, j in np.ndindex(size, size)
        ),
    ]
