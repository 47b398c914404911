"""Kernels of the matrix products, and of attention."""

import math

import numpy as np

from graphir.layers import Attention, FullyConnected, MatMul, Softmax
from graphir.layers.attention import mask_and_lengths
from graphir.reference.dispatch import ref_kernel
from graphir.reference.numbers import matmul
from graphir.reference.reduction import softmax
from graphir.tensor import Array, TensorInfo


@ref_kernel
def fully_connected(layer: FullyConnected, x: Array, w: Array, bias: Array | None = None) -> Array:
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    y = matmul(rows, w.T).reshape(*x.shape[:-1], len(w))
    return y if bias is None else y + bias


@ref_kernel
def matrix_product(layer: MatMul, a: Array, b: Array) -> Array:
    return matmul(a, b)


@ref_kernel
def attention(layer: Attention, q: Array, k: Array, v: Array, *limits: Array) -> Array:
    mask, lengths = mask_and_lengths(limits, lambda x: TensorInfo(x.shape, x.dtype))
    if layer.group_size > 1:
        k, v = (x.repeat(layer.group_size, axis=-3) for x in (k, v))
    scores = layer.scale * (q @ k.mT)
    if layer.softcap is not None:
        scores = layer.softcap * np.tanh(scores / layer.softcap)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    queries, keys = scores.shape[-2:]
    ends = np.array(keys) if lengths is None else lengths.astype(np.int64)
    if layer.causal:
        ends = ends - np.arange(queries)[::-1, None]
    starts = 0 if layer.window is None else ends - layer.window
    scores = np.where((starts <= np.arange(keys)) & (np.arange(keys) < ends), scores, -np.inf)
    shares = softmax(Softmax(axis=scores.ndim - 1), scores)
    if layer.blind != "nan":
        is_blind = (scores == -np.inf).all(-1, keepdims=True)
        shares = np.where(is_blind, 1 / max(keys, 1) if layer.blind == "mean" else 0, shares)
    return np.asarray(shares @ v)
