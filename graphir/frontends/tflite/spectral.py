"""Fourier transforms, and the ways back from complex to real tensors."""

import numpy as np

from graphir.errors import ShapeError, UnsupportedError
from graphir.frontends.tflite.conversion import Complex, Operator, converts
from graphir.graph import Value
from graphir.layers import Unary
from graphir.tensor import Array

# A transform is a matrix product, whose matrix grows with the square of the length.
_LONGEST_TRANSFORM = 8192


def _waves(length: int, samples: int, frequencies: int) -> tuple[Array, Array]:
    """The real and imaginary parts of the transform's matrix, as [samples, frequencies]."""
    turns = np.outer(np.arange(samples), np.arange(frequencies)) % length
    angles = -2 * np.pi / length * np.arange(length)
    return np.cos(angles).astype(np.float32)[turns], np.sin(angles).astype(np.float32)[turns]


@converts("RFFT2D")
def rfft_2d(op: Operator) -> Complex:
    height, width = op.integers(1, 2)
    if min(height, width) < 1:
        raise ShapeError(f"the transform's lengths must be positive, not {height} and {width}")
    if max(height, width) > _LONGEST_TRANSFORM:
        raise UnsupportedError(f"transforms of over {_LONGEST_TRANSFORM} points are not supported")
    # Longer inputs are cropped. Shorter ones count as padded with zeros, which add nothing.
    x = op.input(0)[..., :height, :width]
    real, imaginary = (x @ waves for waves in _waves(width, x.shape[-1], width // 2 + 1))
    if height == x.shape[-2] == 1:
        return Complex(real, imaginary)
    cos, sin = op.graph.operands(*(w.T for w in _waves(height, x.shape[-2], height)), like=x)
    return Complex(cos @ real - sin @ imaginary, sin @ real + cos @ imaginary)


@converts("REAL")
def real_part(op: Operator) -> Value:
    return op.content(0, Complex).real


@converts("IMAG")
def imaginary_part(op: Operator) -> Value:
    return op.content(0, Complex).imaginary


@converts("COMPLEX_ABS")
def magnitude(op: Operator) -> Value:
    z = op.content(0, Complex)
    return op.add(Unary(function="sqrt"), z.real * z.real + z.imaginary * z.imaginary)
