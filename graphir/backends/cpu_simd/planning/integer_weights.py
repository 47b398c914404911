"""Chooses the instruction for a product of codes, and packs the weights for it."""

from collections.abc import Hashable
from typing import NamedTuple

import attrs
import numpy as np

from graphir.backends.cpu_simd.native.dots import SINGLE_WORDS, Dot, byte_dot, word_dot
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.describe import reshaped, surround
from graphir.kernel.nest import Nest, copy
from graphir.kernel.views import View
from graphir.tensor import Array, DType, Shape


class Method(NamedTuple):
    """How to multiply. The weights are stored as `dtype`, after `offset` is added to them."""

    dot: Dot
    dtype: DType
    offset: int = 0
    widen_every: int = 0


def choose_method(target: Target, codes: DType, low: int, high: int, wide: bool) -> Method:
    """For weights from `low` to `high`. `wide` asks for sums of 64 bits."""
    offset = max(-128 - low, 0) + min(127 - high, 0)
    dot = byte_dot(target, codes, matrices=True) if codes.itemsize == 1 else None
    if dot and not wide and high - low < 256 and -128 <= offset < 128:
        return Method(dot, DType.INT8, offset)
    dtype = DType.INT8 if -128 <= low <= high < 128 else DType.INT16
    if not wide:
        return Method(word_dot(target), dtype)
    products = (2**31 - 1) // (2**15 * max(-low, high, 1))
    dot = word_dot(target) if products > 1 else SINGLE_WORDS
    return Method(dot, dtype, widen_every=products // dot.depth)


@attrs.frozen
class Layout:
    """Weights [matrices, columns, runs, length], as IntegerConvKernel reads them."""

    shape: Shape
    lanes: int
    method: Method

    @property
    def steps(self) -> int:
        return -(-self.shape[3] // self.method.dot.depth)

    @property
    def padded(self) -> Shape:
        """The shape with whole vectors of columns, and runs of whole dots."""
        matrices, columns, runs, _ = self.shape
        return matrices, columns + -columns % self.lanes, runs, self.steps * self.method.dot.depth

    def pack(self, weights: Array, identity: Hashable, store: WeightStore) -> View:
        def fill(packed: Array) -> None:
            stored = weights + self.method.offset if self.method.offset else weights
            padded = np.pad(stored.reshape(self.shape), self._padding)
            packed[...] = padded.reshape(self._split).swapaxes(1, 2)

        return store.packed((identity, self), self._packed, fill, self.method.dtype)

    def pack_at_run_time(self, weights: View) -> tuple[list[Nest], View]:
        nests, weights = reshaped(weights, self.shape)
        padded, packed = (View.new(shape, weights.dtype) for shape in (self.padded, self._packed))
        nests += surround(padded, weights, self._padding, 0)
        return [
            *nests,
            copy(packed, reshaped(padded, self._split)[1].transpose((0, 2, 1, 3))),
        ], packed

    def offsets(self, store: WeightStore) -> View:
        """One vector of columns in which every weight is the offset."""
        layout = attrs.evolve(self, shape=(1, self.lanes, *self.shape[2:]))
        return layout.pack(np.zeros(layout.shape, np.int16), "offsets", store)

    @property
    def _padding(self) -> list[tuple[int, int]]:
        return [(0, full - size) for full, size in zip(self.padded, self.shape, strict=True)]

    @property
    def _split(self) -> Shape:
        matrices, columns, runs, _ = self.padded
        vectors = matrices * columns // self.lanes
        return vectors, self.lanes, runs * self.steps, self.method.dot.depth

    @property
    def _packed(self) -> Shape:
        vectors, lanes, steps, depth = self._split
        return vectors, steps, lanes, depth
