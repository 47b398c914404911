"""Kernels that combine elements along axes. Floats are summed in float64."""

import math

import numpy as np

from graphir.layers import ArgReduce, CumSum, Reduce, Softmax, TopK
from graphir.reference.dispatch import StoredTensor, ref_kernel, stored_kernel
from graphir.reference.numbers import divide, limits
from graphir.tensor import Array


def _wide(x: Array) -> Array:
    """x in the 64-bit type of its kind."""
    return x.astype(f"{x.dtype.kind}8")


@ref_kernel
def reduce(layer: Reduce, x: Array) -> Array:
    axes, keep = layer.axes, layer.keep_dims
    lowest, highest = limits(x.dtype)
    match layer.function:
        case "max":
            return np.asarray(x.max(axes, keepdims=keep, initial=lowest))
        case "min":
            return np.asarray(x.min(axes, keepdims=keep, initial=highest))
        case "prod":
            return np.asarray(_wide(x).prod(axes, keepdims=keep))
        case "sum":
            return np.asarray(_wide(x).sum(axes, keepdims=keep))
        case "mean":
            total = np.asarray(_wide(x).sum(axes, keepdims=keep))
            return divide(total, np.array(math.prod(x.shape[i] for i in axes), total.dtype))


@ref_kernel
def arg_reduce(layer: ArgReduce, x: Array) -> Array:
    find = np.argmax if layer.function == "max" else np.argmin
    if layer.last:
        from_end = find(np.flip(x, layer.axis), layer.axis, keepdims=layer.keep_dims)
        return np.asarray(x.shape[layer.axis] - 1 - from_end)
    return np.asarray(find(x, layer.axis, keepdims=layer.keep_dims))


@ref_kernel
def softmax(layer: Softmax, x: Array) -> Array:
    logits = layer.beta * _wide(x)
    shifted = logits - logits.max(layer.axis, keepdims=True, initial=-np.inf)
    powers = np.exp(shifted)
    if not layer.log:
        return np.asarray(powers / powers.sum(layer.axis, keepdims=True), x.dtype)
    # The largest power is exactly 1. Kept out of the sum, it cannot swallow the small ones.
    is_peak = shifted == 0
    rest = np.where(is_peak, 0, powers).sum(layer.axis, keepdims=True)
    return np.asarray(
        shifted - np.log1p(rest + (is_peak.sum(layer.axis, keepdims=True) - 1)), x.dtype
    )


@stored_kernel
def top_k(layer: TopK, x: StoredTensor) -> tuple[Array, Array]:
    axis = layer.axis
    if layer.largest:
        # Sorted backward and then turned round, equals keep their order.
        from_end = np.argsort(np.flip(x.real, axis), axis, stable=True)
        order = np.flip(x.info.shape[axis] - 1 - from_end, axis)
    else:
        order = np.argsort(x.real, axis, stable=True)
    indices = order.take(np.arange(layer.k), axis)
    return np.take_along_axis(x.data, indices, axis), indices


@ref_kernel
def cumulative_sum(layer: CumSum, x: Array) -> Array:
    combine = np.multiply if layer.product else np.add
    direction = -1 if layer.reverse else 1
    terms = np.moveaxis(_wide(x), layer.axis, 0)[::direction]
    if layer.exclusive:
        terms = np.concatenate([np.full_like(terms[:1], combine.identity), terms[:-1]])
    return np.moveaxis(combine.accumulate(terms)[::direction], 0, layer.axis)
