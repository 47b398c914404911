"""Packs narrow weights into panels, in the fewest bits that change no number."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphir.backends.cpu_simd.kernels.panel_layout import WeightLayout
from graphir.backends.cpu_simd.planning.weights import WeightStore
from graphir.backends.cpu_simd.target import Target
from graphir.kernel.views import View
from graphir.layers import BlockProduct
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array, DType

_FLOAT_GROUP = 16
_LARGEST_GROUP = 128
SMALLEST_GROUP = 16
# Weights are read this many at a time, so that copies on the way are small and stay in the cache.
_PIECE = 1 << 17


class Panels(NamedTuple):
    layout: WeightLayout
    view: View
    """Bytes [panels, groups, a group's]."""


def narrowest(data: Array) -> DType:
    """The smallest type that holds each of these floats exactly."""
    if data.dtype != np.float32:
        return DType.of(data.dtype)
    order = np.argsort(data.strides)[::-1]
    pieces = [data[:1], *(piece for _, piece in _pieces(data.transpose(order)))]
    if not any((piece.view(np.uint32) & 0xFFFF).any() for piece in pieces):
        return DType.BFLOAT16
    with np.errstate(all="ignore"):
        is_half = all((piece.astype(np.float16) == piece).all() for piece in pieces)
    return DType.FLOAT16 if is_half else DType.FLOAT32


def are_finite(data: Array) -> bool:
    order = np.argsort(data.strides)[::-1]
    return all(np.isfinite(piece).all() for _, piece in _pieces(data.transpose(order)))


def are_equal(first: Array, second: Array) -> bool:
    """Bit for bit."""
    bits = f"u{first.itemsize}"
    pairs = zip(_pieces(first.view(bits)), _pieces(second.view(bits)), strict=True)
    return all(np.array_equal(a, b) for (_, a), (_, b) in pairs)


def pack_floats(weights: Array, dtype: DType, target: Target, store: WeightStore) -> Panels:
    """Weights [outputs, depth], each of which `dtype` holds."""
    # A single row needs enough sums under way to keep up with the memory.
    columns = target.lanes * {16: 2, 8: 3, 4: 4 if target.registers > 16 else 2}[target.lanes]
    layout = WeightLayout(dtype=dtype, bits=8 * dtype.itemsize, columns=columns, group=_FLOAT_GROUP)
    shape = ceil_div(len(weights), columns), ceil_div(weights.shape[1], layout.group)

    def fill(packed: Array) -> None:
        for first, piece in _pieces(weights, columns):
            narrow = np.ascontiguousarray(piece.astype(dtype.numpy, copy=False))
            _place_steps(packed[first // columns :], narrow.view(np.uint8), layout)

    identity = store.fingerprint(weights), layout
    return Panels(layout, store.packed(identity, (*shape, layout.group_bytes), fill, DType.UINT8))


def group_size(layer: BlockProduct) -> int:
    return math.gcd(layer.block, _LARGEST_GROUP)


def pack_blocks(
    layer: BlockProduct, depth: int, stored: list[Array], target: Target, store: WeightStore
) -> Panels:
    """`stored` are the layer's codes, scales and any zero points."""
    columns = target.lanes * (3 if target.multiplies_by_lane else 2)
    codes, scales, *zeros = stored
    group = group_size(layer)
    groups = ceil_div(depth, group)

    def pack() -> Panels:
        offsets = [2 ** (layer.bits - 1) - each.astype(np.float32) for each in zeros]
        factors = [scales.astype(np.float32, copy=False), *(x for x in offsets if x.any())]
        types = [narrowest(each) for each in factors]
        layout = WeightLayout(
            dtype=DType.UINT8,
            bits=layer.bits,
            columns=columns,
            group=group,
            scales=types[0],
            offsets=types[1] if len(types) > 1 else None,
        )

        def fill(packed: Array) -> None:
            for first, piece in _pieces(codes, columns):
                panels, rows = packed[first // columns :], slice(first, first + len(piece))
                used = piece.reshape(len(piece), -1)[:, : groups * group * layer.bits // 8]
                _place_steps(panels, used, layout)
                for at, factor, dtype in zip((0, layout.offsets_at), factors, types, strict=False):
                    each = factor[rows][:, np.arange(groups) * group // layer.block].astype(dtype)
                    _place(panels[..., at : at + columns * dtype.itemsize], each, columns)

        shape = ceil_div(len(codes), columns), groups, layout.group_bytes
        return Panels(layout, store.packed(identity, shape, fill, DType.UINT8))

    identity = (*map(store.fingerprint, stored), layer.bits, groups, columns)
    return store.remembered(identity, pack)


def pack_bytes(weights: Array, target: Target, store: WeightStore) -> Panels:
    """int8 [outputs, depth], as blocks whose scales are 1."""

    def pack() -> Panels:
        outputs, depth = weights.shape
        block = max(math.gcd(depth, _LARGEST_GROUP), 2 * SMALLEST_GROUP)
        padded = np.pad(weights, ((0, 0), (0, -depth % block)))
        codes = (padded.view(np.uint8) ^ 0x80).reshape(outputs, -1, block)
        stored = [codes, np.ones(codes.shape[:2], np.float32)]
        return pack_blocks(BlockProduct(bits=8, block=block), depth, stored, target, store)

    return store.remembered((store.fingerprint(weights), "bytes", target), pack)


def _place_steps(panels: Array, rows: Array, layout: WeightLayout) -> None:
    """Each row of bytes becomes a column."""
    whole = panels.shape[1] * layout.steps * layout.word_bytes
    if rows.shape[1] < whole:
        rows = np.pad(rows, ((0, 0), (0, whole - rows.shape[1])))
    words = np.ascontiguousarray(rows).view(f"u{layout.word_bytes}")
    _place(panels[..., layout.steps_at :], words, layout.columns)


def _place(panels: Array, rows: Array, columns: int) -> None:
    """Fills a part of each group of the first panels with [the rows' next numbers, columns]."""
    if missing := -len(rows) % columns:
        rows = np.pad(rows, ((0, missing), (0, 0)))
    count, groups = len(rows) // columns, panels.shape[1]
    places = panels[:count].view(f"u{rows.itemsize}").reshape(count, groups, -1, columns)
    places[...] = np.moveaxis(rows.view(places.dtype).reshape(count, columns, groups, -1), 1, 3)


def _pieces(data: Array, multiple: int = 1) -> Iterator[tuple[int, Array]]:
    """Runs of rows, each with the number of its first."""
    count = multiple * ceil_div(_PIECE, multiple * max(1, data[:1].size))
    return ((first, data[first : first + count]) for first in range(0, len(data), count))
