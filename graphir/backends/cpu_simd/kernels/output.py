"""Where a heavy kernel's sums go: through the fused formula, into an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import attrs

from graphir.backends.cpu_simd.kernels.formulas import (
    element_type,
    render_together,
    vectors_together,
)
from graphir.backends.cpu_simd.kernels.sliding import each_block
from graphir.backends.cpu_simd.native.calls import KernelEmitter
from graphir.backends.cpu_simd.native.dots import unfenced
from graphir.backends.cpu_simd.native.emitter import Int, Pointer, Reg
from graphir.backends.cpu_simd.native.lanes import load_lanes, store_lanes
from graphir.kernel.formula import Formula

Lanes: TypeAlias = Sequence[tuple[int, int]]
"""The (pixel, channel) that each lane of a vector holds, from the first lane on."""

# A longer formula, repeated for every register of a tile, spills and compiles slowly.
_MOST_UNROLLED_COST = 6
# A shorter one is quicker than the shuffle that would save it.
_MOST_UNPACKED_COST = 2
_LINE_ELEMENTS = 16


@attrs.frozen(cache_hash=True)
class Output:
    """The formula, and the (pixel, channel) strides of the image and of each further operand.

    A call's last arguments are a place and a row stride for each of them.
    """

    formula: Formula
    strides: tuple[tuple[int, int], ...]

    @property
    def widens_integers(self) -> bool:
        statements = self.formula.statements
        return any(s.dtype.is_integer and s.dtype.itemsize == 8 for s in statements)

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

    def prefetch(self, channels: int) -> None:
        """Asks for so many channels of the image, and of each operand that is as large."""
        for pointer, (pixel, channel) in zip(self.pointers, self.output.strides, strict=True):
            for at in range(0, channels if pixel and channel == 1 else 0, _LINE_ELEMENTS):
                (pointer + at).prefetch()

    def store(self, sums: Reg, lanes: Lanes) -> None:
        self.store_all([(sums, lanes)])

    def store_all(self, vectors: Sequence[tuple[Reg, Lanes]]) -> None:
        code, (image, *others) = vectors[0][0].code, range(len(self.pointers))
        if self.output.widens_integers:
            vectors = [(unfenced(sums), lanes) for sums, lanes in vectors]
        together = vectors_together(self.output.formula)
        for group in (vectors[at : at + together] for at in range(0, len(vectors), together)):
            operands = [
                [sums, *(load_lanes(*self._places(other, lanes)) for other in others)]
                for sums, lanes in group
            ]
            results = render_together(code, self.output.formula, operands)
            for (_, lanes), result in zip(group, results, strict=True):
                store_lanes(*self._places(image, lanes), result)

    def store_tile(self, tile: Sequence[Sequence[Reg]], channels: int) -> None:
        """Stores the vectors that hold the first `channels` of each of some pixels in a row."""
        code, width = tile[0][0].code, len(tile[0])
        if 2 * channels <= tile[0][0].lanes and self.output.formula.cost > _MOST_UNPACKED_COST:
            self._store_packed([vector for (vector,) in tile], channels)
            return
        pixels = max(1, vectors_together(self.output.formula) // width)
        if self.output.formula.cost <= _MOST_UNROLLED_COST or len(tile) <= pixels:
            self._store_pixels(tile, channels)
            return
        parked = code.stack(tile[0][0].type, len(tile) * width)
        for at, vector in enumerate(vector for vectors in tile for vector in vectors):
            (parked + at).store(vector)
        for first, count in each_block(code, len(tile), pixels):
            rows = (parked + (first + pixel) * width for pixel in range(count))
            some = [[(row + at).load() for at in range(width)] for row in rows]
            self.moved(pixels=first)._store_pixels(some, channels)

    def _store_packed(self, pixels: Sequence[Reg], channels: int) -> None:
        """Pixels of few channels share a vector, and so the work of the formula."""
        code, lanes = pixels[0].code, pixels[0].lanes
        count, packed = lanes // channels, []
        for first in range(0, len(pixels), count):
            vector, *others = group = pixels[first : first + count]
            for at, other in enumerate(others, start=1):
                picks = [*range(at * channels), *range(lanes, lanes + channels)]
                vector = code.shuffle(vector, other, [*picks, *range(len(picks), lanes)])
            places = [(first + at, c) for at in range(len(group)) for c in range(channels)]
            packed.append((vector, places))
        self.store_all(packed)

    def _store_pixels(self, tile: Sequence[Sequence[Reg]], channels: int) -> None:
        lanes = tile[0][0].lanes
        self.store_all(
            [
                (vector, [(pixel, c) for c in range(channels)[at * lanes : (at + 1) * lanes]])
                for pixel, vectors in enumerate(tile)
                for at, vector in enumerate(vectors)
            ]
        )

    def _places(self, operand: int, lanes: Lanes) -> tuple[Pointer, list[int]]:
        pixel, channel = self.output.strides[operand]
        return self.pointers[operand], [p * pixel + c * channel for p, c in lanes]
