"""Bilinear resizing of NHWC images. It blends raw codes, so the encoding must stay the same."""

import itertools

import numpy as np

from graphir.layers import Resize
from graphir.reference.dispatch import StoredTensor, stored_kernel
from graphir.reference.quantized.fixed_point import shift_right
from graphir.reference.quantized.operands import Encoding, fixed_point_output
from graphir.tensor import Array, DType

# The source indices on one side of each output position, and their weights.
Tap = tuple[Array, Array]


@stored_kernel
def resize(layer: Resize, x: StoredTensor) -> Array | None:
    y = fixed_point_output(layer, x)
    if y is None or y != Encoding.of(x.info) or not _is_tflite_bilinear(layer, x):
        return None
    taps = _float_taps if y.dtype is DType.UINT8 else _integer_taps
    rows, columns = (taps(layer, x.info.shape[axis], layer.shape[axis]) for axis in (1, 2))
    # In float32 the order of the four terms, and of their factors, decides some halves.
    blend = sum(
        x.data[:, row][:, :, column] * row_weight[:, None, None] * column_weight[:, None]
        for (column, column_weight), (row, row_weight) in itertools.product(columns, rows)
    )
    return np.floor(blend + 0.5) if y.dtype is DType.UINT8 else shift_right(blend, 20)


def _is_tflite_bilinear(layer: Resize, x: StoredTensor) -> bool:
    if x.info.rank != 4 or layer.coordinates not in ("half_pixel", "align_corners", "asymmetric"):
        return False
    batch, _, _, channels = x.info.shape
    return layer == Resize(
        shape=(batch, *layer.shape[1:3], channels),
        method="linear",
        coordinates=layer.coordinates,
        nearest=layer.nearest,
        quantization=layer.quantization,
    )


def _spans(layer: Resize, old: int, new: int) -> tuple[int, int]:
    """Two lengths, whose ratio is the step through the source."""
    return (old - 1, new - 1) if layer.coordinates == "align_corners" and new > 1 else (old, new)


def _float_taps(layer: Resize, old: int, new: int) -> tuple[Tap, Tap]:
    source, target = _spans(layer, old, new)
    offset = 0.5 if layer.coordinates == "half_pixel" else 0
    position = (np.arange(new, dtype=np.float32) + offset) * (np.float32(source) / target) - offset
    before, after = (np.clip(side(position), 0, old - 1) for side in (np.floor, np.ceil))
    weight = position - before
    return (before.astype(np.int64), 1 - weight), (after.astype(np.int64), weight)


def _integer_taps(layer: Resize, old: int, new: int) -> tuple[Tap, Tap]:
    """Positions and weights have ten fraction bits."""
    source, target = _spans(layer, old, new)
    step = (1024 * source + target // 2) // target
    position = np.arange(new) * step + (step // 2 - 512 if layer.coordinates == "half_pixel" else 0)
    before, after = (np.clip((position + up) >> 10, 0, old - 1) for up in (0, 1023))
    weight = position - 1024 * before
    return (before, 1024 - weight), (after, weight)
