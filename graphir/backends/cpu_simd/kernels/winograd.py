"""Kernels that apply the matrices of `graphir.kernel.winograd`: B to the input, A to the sums.

The products in between are a batch of ordinary matrix products.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import attrs

from graphir.backends.cpu_simd.kernels.output import Output
from graphir.backends.cpu_simd.kernels.sliding import each_vector
from graphir.backends.cpu_simd.native.calls import Kernel, KernelEmitter
from graphir.backends.cpu_simd.native.emitter import Pointer, Reg
from graphir.backends.cpu_simd.native.lanes import load_lanes, store_lanes
from graphir.kernel.winograd import transforms
from graphir.tensor import Array

T = TypeVar("T")


class TransformArguments(NamedTuple, Generic[T]):
    """A block of tiles, row by row. Transformed values are [position in a tile, tile, channel]."""

    transformed: T
    position_stride: T
    tile_rows: T
    tile_columns: T
    top: T
    left: T
    """The image coordinates of the first tile's corner."""
    height: T
    width: T


@attrs.frozen(kw_only=True, cache_hash=True)
class InputTransform(Kernel):
    """Further arguments: the image, its row stride, and one row of zeros."""

    m: int
    channels: int
    x_pitch: int
    pitch: int

    def emit(self, code: KernelEmitter) -> None:
        a = TransformArguments(*code.integers(len(TransformArguments._fields)))
        image_word, x_row, zeros_word = code.integers(3)
        image, zeros = code.pointer(image_word), code.pointer(zeros_word)
        transformed = code.pointer(a.transformed)
        span, matrix = range(self.m + 2), transforms(self.m).inputs
        for tile_row in code.loop(a.tile_rows):
            rows = []
            for y in (a.top + tile_row * self.m + i for i in span):
                inside = (y >= 0) & (y < a.height)
                rows.append(
                    Pointer(code.select(inside, (image + y * x_row).address, zeros.address))
                )
            for tile_column in code.loop(a.tile_columns):
                xs = [a.left + tile_column * self.m + j for j in span]
                nearest = [code.clamp(x, 0, a.width - 1) for x in xs]
                tile = transformed + (tile_row * a.tile_columns + tile_column) * self.pitch
                for channel, count in each_vector(code, self.channels):
                    columns = []
                    for x, near in zip(xs, nearest, strict=True):
                        offset = (near * self.x_pitch + channel).opaque()
                        column = _apply(
                            matrix, [load_lanes(r + offset, range(count)) for r in rows]
                        )
                        columns.append([code.select(x.equals(near), each, 0) for each in column])
                    place = (tile + channel).opaque()
                    for row in zip(*columns, strict=True):
                        for value in _apply(matrix, row):
                            # The pitch is whole vectors, so a tail needs no mask.
                            store_lanes(place, range(code.target.lanes), value)
                            place += a.position_stride


@attrs.frozen(kw_only=True, cache_hash=True)
class OutputTransform(Kernel):
    """Further arguments: the bias, then the Output's, at the image's origin."""

    m: int
    channels: int
    pitch: int
    output: Output
    has_bias: bool

    def emit(self, code: KernelEmitter) -> None:
        a = TransformArguments(*code.integers(len(TransformArguments._fields)))
        biases = code.pointer(code.integers(1)[0])
        writer, transformed = self.output.writer(code), code.pointer(a.transformed)
        span, matrix = range(self.m + 2), transforms(self.m).outputs
        for tile_row in code.loop(a.tile_rows):
            y = a.top + tile_row * self.m
            for tile_column in code.loop(a.tile_columns):
                x = a.left + tile_column * self.m
                tile = transformed + (tile_row * a.tile_columns + tile_column) * self.pitch
                for channel, count in each_vector(code, self.channels):
                    place, rows, channel = (tile + channel).opaque(), [], channel.opaque()
                    for _ in span:
                        sums = []
                        for _ in span:
                            sums.append(load_lanes(place, range(count)))
                            place += a.position_stride
                        rows.append(_apply(matrix, sums))
                    bias = load_lanes(biases + channel, range(count) if self.has_bias else [])
                    for j, column in enumerate(zip(*rows, strict=True)):
                        with code.when(x + j < a.width):
                            for i, value in enumerate(_apply(matrix, column)):
                                with code.when(y + i < a.height):
                                    lanes = [(j, c) for c in range(count)]
                                    writer.moved(y + i, x, channel).store(value + bias, lanes)


class SignalCut(NamedTuple):
    """How a window along one axis is cut into `pieces` of `r` taps, for tiles of `m` outputs.

    A tile's outputs are `dilation` apart, so that many tiles interleave to make a run of them.
    """

    taps: int
    dilation: int
    pieces: int
    r: int
    m: int


