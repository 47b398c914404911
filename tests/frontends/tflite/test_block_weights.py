"""Weights of 4 bits beside floats, with a scale for each channel or for each block."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import graphir as gi
from tests.frontends.tflite.cases import assert_same
from tests.frontends.tflite.writer import run_litert
from tests.passes.graphs import optimised


def nibbles(c, codes, **quantization):
    low, high = (codes.reshape(-1, 2).view(np.uint8) & 15).T
    w = c.constant(low | high << 4, **quantization)
    c.graph.tensors[w].type, c.graph.tensors[w].shape = schema.TensorType.INT4, codes.shape
    return w


def blockwise(c, shape, **fields):
    """The tensor, and its real values."""
    codes = c.numbers(shape, "int8", -8, 7)
    scales = c.numbers([shape[0], shape[1] // 32], "float16", 0.01, 0.1)
    # XNNPACK keeps them as bfloat16.
    scales = scales.astype("bfloat16").astype(np.float16)
    details = schema.BlockwiseQuantizationT()
    details.scales, details.zeroPoints, details.blockSize = c.constant(scales), -1, 32
    vars(details).update(fields)
    w, quantization = nibbles(c, codes), schema.QuantizationParametersT()
    quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    quantization.details, c.graph.tensors[w].quantization = details, quantization
    return w, codes * scales.astype(np.float32).repeat(32, axis=1)


def written(c, y):
    (path := c.folder / "blocks.tflite").write_bytes(c.finish(y))
    return path


def packed_bits(path):
    return [n.layer.bits for n in optimised(gi.load(path)) if n.layer.kind == "BlockProduct"]


@pytest.mark.parametrize("by", ["block", "channel"])
def test_a_dense_layer_keeps_them_packed(cases, by):
    c = cases[0]
    if by == "block":
        w, real = blockwise(c, [48, 96])
    else:
        codes, scales = c.numbers([48, 100], "int8", -7, 7), c.numbers([48], "float32", 0.01, 0.1)
        w, real = nibbles(c, codes, scale=scales.tolist()), codes * scales[:, None]
    inputs = [c.random([3, real.shape[1]]), w, None]
    path = written(c, c.apply("FULLY_CONNECTED", inputs, "FullyConnectedOptions"))

    y = gi.compile(path, ["cpu_simd"])(*c.feeds)

    assert packed_bits(path) == [4]
    assert_same([y], [c.feeds[0] @ real.T], 1e-4)
    # LiteRT rounds the input to 8 bits.
    assert_same([y], run_litert(path.read_bytes(), c.feeds, False), 2e-2)


def test_an_embedding_in_blocks(cases):
    c = cases[0]
    table, real = blockwise(c, [10, 64])
    path = written(c, c.apply("EMBEDDING_LOOKUP", [c.feed(np.int32([9, 0, 4])), table]))

    y = gi.compile(path, ["cpu_simd"])(*c.feeds)

    assert_same([y, y], [real[[9, 0, 4]], *run_litert(path.read_bytes(), c.feeds, False)])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"blockSize": 16}, r"need scales \(8, 4\)"),
        ({"blockSize": 0}, "cannot have 0 codes"),
        ({"scales": 99}, "tensor 99, which holds no data"),
        ({"blockShape": [2, 32]}, "along the last axis"),
    ],
)
def test_blocks_that_do_not_fit_are_refused_at_load(cases, fields, message):
    c = cases[0]
    inputs = [c.random([1, 64]), blockwise(c, [8, 64], **fields)[0], None]
    with pytest.raises(gi.GraphirError, match=message):
        gi.load(written(c, c.apply("FULLY_CONNECTED", inputs, "FullyConnectedOptions")))
