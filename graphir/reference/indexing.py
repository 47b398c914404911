"""Kernels of the gathers and scatters."""

import numpy as np

from graphir.errors import InputError
from graphir.layers import Gather, GatherElements, GatherNd, ScatterElements, ScatterNd
from graphir.layers.indexing import Scatter
from graphir.reference.dispatch import StoredTensor, ref_kernel, stored_kernel
from graphir.tensor import Array, Shape

_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@stored_kernel
def gather(layer: Gather, x: StoredTensor, indices: StoredTensor) -> Array:
    shape, axis, batch = x.info.shape, layer.axis, layer.batch_dims
    picks = _checked(indices.data, shape, axis)
    (result,) = layer.infer(x.info, indices.info)
    y = np.empty(result.shape, x.data.dtype)
    for sample in np.ndindex(shape[:batch]):
        y[sample] = np.take(x.data[sample], picks[sample], axis - batch)
    return y


@stored_kernel
def gather_elements(layer: GatherElements, x: StoredTensor, indices: StoredTensor) -> Array:
    return x.data[_elements(x.info.shape, indices.data, layer.axis)]


@stored_kernel
def gather_nd(layer: GatherNd, x: StoredTensor, indices: StoredTensor) -> Array:
    return x.data[None][_slices(x.info.shape, indices.data, layer.batch_dims)]


@ref_kernel
def scatter_elements(layer: ScatterElements, x: Array, indices: Array, updates: Array) -> Array:
    return _updated(layer, x, _elements(x.shape, indices, layer.axis), updates)


@ref_kernel
def scatter_nd(layer: ScatterNd, x: Array, indices: Array, updates: Array) -> Array:
    return np.asarray(_updated(layer, x[None], _slices(x.shape, indices, 0), updates)[0])


def _updated(layer: Scatter, x: Array, places: tuple[Array, ...], updates: Array) -> Array:
    y = x.copy()
    if layer.reduction == "none":
        y[places] = updates
    else:
        _REDUCTIONS[layer.reduction].at(y, places, updates)
    return y


def _elements(shape: Shape, indices: Array, axis: int) -> tuple[Array, ...]:
    """The coordinates of the elements that the indices name."""
    own = np.indices(indices.shape, sparse=True)
    return (*own[:axis], _checked(indices, shape, axis), *own[axis + 1 :])


def _slices(shape: Shape, indices: Array, batch: int) -> tuple[Array, ...]:
    """The coordinates of the slices that the rows name, in a tensor with one more axis in front.

    That axis gives the result its shape even if the rows are empty.
    """
    rows = indices.shape[:-1]
    named = (_checked(indices[..., i], shape, batch + i) for i in range(indices.shape[-1]))
    return (np.zeros(rows, np.int64), *np.indices(rows, sparse=True)[:batch], *named)


def _checked(indices: Array, shape: Shape, axis: int) -> Array:
    outside = indices[(indices < -shape[axis]) | (indices >= shape[axis])]
    if outside.size:
        raise InputError(f"index {outside[0]} is out of range for axis {axis} of shape {shape}")
    return indices.astype(np.int64)
