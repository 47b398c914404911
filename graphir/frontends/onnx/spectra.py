"""Fourier transforms, and the mel filter bank."""

import numpy as np

from graphir.errors import ShapeError
from graphir.frontends.fourier import transform
from graphir.frontends.frames import frames
from graphir.frontends.onnx.conversion import Operator, Size, converts
from graphir.graph import Value
from graphir.layers.composing import widen
from graphir.limits import check_made
from graphir.sizes import at_least
from graphir.tensor import DType


@converts("DFT", since=17)
def dft(
    op: Operator,
    x: Value,
    length: Size | None = None,
    axis: int | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Value:
    last = x.info.rank - 1
    axis = x.info.axis((1 if op.call.opset < 20 else -2) if axis is None else axis)
    if axis == last:
        raise ShapeError("the last axis holds real and imaginary parts; transform another")
    if length is None:
        length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    order = [*(each for each in range(last) if each != axis), axis, last]
    y = _transform(op, x.transpose(order), length, inverse, onesided)
    return y.transpose([order.index(each) for each in range(x.info.rank)])


@converts("STFT")
def stft(
    op: Operator,
    signal: Value,
    step: int,
    window: Value | None = None,
    length: int | None = None,
    *,
    onesided: bool = True,
) -> Value:
    # Some exporters leave out the last axis of a real signal.
    signal = signal[..., None] if signal.info.rank == 2 else signal
    _, samples, _ = signal.info.dims("NLC")
    if length is None:
        length = samples if window is None else window.info.size
    if step < 1 or length < 1 or not at_least(samples, length):
        raise ShapeError(f"cannot cut frames of {length}, {step} apart, from {samples} samples")
    cut = frames(widen(signal), length, step)
    if window is not None:
        cut = cut * widen(window).reshape((length, 1))
    return op.cast(_transform(op, cut, length, False, onesided), signal.info.dtype)


def _transform(op: Operator, x: Value, length: int, inverse: bool, onesided: bool) -> Value:
    """Transforms x [..., samples, 1 or 2 parts]."""
    if not at_least(length, 1) or x.shape[-1] not in (1, 2):
        raise ShapeError(f"cannot transform {length} real or complex numbers of shape {x.shape}")
    return op.cast(transform(widen(x), length, inverse, onesided), x.info.dtype)


@converts("MelWeightMatrix")
def mel_weights(
    op: Operator,
    bands: int,
    length: int,
    sample_rate: int,
    low_hertz: float,
    high_hertz: float,
    *,
    output_datatype: DType = DType.FLOAT32,
) -> Value:
    if min(bands, length, sample_rate) < 1 or not 0 <= low_hertz <= high_hertz <= sample_rate / 2:
        raise ShapeError(f"{bands} bands in {low_hertz}-{high_hertz} Hz need more of a spectrum")
    check_made("a filter bank", length // 2 + 1, bands)
    # Even steps of log(1 + f / 700) are even steps of mel.
    low, high = np.log1p(np.array([low_hertz, high_hertz]) / 700)
    hertz = 700 * np.expm1(np.linspace(low, high, bands + 2, endpoint=False))
    edges = (length + 1) * hertz // sample_rate
    start, peak, end = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slope = 1 / np.maximum(np.where(bins < peak, peak - start, end - peak), 1)
    return op.constant(np.maximum(1 - np.abs(bins - peak) * slope, 0), output_datatype)
