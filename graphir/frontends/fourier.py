"""Fourier transforms of any length, as a few products with small constant matrices.

Long ones are split by Cooley and Tukey's method, and those of a large prime length become a
convolution by Bluestein's. The products reach each backend's fastest kernels.
"""

import math

import numpy as np

from graphir.graph import Value
from graphir.layers import FullyConnected, Pad
from graphir.limits import check_made
from graphir.tensor import Array

_USUAL_RADIX, _LARGEST_RADIX = 32, 64
# Up to this length, one matrix is cheaper than Bluestein's two transforms of twice the length.
_LONGEST_UNSPLIT = 256


def transform(x: Value, length: int, inverse: bool = False, onesided: bool = False) -> Value:
    """Along the last but one axis of x [..., samples, 1 or 2 parts], cut or padded to `length`.

    The result is [..., bins, 2]; or for a one-sided inverse, [..., length, 1].
    """
    check_made("a table of waves", length, 4)
    half = length // 2 + 1
    from_half = inverse and onesided
    x = _fitted(x, -2, half if from_half else length)
    *batch, samples, parts = x.shape
    if _radix(length) == length:
        matrix = _matrix(length, parts, inverse, onesided)
        y = _times_rows(x.reshape((*batch, samples * parts)), matrix.reshape(-1, samples * parts))
        return y.reshape((*batch, *matrix.shape[:2]))
    z = x.reshape((math.prod(batch), samples, parts)).transpose((0, 2, 1))
    if from_half:
        # Each bin but the ends also stands for its mirror image, which has the same real part.
        z = _fitted(z * np.where(2 * np.arange(half) % length, 2, 1), -1, length)
    z = _planar(z, 1, 1 / length) if inverse else _planar(z, -1, 1)
    z = z[:, :1] if from_half else z[..., :half] if onesided else z
    return z.transpose((0, 2, 1)).reshape((*batch, z.shape[2], z.shape[1]))


def _planar(z: Value, sign: int, gain: float) -> Value:
    """From [rows, 1 or 2 parts, n] to [rows, 2, n]. `sign` is that of the waves' exponent."""
    rows, parts, n = z.shape
    radix = _radix(n)
    if radix == 1:
        return _by_chirps(z, sign, gain)
    if radix == n:
        matrix = _real_form(_waves(n, n, sign / n) * gain, parts).reshape(2 * n, parts * n)
        return _times_rows(z.reshape((rows, parts * n)), matrix).reshape((rows, 2, n))
    rest = n // radix
    first = _real_form(_waves(radix, radix, sign / radix), parts).swapaxes(0, 1)
    (left,) = z.graph.operands(first.reshape(2 * radix, parts * radix), like=z)
    columns = (left @ z.reshape((rows, parts * radix, rest))).reshape((rows, radix, 2, rest))
    turned = _times(columns, _waves(radix, rest, sign / n)).reshape((rows * radix, 2, rest))
    spectra = _planar(turned, sign, gain).reshape((rows, radix, 2, rest))
    return spectra.transpose((0, 2, 3, 1)).reshape((rows, 2, n))


def _by_chirps(z: Value, sign: int, gain: float) -> Value:
    n = z.shape[-1]
    size = 1 << (2 * n - 2).bit_length()
    chirp = np.exp(sign * 1j * np.pi / n * (np.arange(n, dtype=np.int64) ** 2 % (2 * n)))
    taps = np.zeros(size, complex)
    taps[:n], taps[size - n + 1 :] = chirp.conj(), chirp[:0:-1].conj()
    spectrum = _planar(_fitted(_times(z, chirp), -1, size), -1, 1)
    filtered = _planar(_times(spectrum, np.fft.fft(taps)), 1, gain / size)
    return _times(filtered[..., :n], chirp)


def _radix(n: int) -> int:
    """The factor to split off: n itself for one matrix, or 1 if no small factor divides it."""
    factors = [each for each in range(2, _LARGEST_RADIX + 1) if n % each == 0]
    if n <= _LARGEST_RADIX or (not factors and n <= _LONGEST_UNSPLIT):
        return n
    even = n ** (1 / math.ceil(math.log(n, _USUAL_RADIX) - 1e-9))
    return min(factors, key=lambda each: abs(math.log(each / even)), default=1)


def _times(z: Value, factors: Array) -> Value:
    """z [..., 1 or 2 parts, n] times complex constants [..., n]."""
    real, imaginary = factors.real[..., None, :], factors.imag[..., None, :]
    if z.shape[-2] == 1:
        return z * np.concatenate([real, imaginary], axis=-2)
    return z * real + z[..., ::-1, :] * np.concatenate([-imaginary, imaginary], axis=-2)


def _times_rows(x: Value, matrix: Array) -> Value:
    return x.graph.add(FullyConnected(), *x.graph.operands(x, matrix, like=x))


def _fitted(x: Value, axis: int, size: int) -> Value:
    """Cut, or padded with zeros."""
    axis = x.info.axis(axis)
    x = x[(*[slice(None)] * axis, slice(size))]
    if x.shape[axis] == size:
        return x
    padding = tuple((0, size - n if at == axis else 0) for at, n in enumerate(x.shape))
    return x.graph.add(Pad(padding=padding), x)


def _waves(rows: int, columns: int, turn: float) -> Array:
    return np.asarray(np.exp(2j * np.pi * turn * np.outer(np.arange(rows), np.arange(columns))))


def _real_form(matrix: Array, parts: int) -> Array:
    """A complex matrix as [result's part, row, operand's part, column]."""
    blocks = np.array([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])
    return blocks[:, :parts].swapaxes(1, 2)


def _matrix(length: int, parts: int, inverse: bool, onesided: bool) -> Array:
    """[bins, their parts, samples x their parts]: the transform of each unit impulse."""
    samples = length // 2 + 1 if inverse and onesided else length
    impulses = np.kron(np.eye(samples), np.array([1, 1j][:parts], complex))
    if inverse and onesided:
        return np.fft.irfft(impulses, length, axis=0)[:, None]
    spectra = (np.fft.ifft if inverse else np.fft.fft)(impulses, length, axis=0)
    spectra = spectra[: length // 2 + 1] if onesided else spectra
    return np.stack([spectra.real, spectra.imag], axis=1)
