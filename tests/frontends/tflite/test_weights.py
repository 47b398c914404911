"""The ways in which a file can store its weights."""

import itertools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import graphir as gi
from tests.frontends.tflite.cases import assert_same
from tests.frontends.tflite.writer import compile_file, pack, run_graphir, run_litert

CONV = {"stride_h": 1, "stride_w": 1}


def test_float16_weights_fold_into_the_convolution(cases):
    c = cases[0]
    w, bias = (
        c.apply("DEQUANTIZE", [c.constant(c.numbers(shape, "float16"))])
        for shape in ([2, 1, 1, 3], [2])
    )
    y = c.apply("CONV_2D", [c.random([1, 4, 4, 3]), w, bias], "Conv2DOptions", **CONV)
    c.compare(y)
    assert list(compile_file(c.finish(y), c.folder).placement) == [f"t{y}"]


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_dynamic_range_weights(cases, kind, reference):
    """LiteRT rounds the activations to 8 bits too, so they are made to survive that."""
    shape, axis, table, options = {
        "CONV_2D": ([4, 2, 2, 4], 0, "Conv2DOptions", CONV),
        "DEPTHWISE_CONV_2D": ([1, 2, 2, 4], 3, "DepthwiseConv2DOptions", CONV),
        "FULLY_CONNECTED": ([4, 36], 0, "FullyConnectedOptions", {}),
    }[kind]
    if kind == "FULLY_CONNECTED":
        options = {"asymmetric_quantize_inputs": True}
    for c in cases:
        steps = c.numbers([1, 3, 3, 4], "int8")
        steps.flat[:2] = -128, 127
        x = c.feed(steps / np.float32(16))
        codes, scale = c.numbers(shape, "int8", -127, 127), c.rng.uniform(0.01, 0.1, 4)
        inputs = [x, c.constant(codes, scale=scale, axis=axis), c.weights(4)]
        c.check(kind, inputs, table, reference=reference, **options)


@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "EMBEDDING_LOOKUP"])
def test_old_dynamic_range_weights_are_int8_though_declared_uint8(cases, kind):
    c = cases[0]
    w = c.constant(c.numbers([4, 3], "uint8"), scale=0.01)
    if kind == "FULLY_CONNECTED":
        c.check(kind, [c.feed(np.float32([[127, -5, 40]])), w, None], "FullyConnectedOptions")
    else:
        c.check(kind, [c.feed(np.int32([3, 0, 1])), w])


def test_dynamic_range_weights_must_be_symmetric(cases):
    c = cases[0]
    w = c.constant(c.numbers([4, 3], "int8"), scale=0.01, zero_point=5)
    with pytest.raises(gi.GraphirError, match="need the zero point 0"):
        compile_file(c.finish(c.apply("FULLY_CONNECTED", [c.input([1, 3]), w])), c.folder)


def test_a_channel_of_zeros_may_have_the_scale_zero(cases):
    c = cases[0]
    w = c.constant(np.array([[0, 0], [2, 4]], np.int8), scale=[0, 0.5])
    y = c.apply("FULLY_CONNECTED", [c.input([1, 2]), w, None], "FullyConnectedOptions")
    assert run_graphir(c.finish(y), [[[1, 10]]], c.folder)[0].tolist() == [[0, 21]]


def test_int4_weights(cases):
    for c in cases:
        codes = c.numbers([3, 8], "int8", -7, 7)
        nibbles = codes.ravel().view(np.uint8) & 15
        w = c.constant(nibbles[::2] | nibbles[1::2] << 4, scale=0.02)
        c.graph.tensors[w].type, c.graph.tensors[w].shape = schema.TensorType.INT4, codes.shape
        inputs = [c.random([2, 8], "qint8"), w, None]
        c.check("FULLY_CONNECTED", inputs, "FullyConnectedOptions", gives="qint8")


def index_vector(numbers, kind):
    vector = getattr(schema, f"{kind}VectorT")()
    vector.values = numbers
    return getattr(schema.SparseIndexVector, f"{kind}Vector"), vector


