"""Where a heavy kernel's sums go: through the fused formula, into an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import attrs

from graphir.backends.cpu_simd.kernels.formulas import element_type, render
from graphir.backends.cpu_simd.native.calls import KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Int, Pointer, Reg
from graphir.backends.cpu_simd.native.lanes import load_lanes, store_lanes
from graphir.kernel.formula import Formula

Lanes: TypeAlias = Sequence[tuple[int, int]]
"""The (pixel, channel) that each lane of a vector holds, from the first lane on."""

# A longer formula, repeated for every register of a tile, spills and compiles slowly.
_MOST_UNROLLED_COST = 6


@attrs.frozen(cache_hash=True)
class Output:
    """The formula, and the (pixel, channel) strides of the image and of each further operand.

    A call's last arguments are a place and a row stride for each of them.
    """

    formula: Formula
    strides: tuple[tuple[int, int], ...]

    def writer(self, code: KernelEmitter) -> Writer:
        words = code.integers(2 * len(self.strides))
        types = {
            int(s.number): s.dtype for s in self.formula.statements if s.operation == "operand"
        }
        types[0] = self.formula.dtype
        pointers = [
            code.pointer(word, element_type(types.get(at, types[0])))
            for at, word in enumerate(words[::2])
        ]
        return Writer(self, pointers, words[1::2])


@attrs.frozen
class Writer:
    """An Output at some position."""

    output: Output
    pointers: list[Pointer]
    row_strides: list[Reg]

    def moved(self, rows: Int = 0, pixels: Int = 0, channels: Int = 0) -> Writer:
        pointers = [
            pointer + (row * rows + pixels * pixel + channels * channel)
            for pointer, row, (pixel, channel) in zip(
                self.pointers, self.row_strides, self.output.strides, strict=True
            )
        ]
        return Writer(self.output, pointers, self.row_strides)

    def store(self, sums: Reg, lanes: Lanes) -> None:
        (image, offsets), *others = (
            (pointer, [p * pixel + c * channel for p, c in lanes])
            for pointer, (pixel, channel) in zip(self.pointers, self.output.strides, strict=True)
        )
        operands = [sums, *(load_lanes(*other) for other in others)]
        store_lanes(image, offsets, render(sums.code, self.output.formula, operands))

    def store_tile(self, tile: Sequence[Sequence[Reg]], channels: int) -> None:
        """Stores the vectors that hold the first `channels` of each of some pixels in a row."""
        code = tile[0][0].code
        if self.output.formula.cost <= _MOST_UNROLLED_COST or len(tile) == 1:
            for pixel, vectors in enumerate(tile):
                self._store_pixel(vectors, pixel, channels)
            return
        width = len(tile[0])
        parked = code.stack(tile[0][0].type, len(tile) * width)
        for at, vector in enumerate(vector for vectors in tile for vector in vectors):
            (parked + at).store(vector)
        for index in code.loop(len(tile)):
            vectors = [(parked + (index * width + at)).load() for at in range(width)]
            self.moved(pixels=index)._store_pixel(vectors, 0, channels)

    def _store_pixel(self, vectors: Sequence[Reg], pixel: int, channels: int) -> None:
        for at, vector in enumerate(vectors):
            first = at * vector.lanes
            self.store(vector, [(pixel, c) for c in range(channels)[first : first + vector.lanes]])
