"""What the kernels that slide a window share: who computes which outputs, and the taps' loops."""

import math
from collections.abc import Mapping, Sequence

import attrs

from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.syntax import declare_index
from graphir.backends.cl.windows import Slide
from graphir.kernel.views import View
from graphir.multiples import ceil_div, round_up

_GROUP = 128


@attrs.frozen
class Tiling:
    """Each work-item computes `pixels` places along the last axis but one, by `width` channels.

    The `slides` are along the axes just before the channels. In C, `pixel` counts the places.
    """

    to: Epilogue
    slides: Sequence[Slide]
    pixels: int
    width: int

    @property
    def index(self) -> list[str]:
        """Of the first channel at the current place."""
        *leading, column, channel = self._origin
        return [*leading, f"({column} + pixel)", channel]

    @property
    def taps(self) -> list[str]:
        return [f"tap{axis}" for axis in range(len(self.slides))]

    @property
    def tap_loops(self) -> list[str]:
        pairs = zip(self.taps, self.slides, strict=True)
        return [f"for (int {tap} = 0; {tap} < {slide.taps}; {tap}++)" for tap, slide in pairs]

    @property
    def pixel_loop(self) -> str:
        return f"for (int pixel = 0; pixel < {self.pixels}; pixel++)"

    def source(self) -> tuple[list[str], str]:
        """The input's index at the current place and tap, but for the channel; and if it exists."""
        index, conditions = self.index[:-1], [self._is_output]
        first = len(index) - len(self.slides)
        for axis, (slide, tap) in enumerate(zip(self.slides, self.taps, strict=True), first):
            index[axis], inside = slide.read(index[axis], tap)
            conditions += inside
        return index, " && ".join(conditions)

    def launch(
        self,
        name: str,
        kind: str,
        start: str,
        loops: Sequence[str],
        reads: Mapping[str, View],
        device: Device,
    ) -> Launch:
        """The `loops` complete `totals[pixel][lane]`, whose type is `kind`, from `start` on."""
        *leading, columns, channels = self.to.output.shape
        tiles = [*leading, ceil_div(columns, self.pixels), channels // self.width]
        totals = [f"totals[pixel][{lane}]" for lane in range(self.width)]
        count, group = math.prod(tiles), min(_GROUP, device.largest_group)
        lines = [
            f"if (get_global_id(0) >= {count}) return;",
            *declare_index("get_global_id(0)", [*self._origin[:-2], "tile", "run"], tiles),
            f"const int column = tile * {self.pixels}, channel = run * {self.width};",
            f"{kind} totals[{self.pixels}][{self.width}];",
            f"{self.pixel_loop} {' = '.join(totals)} = {start};",
            *loops,
            f"{self.pixel_loop} if ({self._is_output})",
            self.to.store(totals, self.index),
        ]
        return Launch(
            name=name,
            body="\n".join(lines),
            reads={**reads, **self.to.reads},
            writes=self.to.writes,
            global_size=(round_up(count, group),),
            local_size=(group,),
        )

    @property
    def _origin(self) -> list[str]:
        return [*(f"i{axis}" for axis in range(len(self.to.output.shape) - 2)), "column", "channel"]

    @property
    def _is_output(self) -> str:
        columns = self.to.output.shape[-2]
        return f"column + pixel < {columns}" if columns % self.pixels else "true"
