import math

import numpy as np
import pytest

TYPES = ["float32", "int32", "qint8", "quint8"]
each_type = pytest.mark.parametrize("dtype", TYPES)
each_wider_type = pytest.mark.parametrize("dtype", [*TYPES, "int64", "qint16", "bool"])


@each_wider_type
def test_reshape_by_input_or_option(cases, dtype):
    for c in cases:
        shape = c.shape()
        target = c.rng.permutation([*shape, 1]).tolist()
        target[c.axis(len(target))] = -1
        x = c.random(shape, dtype)
        if c.flag():
            c.check("RESHAPE", [x, c.integers(target)], gives=dtype)
        else:
            c.check("RESHAPE", [x], "ReshapeOptions", gives=dtype, new_shape=target)


@each_type
def test_squeeze(cases, dtype):
    for c in cases:
        x = c.random([1, c.between(1, 3), 1, c.between(1, 3)], dtype)
        axes = c.pick([], [0], [-2], [2, 0])
        c.check("SQUEEZE", [x], "SqueezeOptions", gives=dtype, squeeze_dims=axes)


@each_type
def test_expand_dims(cases, dtype):
    for c in cases:
        shape = c.shape(0)
        inputs = [c.random(shape, dtype), c.integers(c.axis(len(shape) + 1))]
        c.check("EXPAND_DIMS", inputs, gives=dtype)


@each_wider_type
def test_transpose(cases, dtype):
    for c in cases:
        shape = c.shape(1, 5)
        perm = c.integers(c.rng.permutation(len(shape)))
        c.check("TRANSPOSE", [c.random(shape, dtype), perm], gives=dtype)


@each_wider_type
def test_concatenation(cases, dtype):
    for c in cases:
        shape, parts = c.shape(), []
        axis = c.axis(len(shape))
        for _ in range(c.between(1, 4)):
            shape[axis] = c.between(1, 4)
            parts.append(c.random(shape, dtype))
        c.check("CONCATENATION", parts, "ConcatenationOptions", gives=dtype, axis=axis)


@each_type
def test_pack(cases, dtype):
    for c in cases:
        shape, count = c.shape(0, 3), c.between(1, 4)
        parts, axis = [c.random(shape, dtype) for _ in range(count)], c.axis(len(shape) + 1)
        c.check("PACK", parts, "PackOptions", gives=dtype, values_count=count, axis=axis)


@each_type
def test_unpack(cases, dtype):
    for c in cases:
        shape = c.shape()
        axis = c.axis(len(shape))
        x, count = c.random(shape, dtype), shape[axis]
        c.check("UNPACK", [x], "UnpackOptions", gives=[dtype] * count, num=count, axis=axis)


@each_type
def test_split(cases, dtype):
    for c in cases:
        shape, count = c.shape(), c.between(1, 3)
        axis = c.axis(len(shape))
        shape[axis] *= count
        inputs = [c.integers(axis), c.random(shape, dtype)]
        c.check("SPLIT", inputs, "SplitOptions", gives=[dtype] * count, num_splits=count)


@each_type
def test_split_v(cases, dtype):
    for c in cases:
        shape, sizes = c.shape(), c.shape()
        axis, count = c.axis(len(shape)), len(sizes)
        shape[axis] = sum(sizes)
        if c.flag():
            sizes[c.axis(count)] = -1
        inputs = [c.random(shape, dtype), c.integers(sizes), c.integers(axis)]
        c.check("SPLIT_V", inputs, "SplitVOptions", gives=[dtype] * count, num_splits=count)


@each_wider_type
def test_slice(cases, dtype):
    for c in cases:
        shape, index_type = c.shape(1, 5), c.pick("int32", "int64")
        starts = [c.between(0, n - 1) for n in shape]
        sizes = [c.pick(-1, c.between(1, n - a)) for n, a in zip(shape, starts, strict=True)]
        bounds = [c.integers(numbers, index_type) for numbers in (starts, sizes)]
        c.check("SLICE", [c.random(shape, dtype), *bounds], gives=dtype)


@each_wider_type
def test_strided_slice(cases, dtype):
    for c in cases:
        shape = [size + 2 for size in c.shape()]
        count = c.between(1, len(shape))
        masks = {f"{n}_mask": c.between(0, 2**count - 1) for n in ("begin", "end", "shrink_axis")}
        steps = [
            1 if masks["shrink_axis_mask"] >> i & 1 else c.pick(1, 2, -1, -2) for i in range(count)
        ]
        starts = [c.pick(0, 1, -3) if step > 0 else c.pick(-1, 2) for step in steps]
        ends = [c.pick(2, -1, 99) if step > 0 else c.pick(0, -99) for step in steps]
        inputs = [c.random(shape, dtype), *map(c.integers, (starts, ends, steps))]
        c.check("STRIDED_SLICE", inputs, "StridedSliceOptions", gives=dtype, **masks)


