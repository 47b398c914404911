"""Expands weights that a file stores in its sparse format."""

import math
from typing import Any

import numpy as np
import tflite

from graphir.errors import FileError
from graphir.limits import check_made
from graphir.tensor import Array, Shape

_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def densify(values: Array, shape: Shape, sparsity: Any) -> Array:
    """The dense tensor whose stored elements are `values`.

    Some axes are cut into blocks, each of which adds an inner axis. The axes are then walked in
    a given order, and each either has all its indices or lists those in use, as in CSR.
    """
    order = sparsity.TraversalOrderAsNumpy().tolist() if sparsity.TraversalOrderLength() else []
    blocked = sparsity.BlockMapAsNumpy().tolist() if sparsity.BlockMapLength() else []
    rank = len(shape)
    if (
        sorted(order) != list(range(rank + len(blocked)))
        or sparsity.DimMetadataLength() != len(order)
        or len(set(blocked) & set(range(rank))) != len(blocked)
    ):
        raise FileError(f"sparse order {order[:8]} and blocks {blocked[:8]} do not fit {shape}")
    check_made("a sparse tensor", *shape)
    levels = {axis: sparsity.DimMetadata(level) for level, axis in enumerate(order)}
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = levels[inner].DenseSize()
        if block < 1 or shape[axis] % block:
            raise FileError(f"sparse blocks of {block} do not divide axis {axis} of {shape}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block

    places = np.zeros(1, np.int64)
    for axis, level in levels.items():
        places = _descend(places, level, sizes[axis], strides[axis])
    if places.size > values.size:
        raise FileError(f"has {places.size} sparse indices, but only {values.size} values")
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[places] = values[: places.size]
    return dense.reshape(shape)


def _descend(places: Array, level: Any, size: int, stride: int) -> Array:
    """The flat offsets of the stored entries one axis further in."""
    if level.Format() == tflite.DimensionType.DENSE:
        if level.DenseSize() != size:
            raise FileError(f"a dense axis of size {size} is stored with {level.DenseSize()}")
        return (places[:, None] + stride * np.arange(size)).ravel()
    segments = _index_vector(level.ArraySegmentsType(), level.ArraySegments())
    indices = _index_vector(level.ArrayIndicesType(), level.ArrayIndices())
    counts = np.diff(segments)
    if (
        segments.size != places.size + 1
        or (segments[0], segments[-1]) != (0, indices.size)
        or not np.all((counts >= 0) & (counts <= size))
        or not np.all((indices >= 0) & (indices < size))
    ):
        raise FileError(f"sparse segments or indices do not fit an axis of size {size}")
    return np.asarray(np.repeat(places, counts) + stride * indices)


def _index_vector(kind: int, table: Any) -> Array:
    if table is None or kind not in _INDEX_VECTORS:
        raise FileError("a sparse axis lacks its indices")
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy() if vector.ValuesLength() else [], np.int64)
