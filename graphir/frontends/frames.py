"""Cuts a signal into overlapping frames, and adds such frames up again."""

import numpy as np

from graphir.frontends.shapes import counted, sliced
from graphir.graph import Value
from graphir.layers import Concat, Gather, Pad, Reduce
from graphir.layers.reduction import ReduceFunction
from graphir.limits import check_made
from graphir.sizes import is_open
from graphir.sizes.multiples import ceil_div
from graphir.tensor import DType

# Each step that a frame spans is a layer.
_MOST_STEPS_IN_A_FRAME = 32


def frames(signal: Value, length: int, step: int) -> Value:
    """From [N, samples, C] to [N, frames, length, C]."""
    batch, samples, channels = signal.shape
    count, span = (samples - length) // step + 1, ceil_div(length, step)
    if span > _MOST_STEPS_IN_A_FRAME:
        check_made("a table of frames", 1 if is_open(count) else count, length)
        positions = counted(signal.graph, count)[:, None] * step + np.arange(length)
        return signal.graph.add(Gather(axis=1), signal, positions)
    blocks = count + span - 1
    whole = sliced(_padded(signal, 1, span * step - length), (0, 0, 0), (-1, blocks * step, -1))
    whole = whole.reshape((batch, blocks, step, channels))
    shifted = (sliced(whole, (0, start, 0, 0), (-1, count, -1, -1)) for start in range(span))
    return signal.graph.add(Concat(axis=2), *shifted)[:, :, :length]


def overlap_add(x: Value, stride: int, dilation: int) -> Value:
    """From [..., taps, places, C] to [..., positions, C], perhaps with more zeros at the end.

    An element goes to position place * stride + tap * dilation.
    """
    *batch, taps, places, channels = x.shape
    if stride == 1:
        return _diagonal_sums(x, dilation)
    x = _padded(x.reshape((*batch, taps, 1, places, channels)), -3, dilation - 1)
    span = ceil_div(taps * dilation, stride)
    x = x.reshape((*batch, taps * dilation, places, channels))
    x = _padded(x, -3, span * stride - taps * dilation)
    x = _swapped(x.reshape((*batch, span, stride, places, channels)))
    sums = _diagonal_sums(x.reshape((*batch, span, places, stride * channels)), 1)
    return sums.reshape((*batch, sums.shape[-2] * stride, channels))


def _diagonal_sums(x: Value, shift: int) -> Value:
    """Padded rows that are read back `shift` shorter each lie that much further right."""
    *batch, rows, length, channels = x.shape
    if shift == 1 and not is_open(rows, length) and rows > length:
        return _diagonal_sums(_swapped(x), 1)
    if rows == 1:
        return x.reshape((*batch, length, channels))
    width = length + (rows - 1) * shift
    flat = _padded(x, -2, rows * shift).reshape((*batch, rows * (width + shift), channels))
    skewed = flat[..., : rows * width, :].reshape((*batch, rows, width, channels))
    function: ReduceFunction = "max" if x.info.dtype is DType.BOOL else "sum"
    return x.graph.add(Reduce(function=function, axes=(len(batch),)), skewed)


def _swapped(x: Value) -> Value:
    """With the two axes before the last exchanged."""
    return x.transpose((*range(x.info.rank - 3), -2, -3, -1))


def _padded(x: Value, axis: int, after: int) -> Value:
    padding = tuple((0, after if at == x.info.axis(axis) else 0) for at in range(x.info.rank))
    return x.graph.add(Pad(padding=padding), x) if after else x