class SignalArguments(NamedTuple, Generic[T]):
    """A block of runs. Transformed values are [position in a tile, tile, piece, channel]."""

    transformed: T
    position_stride: T
    runs: T
    top: T
    height: T


@attrs.frozen(kw_only=True, cache_hash=True)
class SignalInputTransform(Kernel):
    """Further arguments: the signal, its row stride, and one row of zeros."""

    cut: SignalCut
    channels: int
    pitch: int

    def emit(self, code: KernelEmitter) -> None:
        a = SignalArguments(*code.integers(len(SignalArguments._fields)))
        signal_word, x_row, zeros_word = code.integers(3)
        signal, zeros = code.pointer(signal_word), code.pointer(zeros_word)
        taps, dilation, pieces, r, m = self.cut
        transformed, matrix = code.pointer(a.transformed), transforms(m, r).inputs

        def row(top: Reg, index: int) -> Pointer:
            # The last piece may have taps of zero, whose rows a band need not hold.
            if index >= m + taps - 1:
                return zeros
            y = top + index * dilation
            inside = (y >= 0) & (y < a.height)
            return Pointer(code.select(inside, (signal + y * x_row).address, zeros.address))

        for run in code.loop(a.runs):
            for phase in code.loop(dilation):
                top = a.top + run * (m * dilation) + phase
                tile = transformed + (run * dilation + phase) * self.pitch
                for piece in range(pieces):
                    rows = [row(top, piece * r + i) for i in range(m + r - 1)]
                    for channel, count in each_vector(code, self.channels):
                        place, lanes = tile + (channel + piece * self.channels), range(count)
                        for value in _apply(matrix, [load_lanes(x + channel, lanes) for x in rows]):
                            store_lanes(place, lanes, value)
                            place += a.position_stride


@attrs.frozen(kw_only=True, cache_hash=True)
class SignalOutputTransform(Kernel):
    """Further arguments: the bias, then the Output's, at the signal's start."""

    cut: SignalCut
    channels: int
    pitch: int
    output: Output
    has_bias: bool

    def emit(self, code: KernelEmitter) -> None:
        a = SignalArguments(*code.integers(len(SignalArguments._fields)))
        biases = code.pointer(code.integers(1)[0])
        writer, transformed = self.output.writer(code), code.pointer(a.transformed)
        _, dilation, _, r, m = self.cut
        for run in code.loop(a.runs):
            for phase in code.loop(dilation):
                top = a.top + run * (m * dilation) + phase
                tile = transformed + (run * dilation + phase) * self.pitch
                for channel, count in each_vector(code, self.channels):
                    places = (tile + channel + a.position_stride * i for i in range(m + r - 1))
                    sums = [load_lanes(place, range(count)) for place in places]
                    bias = load_lanes(biases + channel, range(count) if self.has_bias else [])
                    for i, value in enumerate(_apply(transforms(m, r).outputs, sums)):
                        with code.when((y := top + i * dilation) < a.height):
                            lanes = [(0, c) for c in range(count)]
                            writer.moved(y, 0, channel).store(value + bias, lanes)


def _apply(matrix: Array, vectors: Sequence[Reg]) -> list[Reg]:
    """matrix @ vectors, sharing work between the two signs of each point."""
    is_square = matrix.shape[0] == matrix.shape[1]
    pairs = range(1, len(vectors) - 1, 2)
    if is_square:
        # The rows of opposite points are the sum and the difference of the same two halves.
        results = [_dot(matrix[0], vectors)]
        for at in pairs:
            even = _dot((matrix[at] + matrix[at + 1]) / 2, vectors)
            odd_terms = (matrix[at] - matrix[at + 1]) / 2
            factor = float(odd_terms[odd_terms != 0][-1])
            odd = _dot(odd_terms / factor, vectors)
            results += [_dot([sign * factor, 1], [odd, even]) for sign in (1, -1)]
        return [*results, _dot(matrix[-1], vectors)]
    # Even powers see only the sum of a pair's values, and odd powers only the difference.
    sums = [vectors[at] + vectors[at + 1] for at in pairs]
    differences = [vectors[at] - vectors[at + 1] for at in pairs]
    return [
        _dot(row[[0, *pairs, -1]], [vectors[0], *(differences if power % 2 else sums), vectors[-1]])
        for power, row in enumerate(matrix)
    ]


def _dot(factors: Sequence[float] | Array, vectors: Sequence[Reg]) -> Reg:
    terms = [(float(f), vector) for f, vector in zip(factors, vectors, strict=True) if f]
    (factor, first), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = first if factor == 1 else first * factor
    for factor, vector in others:
        if abs(factor) == 1:
            total = total + vector if factor > 0 else total - vector
        else:
            total = total.code.multiply_add(vector, factor, total)
    return total
