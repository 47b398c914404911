"""Chooses the instruction for a product of codes, and packs the weights for it."""

from typing import NamedTuple

import attrs
import numpy as np

from graphir.backends.cpu_simd.kernels.integer_conv import Excess
from graphir.backends.cpu_simd.native.dots import SINGLE_WORDS, Dot, byte_dot, narrow_dot, word_dot
from graphir.backends.cpu_simd.planning.integers.excess import excess_dots, without_excess
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.describe import reshaped, surround
from graphir.kernel.nest import Nest, copy
from graphir.kernel.views import View
from graphir.sizes.multiples import ceil_div, round_up
from graphir.tensor import Array, DType, Shape

# Enough output channels to judge a layer's weights by.
_SAMPLED_COLUMNS = 64
# Instructions for a vector of products, with a share of the loads and of the loop around them.
_WORD_DOT_COST = 2.2
_NARROW_DOT_COSTS = {1: 3.0, 2: 5.0}
_EXCESS_DOT_COST = 4.0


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
    dot = word_dot(target, matrices=True)
    if not wide:
        return Method(dot, dtype)
    products = (2**31 - 1) // (2**15 * max(-low, high, 1))
    dot = dot if products >= dot.depth else SINGLE_WORDS
    return Method(dot, dtype, widen_every=products // dot.depth)


def narrowed(method: Method, target: Target, weights: Array) -> Method:
    """A quicker method for 8-bit inputs, if constant `weights` [columns, runs, length] allow it."""
    sample = weights[:: max(1, len(weights) // _SAMPLED_COLUMNS)][np.newaxis]

    def cost(choice: Method) -> float:
        layout = Layout(sample.shape, target.lanes, choice)
        dots = layout.padded[1] // target.lanes * layout.padded[2] * layout.steps
        if not choice.dot.narrow:
            return dots * _WORD_DOT_COST
        repeated, _, _ = layout.split(sample)[1]
        return dots * _NARROW_DOT_COSTS[choice.dot.parts] + len(repeated) * _EXCESS_DOT_COST

    others = (Method(narrow_dot(parts), DType.INT8) for parts in _NARROW_DOT_COSTS)
    return min([method, *others], key=cost) if target.has("avx2") else method


@attrs.frozen
class Layout:
    """Weights [matrices, columns, runs, length], as IntegerConvKernel reads them."""

    shape: Shape
    lanes: int
    method: Method

    @property
    def steps(self) -> int:
        return ceil_div(self.shape[3], self.method.dot.depth)

    @property
    def padded(self) -> Shape:
        """The shape with whole vectors of columns, and runs of whole dots."""
        matrices, columns, runs, _ = self.shape
        return matrices, round_up(columns, self.lanes), runs, self.steps * self.method.dot.depth

    def pack(self, weights: Array, store: WeightStore) -> View:
        def fill(packed: Array) -> None:
            stored = weights + self.method.offset if self.method.offset else weights
            packed[...] = self._in_parts(stored).swapaxes(1, 2)

        return store.packed(
            (store.fingerprint(weights), self), self._packed, fill, self.method.dtype
        )

    def pack_narrow(self, weights: Array, store: WeightStore) -> tuple[View, Excess[View] | None]:
        def pack() -> tuple[View, Excess[View] | None]:
            kept, (vectors, steps, excess) = self.split(weights)
            packed = store.packed(key, kept.shape, lambda to: np.copyto(to, kept), DType.INT8)
            if not len(excess):
                return packed, None
            bounds = np.searchsorted(vectors, range(len(kept) + 1))
            runs, firsts = np.divmod(steps * 4, self.padded[3])
            tables = (table.astype(np.int32) for table in (bounds, runs, firsts))
            return packed, Excess(*map(store.constant, (*tables, excess)))

        return store.remembered(key := (store.fingerprint(weights), self), pack)

    def split(self, weights: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        """For a narrow dot: safe weights [vectors, steps, lanes, 4], and the dots of the excess."""
        parts = self._in_parts(weights).astype(np.int16)
        kept = without_excess(parts.reshape(-1, self.method.dot.depth)).reshape(parts.shape)
        return kept.astype(np.int8).swapaxes(1, 2), excess_dots((parts - kept).swapaxes(1, 2))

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
        return layout.pack(np.zeros(layout.shape, np.int16), store)

    def _in_parts(self, weights: Array) -> Array:
        return np.pad(weights.reshape(self.shape), self._padding).reshape(self._split)

    @property
    def _padding(self) -> list[tuple[int, int]]:
        return [(0, full - size) for full, size in zip(self.padded, self.shape, strict=True)]

    @property
    def _split(self) -> Shape:
        matrices, columns, runs, _ = self.padded
        vectors = matrices * columns // self.lanes
        dot = self.method.dot
        return vectors, self.lanes, runs * self.steps * dot.parts, dot.terms

    @property
    def _packed(self) -> Shape:
        vectors, lanes, steps, depth = self._split
        return vectors, steps, lanes, depth