def sparse_constant(c, dense, blocks, compressed):
    """`blocks` maps axes to their block sizes, and `compressed` tells which levels list indices."""
    cut = [n for axis, size in enumerate(dense.shape) for n in (size // blocks.get(axis, 1), -1)]
    cut[1::2] = [blocks.get(axis, 1) for axis in range(dense.ndim)]
    sizes = [*cut[::2], *blocks.values()]
    walked = dense.reshape(cut).transpose([*range(0, len(cut), 2), *range(1, len(cut), 2)])
    sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap = list(range(len(sizes))), list(blocks)
    sparsity.dimMetadata, parts = [], [walked.reshape(sizes)]
    for size, is_compressed in itertools.zip_longest(sizes, compressed):
        level = schema.DimensionMetadataT()
        kept = [[i for i in range(size) if p[i].any() or not is_compressed] for p in parts]
        if is_compressed:
            level.format, kind = schema.DimensionType.SPARSE_CSR, c.pick("Int32", "Uint16", "Uint8")
            segments = list(itertools.accumulate(map(len, kept), initial=0))
            level.arraySegmentsType, level.arraySegments = index_vector(segments, kind)
            indices = list(itertools.chain(*kept))
            level.arrayIndicesType, level.arrayIndices = index_vector(indices, kind)
        else:
            level.denseSize = size
        sparsity.dimMetadata.append(level)
        parts = [part[i] for part, indices in zip(parts, kept, strict=True) for i in indices]
    index = c.constant(np.array(parts))
    c.graph.tensors[index].shape, c.graph.tensors[index].sparsity = dense.shape, sparsity
    return index


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize(
    ("shape", "blocks", "compressed"),
    [
        ((4, 8), {}, (False, True)),
        ((4, 8), {}, (True, True)),
        ((4, 8), {1: 4}, (False, True)),
        ((4, 6), {0: 2, 1: 3}, (False, True)),
        ((6, 1, 1, 4), {0: 2}, (False, False, False, True)),
    ],
    ids=str,
)
def test_densify(cases, dtype, shape, blocks, compressed):
    for c in cases:
        dense = c.numbers(shape, dtype) * (c.rng.random(shape) < 0.25)
        dense.flat[5] = 1
        data = c.finish(
            c.apply("DENSIFY", [sparse_constant(c, dense, blocks, compressed)], dtype=dtype)
        )
        assert_same(run_graphir(data, [], c.folder), [dense], tolerance=0)
        assert_same(run_litert(data, [], reference=True), [dense], tolerance=0)


def test_sparse_weights_need_no_densify(cases):
    c = cases[0]
    dense = c.numbers([4, 8]) * c.numbers([4, 8], "bool")
    inputs = [c.random([2, 8]), sparse_constant(c, dense, {}, (False, True)), c.weights(4)]
    c.check("FULLY_CONNECTED", inputs, "FullyConnectedOptions")


def test_a_sparse_index_out_of_range_is_refused(cases):
    c = cases[0]
    w = sparse_constant(c, np.eye(3, dtype=np.float32), {}, (False, True))
    c.graph.tensors[w].sparsity.dimMetadata[1].arrayIndices.values[2] = 3
    with pytest.raises(gi.GraphirError, match="tensor 't0': sparse segments or indices"):
        compile_file(c.finish(c.apply("DENSIFY", [w])), c.folder)


def test_weights_behind_the_flatbuffer(cases):
    c, start = cases[0], 4096
    inputs = [c.random([2, 8]), c.weights(3, 8), None]
    expected = run_litert(
        c.finish(c.apply("FULLY_CONNECTED", inputs, "FullyConnectedOptions")), c.feeds
    )
    buffer = c.model.buffers[1]
    weights, buffer.data = buffer.data.tobytes(), None
    buffer.offset, buffer.size = start, len(weights)
    data = pack(c.model).ljust(start, b"\0") + weights

    assert_same(run_graphir(data, c.feeds, c.folder), expected)
    with pytest.raises(gi.GraphirError, match="may be truncated"):
        compile_file(data[:-1], c.folder)


def test_weights_are_read_only_views_of_the_file(cases, tmp_path):
    c, path = cases[0], tmp_path / "add.tflite"
    path.write_bytes(c.finish(c.apply("ADD", [c.input([64]), c.weights(64)])))
    data = gi.load(path)["t1"].output.constant
    assert not data.flags.writeable
    while isinstance(data, np.ndarray):
        data = data.base
    assert bytes(data) == path.read_bytes()
