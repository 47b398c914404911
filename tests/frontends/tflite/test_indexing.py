import math

import numpy as np
import pytest

from tests.frontends.tflite.cases import typed

each_type = pytest.mark.parametrize("dtype", ["float32", "int32", "int64", "qint8", "quint8"])


def coordinates(c, count, sizes):
    """Rows of coordinates within `sizes`."""
    return np.stack([c.numbers(count, "int32", 0, size - 1) for size in sizes], axis=-1)


@each_type
def test_gather(cases, dtype):
    for c in cases:
        shape = c.shape()
        axis = c.axis(len(shape))
        batch = c.between(0, axis % len(shape))
        index_shape = shape[:batch] + c.shape(0, 2)
        indices = c.random(index_shape, c.pick("int32", "int64"), 0, shape[axis] - 1)
        if batch < len(index_shape) and c.flag():
            batch -= len(index_shape)
        inputs = [c.random(shape, dtype), indices]
        c.check("GATHER", inputs, "GatherOptions", gives=dtype, axis=axis, batch_dims=batch)


@each_type
def test_gather_nd(cases, dtype):
    for c in cases:
        shape = c.shape()
        indices = coordinates(c, c.shape(0, 2), shape[: c.between(1, len(shape))])
        c.check("GATHER_ND", [c.random(shape, dtype), c.feed(indices)], gives=dtype)


@pytest.mark.parametrize("table", ["float", "one scale", "a scale for each row"])
def test_embedding_lookup(cases, table):
    for c in cases:
        shape = [7, *c.shape(1, 2)]
        scale = c.rng.uniform(0.1, 1, 1 if table == "one scale" else 7)
        codes = c.numbers(shape, "int8")
        rows = c.weights(*shape) if table == "float" else c.constant(codes, scale=scale)
        c.check("EMBEDDING_LOOKUP", [c.random([c.between(1, 9)], "int32", 0, 6), rows])


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64", "bool", "qint8"])
def test_scatter_nd_sums_repeats(cases, dtype):
    for c in cases:
        shape, count = c.shape(), c.shape(1, 2)
        named = c.between(1, len(shape))
        indices = c.feed(coordinates(c, count, shape[:named]))
        updates = c.random(count + shape[named:], dtype, -4, 4)
        c.check("SCATTER_ND", [indices, updates, c.integers(shape)], gives=dtype)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_sparse_to_dense(cases, dtype):
    for c in cases:
        shape = c.shape()
        count = c.between(1, math.prod(shape))
        indices = np.argwhere(np.ones(shape))[c.rng.permutation(math.prod(shape))[:count]]
        indices = c.feed(indices.astype(np.int32)[:, 0 if len(shape) == 1 else slice(None)])
        values, default = c.random(c.pick([], [count]), dtype), c.random([], dtype)
        inputs = [indices, c.integers(shape), values, default]
        c.check("SPARSE_TO_DENSE", inputs, "SparseToDenseOptions", gives=dtype)


@pytest.mark.parametrize("dtype", ["float32", "int32", "bool", "qint8"])
def test_dynamic_update_slice_clamps_its_start(cases, dtype):
    for c in cases:
        shape = c.shape()
        update = c.random([c.pick(n, c.between(1, n)) for n in shape], dtype)
        inputs = [c.random(shape, dtype), update, c.random([len(shape)], "int32", -2, 6)]
        c.check("DYNAMIC_UPDATE_SLICE", inputs, gives=dtype)


@pytest.mark.parametrize(("kind", "dtype"), typed({"SUM PROD MAX MIN": "float32 int32"}))
def test_unsorted_segments(cases, kind, dtype):
    for c in cases:
        shape, count = c.shape(1, 3), c.between(1, 6)
        ids = c.random(shape[: c.between(1, len(shape))], "int32", -2, count - 1)
        inputs = [c.random(shape, dtype, -2, 2), ids, c.integers(count)]
        c.check(f"UNSORTED_SEGMENT_{kind}", inputs, gives=dtype)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_segment_sum(cases, dtype):
    for c in cases:
        shape = c.shape()
        ids = np.cumsum([0, *c.numbers([shape[0] - 1], "bool")])
        c.check("SEGMENT_SUM", [c.random(shape, dtype), c.integers(ids)], gives=dtype)


@pytest.mark.parametrize("dtype", ["float32", "int32", "bool"])
def test_one_hot(cases, dtype):
    for c in cases:
        shape, depth = c.shape(0, 3), c.between(1, 5)
        indices = c.random(shape, c.pick("int32", "int64"), -1, depth)
        inputs = [indices, c.integers(depth), c.random([], dtype), c.random([], dtype)]
        c.check("ONE_HOT", inputs, "OneHotOptions", gives=dtype, axis=c.between(-1, len(shape)))


@pytest.mark.parametrize("dtype", ["float32", "int32", "quint8"])
def test_reverse_sequence(cases, dtype):
    for c in cases:
        shape = c.shape(2)
        time, batch = c.rng.permutation(len(shape))[:2].tolist()
        inputs = [c.random(shape, dtype), c.random([shape[batch]], "int32", 0, shape[time])]
        axes = {"seq_dim": time, "batch_dim": batch}
        c.check("REVERSE_SEQUENCE", inputs, "ReverseSequenceOptions", gives=dtype, **axes)


@each_type
def test_matrix_diag(cases, dtype):
    for c in cases:
        c.check("MATRIX_DIAG", [c.random(c.shape(1, 3), dtype)], gives=dtype)


@each_type
def test_matrix_set_diag(cases, dtype):
    for c in cases:
        shape = c.shape(2)
        diagonals = c.random([*shape[:-2], min(shape[-2:])], dtype)
        c.check("MATRIX_SET_DIAG", [c.random(shape, dtype), diagonals], gives=dtype)
