"""Fourier transforms, and the ways back from complex to real tensors."""

from graphir.errors import ShapeError
from graphir.frontends.fourier import transform
from graphir.frontends.tflite.conversion import Complex, Operator, converts
from graphir.graph import Value
from graphir.layers import Unary
from graphir.sizes import at_least


@converts("RFFT2D")
def rfft_2d(op: Operator) -> Complex:
    height, width = op.sizes(1, 2)
    if not (at_least(height, 1) and at_least(width, 1)):
        raise ShapeError(f"the transform's lengths must be positive, not {height} and {width}")
    z = transform(op.input(0)[..., :height, :, None], width, onesided=True)
    if not height == z.shape[-3] == 1:
        swap = (*range(z.info.rank - 3), -2, -3, -1)
        z = transform(z.transpose(swap), height).transpose(swap)
    return Complex(z[..., 0], z[..., 1])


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
