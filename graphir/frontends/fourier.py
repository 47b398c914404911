"""Fourier transforms of any length, as a few products with small constant matrices.

Long ones are split by Cooley and Tukey's method, and those of a large prime length become a
convolution by Bluestein's. So does an open length, whose waves are worked out during the run.
The products reach each backend's fastest kernels.
"""

import math

import numpy as np

from graphir.frontends.shapes import counted
from graphir.graph import Value
from graphir.layers import Binary, Concat, FullyConnected, Pad, SizeTensor, Slice
from graphir.layers.composing import cast, unary
from graphir.limits import check_made
from graphir.sizes import is_open, smaller
from graphir.sizes.multiples import ceil_div
from graphir.tensor import Array, DType

_USUAL_RADIX, _LARGEST_RADIX = 32, 64
# Up to this length, one matrix is cheaper than Bluestein's two transforms of twice the length.
_LONGEST_UNSPLIT = 256
# An open length is padded to whole blocks, across which the transform is one matrix.
_BLOCK = 4096


def transform(x: Value, length: int, inverse: bool = False, onesided: bool = False) -> Value:
    """Along the last but one axis of x [..., samples, 1 or 2 parts], cut or padded to `length`.

    The result is [..., bins, 2]; or for a one-sided inverse, [..., length, 1].
    """
    check_made("a table of waves", 1 if is_open(length) else length, 4)
    half = length // 2 + 1
    from_half = inverse and onesided
    x = _fitted(x, -2, half if from_half else length)
    *batch, samples, parts = x.shape
    if not is_open(length) and _radix(length) == length:
        matrix = _matrix(length, parts, inverse, onesided)
        y = _times_rows(x.reshape((*batch, samples * parts)), matrix.reshape(-1, samples * parts))
        return y.reshape((*batch, *matrix.shape[:2]))
    z = x.reshape((math.prod(batch), samples, parts)).transpose((0, 2, 1))
    if from_half:
        # Each bin but the ends also stands for its mirror image, which has the same real part.
        twice = _remainder(counted(z.graph, half) * 2, length)
        doubled = z.graph.add(Binary(function="minimum"), *z.graph.operands(twice, 1, like=twice))
        z = _fitted(z * cast(doubled + 1, z.info.dtype), -1, length)
    if is_open(length):
        z = _of_open_length(z, 1) / _number(z, length) if inverse else _of_open_length(z, -1)
    else:
        z = _planar(z, 1, 1 / length) if inverse else _planar(z, -1, 1)
    z = z[:, :1] if from_half else _first(z, half) if onesided else z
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


def _of_open_length(z: Value, sign: int) -> Value:
    """Like `_by_chirps`. Its spectra stay in the order in which the blocks leave them."""
    (rows, parts, n), graph, dtype = z.shape, z.graph, z.info.dtype
    blocks = ceil_div(2 * n, _BLOCK)
    places, each_block = counted(graph, blocks * _BLOCK), counted(graph, blocks)
    distances = graph.add(
        Binary(function="minimum"), places, _number(places, places.shape[0]) - places
    )
    chirp_cos, chirp_sin = _cos_and_sin(distances * distances * sign, 2 * n, dtype)
    cos, sin = _cos_and_sin(each_block[:, None] * each_block, blocks, dtype)
    turns = each_block[:, None, None] * np.arange(_BLOCK)
    turn_cos, turn_sin = _cos_and_sin(turns, blocks * _BLOCK, dtype)

    def across_blocks(x: Value, sign: int) -> Value:
        flat = (x.shape[0], blocks, 2 * _BLOCK)
        return (cos @ x.reshape(flat) + sin @ _times_i(x, sign).reshape(flat)).reshape(x.shape)

    def within_blocks(x: Value, sign: int) -> Value:
        return _planar(x.reshape((x.shape[0] * blocks, 2, _BLOCK)), sign, 1).reshape(x.shape)

    def spectrum(x: Value) -> Value:
        x = across_blocks(x.reshape((x.shape[0], 2, blocks, _BLOCK)).transpose((0, 2, 1, 3)), -1)
        return within_blocks(x * turn_cos + _times_i(x, -1) * turn_sin, -1)

    def chirped(x: Value) -> Value:
        return x * _first(chirp_cos, n) + _times_i(x) * _first(chirp_sin, n)

    z = chirped(_fitted(z, 1, 2) if parts == 1 else z)
    signal = spectrum(graph.add(Pad(padding=((0, 0), (0, 0), (0, blocks * _BLOCK - n))), z))
    taps = spectrum(graph.add(Concat(axis=1), chirp_cos[None, None], -chirp_sin[None, None]))
    z = within_blocks(signal * taps[:, :, :1] + _times_i(signal) * taps[:, :, 1:], 1)
    z = across_blocks(z * turn_cos + _times_i(z) * turn_sin, 1).transpose((0, 2, 1, 3))
    z = _first(z.reshape((rows, 2, blocks * _BLOCK)), n)
    return chirped(z) / _number(z, blocks * _BLOCK)


def _cos_and_sin(steps: Value, period: int, dtype: DType) -> tuple[Value, Value]:
    """Of whole steps of a turn. Whole turns go first, while that is exact."""
    rest = cast(_remainder(steps, period), dtype)
    angles = rest / _number(rest, period) * (2 * math.pi)
    return unary("cos", angles), unary("sin", angles)


def _remainder(x: Value, size: int) -> Value:
    return x.graph.add(Binary(function="floor_mod"), x, _number(x, size))


def _number(like: Value, size: int) -> Value:
    return like.graph.add(SizeTensor(sizes=(size,), shape=(), dtype=like.info.dtype))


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


def _times_i(z: Value, sign: int = 1) -> Value:
    return z[..., ::-1, :] * np.array([[-sign], [sign]])


def _times_rows(x: Value, matrix: Array) -> Value:
    return x.graph.add(FullyConnected(), *x.graph.operands(x, matrix, like=x))


def _fitted(x: Value, axis: int, size: int) -> Value:
    """Cut, or padded with zeros."""
    axis = x.info.axis(axis)
    if x.shape[axis] == size:
        return x
    x = _first(x, smaller(x.shape[axis], size), axis)
    padding = tuple((0, size - n if at == axis else 0) for at, n in enumerate(x.shape))
    return x.graph.add(Pad(padding=padding), x)


def _first(x: Value, count: int, axis: int = -1) -> Value:
    sizes = tuple(count if at == x.info.axis(axis) else n for at, n in enumerate(x.shape))
    return x.graph.add(Slice(starts=(0,) * len(sizes), sizes=sizes, steps=(1,) * len(sizes)), x)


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
