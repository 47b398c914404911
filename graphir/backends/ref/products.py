"""Kernels of the matrix products, and of attention."""

import math

import numpy as np

from graphir.backends.ref.dispatch import ref_kernel
from graphir.backends.ref.numbers import matmul
from graphir.backends.ref.reduction import softmax
from graphir.layers import Attention, FullyConnected, MatMul, Softmax
from graphir.tensor import Array


@ref_kernel
def fully_connected(layer: FullyConnected, x: Array, w: Array, bias: Array | None = None) -> Array:
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    y = matmul(rows, w.T).reshape(*x.shape[:-1], len(w))
    return y if bias is None else y + bias


@ref_kernel
def matrix_product(layer: MatMul, a: Array, b: Array) -> Array:
    return matmul(a, b)


@ref_kernel
def attention(layer: Attention, q: Array, k: Array, v: Array, mask: Array | None = None) -> Array:
    scores = layer.scale * (q @ k.mT)
    if mask is not None:
        scores = scores + mask
    return np.asarray(softmax(Softmax(axis=scores.ndim - 1), scores) @ v)