@pytest.mark.parametrize(
    "masks",
    [
        {"ellipsis_mask": 1},
        {"ellipsis_mask": 2, "shrink_axis_mask": 4},
        {"new_axis_mask": 2},
        {"new_axis_mask": 4, "ellipsis_mask": 1, "end_mask": 2},
        {"new_axis_mask": 5, "ellipsis_mask": 2},
        {"offset": True},
    ],
    ids=str,
)
def test_strided_slice_with_ellipsis_new_axes_or_offsets(cases, masks):
    c = cases[0]
    inputs = [
        c.random([4, 5, 6] if "offset" in masks else [4, 5, 6, 5]),
        *map(c.integers, ([1, 1, 2], [3, 4, 4], [1, 2, 1])),
    ]
    c.check("STRIDED_SLICE", inputs, "StridedSliceOptions", **masks)


@each_wider_type
def test_reverse(cases, dtype):
    for c in cases:
        shape = c.shape()
        first = c.between(0, len(shape) - 1)
        axes = range(first, c.between(first, len(shape) - 1) + 1)
        c.check("REVERSE_V2", [c.random(shape, dtype), c.integers(axes)], gives=dtype)


@pytest.mark.parametrize("dtype", [*TYPES, "int64", "qint16"])
@pytest.mark.parametrize("kind", ["PAD", "PADV2"])
def test_pad(cases, kind, dtype):
    for c in cases:
        shape = c.shape()
        inputs = [c.random(shape, dtype), c.constant(c.numbers([len(shape), 2], "int32", 0, 3))]
        if kind == "PADV2":
            inputs.append(c.constant(c.numbers([1], dtype), **c.quantization(dtype)))
        c.check(kind, inputs, gives=dtype)


@each_type
def test_mirror_pad(cases, dtype):
    for c in cases:
        shape, mode = c.shape(), c.pick(0, 1)
        padding = [[c.between(0, n - 1 + mode) for _ in range(2)] for n in shape]
        inputs = [c.random(shape, dtype), c.integers(padding)]
        c.check("MIRROR_PAD", inputs, "MirrorPadOptions", gives=dtype, mode=mode)


@each_type
def test_tile(cases, dtype):
    for c in cases:
        shape = c.shape()
        repeats = c.constant(c.numbers([len(shape)], c.pick("int32", "int64"), 1, 3))
        c.check("TILE", [c.random(shape, dtype), repeats], gives=dtype)


@each_type
def test_broadcast_to(cases, dtype):
    for c in cases:
        first, second = c.broadcast_pair()
        target = c.integers([2, *np.broadcast_shapes(first, second)])
        c.check("BROADCAST_TO", [c.random(first, dtype), target], gives=dtype)


@each_type
@pytest.mark.parametrize("kind", ["SPACE_TO_DEPTH", "DEPTH_TO_SPACE"])
def test_space_and_depth(cases, kind, dtype):
    for c in cases:
        block = c.between(1, 3)
        factors = (1, block, block, 1) if kind == "SPACE_TO_DEPTH" else (1, 1, 1, block * block)
        x = c.random(np.multiply(c.shape(4), factors), dtype)
        options = kind.title().replace("_", "") + "Options"
        c.check(kind, [x], options, gives=dtype, block_size=block)


@each_type
def test_space_to_batch(cases, dtype):
    for c in cases:
        shape = c.shape(3)
        blocks = [c.between(1, 3) for _ in shape[2:]]
        before = [c.between(0, 2) for _ in blocks]
        after = -np.add(shape[1:-1], before) % blocks
        inputs = [c.random(shape, dtype), c.integers(blocks), c.integers(np.c_[before, after])]
        c.check("SPACE_TO_BATCH_ND", inputs, gives=dtype)


@each_type
def test_batch_to_space(cases, dtype):
    for c in cases:
        shape = [size + 2 for size in c.shape(3)]
        blocks = [c.between(1, 3) for _ in shape[2:]]
        shape[0] = math.prod(blocks) * c.between(1, 2)
        crops = c.constant(c.numbers([len(blocks), 2], "int32", 0, 1))
        inputs = [c.random(shape, dtype), c.integers(blocks), crops]
        c.check("BATCH_TO_SPACE_ND", inputs, gives=dtype)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_shape(cases, dtype):
    for c in cases:
        out_type = {"int32": 2, "int64": 4}[dtype]
        c.check("SHAPE", [c.random(c.shape())], "ShapeOptions", gives=dtype, out_type=out_type)


def test_rank(cases):
    for c in cases:
        c.check("RANK", [c.random(c.shape(0))], gives="int32")


def test_broadcast_args(cases):
    for c in cases:
        shapes = [c.integers([1, *shape]) for shape in c.broadcast_pair()]
        c.check("BROADCAST_ARGS", shapes, gives="int32")


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64", "bool", "qint8"])
def test_fill(cases, dtype):
    for c in cases:
        c.check("FILL", [c.integers(c.shape()), c.random([], dtype)], gives=dtype)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_range(cases, dtype):
    for c in cases:
        sign = c.pick(1, -1)
        limits = [(-9, 0), (1, 30), (1, 4)]
        bounds = [np.asarray(sign * c.numbers([], dtype, *pair)) for pair in limits]
        c.check("RANGE", [c.pick(c.feed, c.constant)(x) for x in bounds], gives=dtype)
