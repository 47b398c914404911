"""Whatever is wrong with a file, the answer is a GraphirError."""

import contextlib

import numpy as np
import pytest

import graphir as gi
from graphir.frontends import tflite
from tests.frontends.tflite.writer import Writer, compile_file, pack


def small_network():
    w = Writer()
    x = w.input([1, 4, 4, 2], "int8", scale=0.5, name="x")
    weights = w.constant(np.ones((3, 2, 2, 2), np.int8), scale=[1, 2, 3], name="weights")
    y, flat = w.tensor("int8", scale=2, name="y"), w.tensor("int8", scale=2)
    options = {"stride_h": 1, "stride_w": 2, "fused_activation_function": 1}
    w.operator("CONV_2D", [x, weights, w.constant([1, 2, 3])], [y], "Conv2DOptions", **options)
    w.operator("RESHAPE", [y, w.constant([1, -1])], [flat])
    w.finish(w.apply("SOFTMAX", [w.apply("DEQUANTIZE", [flat])], "SoftmaxOptions", beta=1))
    return w


def build(data):
    template = tflite.read(memoryview(data), None, {})
    return template.specialise(template.usual_shapes(), {})


def test_every_truncation_is_refused_or_loses_only_padding():
    data = pack(small_network().model)
    for length in range(0, len(data) - 4, 3):
        with pytest.raises(gi.GraphirError):
            build(data[:length])


def test_a_changed_byte_gives_a_graph_or_a_graphir_error():
    data, rng, built = pack(small_network().model), np.random.default_rng(0), 0
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] = rng.choice([0, 1, 127, 128, 255, data[position] ^ 4])
        with contextlib.suppress(gi.GraphirError):
            built += bool(build(bytes(damaged)).outputs)
    assert 0 < built < len(data)


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        ("model", "version", 2, "schema version 2"),
        ("model", "subgraphs", [], "refers to subgraph 0, but has 0"),
        ("graph", "outputs", [], "no outputs"),
        ("graph", "outputs", [99], "refers to tensor 99"),
        ("graph", "inputs", [0, 0], "repeat a tensor"),
        ("graph", "inputs", [], "'x' has no data, and no earlier operator makes it"),
        ("conv", "opcodeIndex", 50, "operator code 50"),
        ("conv", "inputs", [0, -2], "refers to tensor -2"),
        ("conv", "inputs", [0], r"'y' \(CONV_2D\): lacks its input number 1"),
        ("conv", "inputs", [2, 1], "'y' has no data, and no earlier operator makes it"),
        ("conv", "outputs", [2, 3], "has 2 outputs, not 1"),
        ("options", "strideW", 0, "strides must be positive"),
        ("options", "dilationHFactor", 2**23, "dwarfs an image"),
        ("options", "padding", 7, "padding number 7"),
        ("options", "fusedActivationFunction", 5, "fused activation number 5"),
        ("weights", "buffer", 40, "'weights'.*buffer 40"),
        ("weights", "shape", [3, 2, 2, 3], "'weights'.*needs 36 bytes, but its buffer has 24"),
        ("weights", "shape", [3, 1, 1, 1], "'weights'.*needs 3 bytes, but its buffer has 24"),
        ("x", "shape", [1, -4, 4, 2], "'x'.*impossible"),
        ("x", "shape", [2**30] * 4, "'x'.*over the limit"),
        ("x", "shape", [4, 4, 2], "rank 4"),
        ("x", "type", 5, "'x' is of type string"),
        ("x", "type", 99, "'x' is of type number 99"),
        ("y", "type", 3, "'y' holds uint8"),
        ("quantization", "scale", [1, -2, 3], "'weights'.*scales must be positive"),
        ("quantization", "scale", [1, np.nan, 3], "'weights'.*scales must be positive"),
        ("quantization", "zeroPoint", [0, 0], "'weights'.*3 scales have 2 zero points"),
        ("quantization", "zeroPoint", [0, 0, 300], "'weights'.*outside int8"),
        ("quantization", "quantizedDimension", 1, "'weights'.*3 scales do not fit axis 1"),
    ],
)
def test_the_malformed_part_is_named(tmp_path, part, field, value, message):
    w = small_network()
    (x, weights, y, *_), conv = w.graph.tensors, w.graph.operators[0]
    parts = {"model": w.model, "graph": w.graph, "conv": conv, "options": conv.builtinOptions}
    parts |= {"x": x, "weights": weights, "y": y, "quantization": weights.quantization}
    setattr(parts[part], field, value)
    with pytest.raises(gi.GraphirError, match=message):
        compile_file(pack(w.model), tmp_path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 3])
def test_a_signalling_nan_as_a_scale_is_refused_without_a_warning(count):
    w = small_network()
    w.graph.tensors[1].quantization.scale = np.full(count, 0x7F800001, np.uint32).view(np.float32)
    with pytest.raises(gi.GraphirError, match="scales must be positive"):
        build(pack(w.model))


def test_unknown_operators_are_listed_at_once(tmp_path):
    w = Writer()
    x = w.input([2], "string")
    for kind in ("FlexErf", "LSH_PROJECTION", "FlexErf", "NEG", "HASHTABLE", "ABS"):
        x = w.apply(kind, [x])
    w.model.operatorCodes[-1].builtinCode = 9000
    listed = (
        r"FlexErf \(layer 't1' and 1 more\); LSH_PROJECTION \(layer 't2'\); "
        r"HASHTABLE \(layer 't5'\); builtin operator 9000 \(layer 't6'\)"
    )
    with pytest.raises(gi.GraphirError, match=listed):
        compile_file(w.finish(x), tmp_path)


@pytest.mark.parametrize("kind", tflite.operator_names())
def test_arbitrary_operands_raise_only_graphir_errors(kind, cases):
    for c in cases:
        dtypes = [c.pick("float32", "int32", "int32", "bool", "qint8") for _ in range(6)]
        operands = [c.numbers(c.shape(0, c.pick(1, 4)), dtype, -2, 3) for dtype in dtypes]
        inputs = [c.constant(x, **c.quantization(t)) for x, t in zip(operands, dtypes, strict=True)]
        outputs = [c.result(dtypes[0]) for _ in range(c.pick(1, 1, 2))]
        c.operator(kind, inputs[: c.between(0, 6)], outputs)
        c.operator("NEG", [], [])  # It fails, should the first succeed.
        with pytest.raises(gi.GraphirError):
            build(c.finish(*outputs))
