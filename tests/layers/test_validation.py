"""Parameters and inputs that make no sense get an error that says why."""

import math

import numpy as np
import pytest

import graphir as gi
from graphir import layers
from graphir.testing.layer_cases import window


def tensor(*shape, dtype="float32", quantization=None):
    return gi.TensorInfo(shape, dtype, quantization)


def ints(*shape):
    return tensor(*shape, dtype="int32")


def codes(*shape):
    return tensor(*shape, dtype="int8", quantization=gi.Quantization(0.5))


FLAGS = tensor(2, dtype="bool")
IMAGE = tensor(1, 4, 4, 3)
BY_ROW = tensor(2, 2, dtype="int8", quantization=gi.Quantization([1, 2], axis=0))
CONV = layers.Conv(**window())
ATTENTION = layers.Attention(scale=1)

MISFITS = [
    (layers.Input(name="s", info=ints(2), initial=np.zeros(2)), [], "cannot start from float64"),
    (layers.Unary(function="exp"), [ints(2)], "floating-point or quantized"),
    (layers.Unary(function="not"), [tensor(2)], "bool or plain integers"),
    (layers.Unary(function="neg"), [FLAGS], "takes numbers"),
    (layers.Clip(), [FLAGS], "takes numbers"),
    (layers.Clip(quantization=gi.Quantization(1)), [tensor(2)], "input is plain"),
    (layers.Binary(function="add"), [tensor(2), ints(2)], "differ in type"),
    (layers.Binary(function="add"), [codes(2), tensor(2, dtype="int8")], "differ in type"),
    (layers.Binary(function="add"), [tensor(2), tensor(3)], "do not broadcast"),
    (layers.Binary(function="atan2"), [ints(2), ints(2)], "floating-point"),
    (layers.Select(), [ints(2), tensor(2), tensor(2)], "must be bool"),
    (layers.Dequantize(), [ints(2)], "turns a quantized tensor"),
    (layers.DynamicQuantize(), [ints(2)], "takes float32"),
    (layers.FakeQuantize(), [codes(2)], "floating-point"),
    (CONV, [IMAGE, tensor(8, 3, 3, 4)], "has 3 channels"),
    (CONV, [IMAGE, tensor(8, 5, 5, 3)], "does not fit in an image"),
    (CONV, [IMAGE, tensor(8, 3, 3)], "rank 4"),
    (CONV, [IMAGE, tensor(0, 3, 3, 3)], "are empty"),
    (CONV, [IMAGE, tensor(8, 3, 3, 3), tensor(7)], "8 output channels"),
    (CONV, [codes(1, 4, 4, 3), tensor(8, 1, 1, 3)], "needs quantized weights"),
    (CONV, [codes(1, 4, 4, 3), codes(8, 1, 1, 3), tensor(8)], "int32 or int64 bias"),
    (layers.Conv(groups=3, **window()), [IMAGE, tensor(8, 1, 1, 1)], "3 groups do not divide"),
    (layers.Conv(**window(padding=-1)), [IMAGE, tensor(8, 1, 1, 3)], "negative"),
    (layers.TransposeConv(**window(padding=3)), [IMAGE, tensor(8, 1, 1, 3)], "cuts more"),
    (layers.Pool(function="max", window=(2,), **window()), [IMAGE], "differ in length"),
    (layers.Pool(function="l2", window=(2,), **window(1)), [ints(1, 4, 3)], "floating-point"),
    (layers.FullyConnected(), [tensor(2, 3), tensor(3, 2)], "take 2 features"),
    (layers.MatMul(), [tensor(3), tensor(3, 2)], "cannot multiply"),
    (ATTENTION, [tensor(2, 4), tensor(3, 5), tensor(3, 4)], "takes q"),
    (ATTENTION, [tensor(2, 4), tensor(3, 4), tensor(3, 4), tensor(3, 2)], "cannot broadcast"),
    (layers.Reduce(function="sum", axes=(1, 1)), [IMAGE], "not distinct"),
    (layers.Reduce(function="sum", axes=(0,)), [FLAGS], "takes numbers"),
    (layers.ArgReduce(function="max", axis=0), [tensor(0)], "is empty"),
    (layers.ArgReduce(function="max", axis=0, dtype="int8"), [tensor(129)], "cannot hold"),
    (layers.Softmax(axis=-1), [IMAGE], "from 0 up"),
    (layers.TopK(k=3, axis=0), [tensor(2)], "cannot pick 3"),
    (layers.BatchNorm(axis=3), [IMAGE, *[tensor(4)] * 4], "does not fit axis 3"),
    (layers.Normalize(axes=(3,)), [IMAGE, tensor(2, 1, 1, 3)], "cannot broadcast"),
    (layers.Normalize(axes=(3,)), [IMAGE, tensor(3, dtype="float16")], "differ in type"),
    (layers.Resize(shape=(2, 2), method="linear"), [IMAGE], "cannot resize"),
    (layers.Resize(shape=(2,), method="nearest"), [tensor(0)], "cannot resize"),
    (layers.Resize(shape=(2,), method="linear", scales=(-1,)), [tensor(1)], "must be positive"),
    (layers.Reshape(shape=(5,)), [IMAGE], "48 elements"),
    (layers.Reshape(shape=(4,)), [BY_ROW], "loses the quantized axis"),
    (layers.Transpose(perm=(0, 0)), [tensor(2, 2)], "not an order"),
    (layers.Slice(starts=(1,), sizes=(2,), steps=(1,)), [tensor(2)], "leave"),
    (layers.Slice(starts=(1, 0), sizes=(2, 2), steps=(-1, 1)), [BY_ROW], "quantized axis"),
    (layers.Concat(axis=0), [tensor(2, 2), tensor(2, 3)], "cannot join"),
    (layers.Pad(padding=((1, 1),)), [IMAGE], "an entry for each axis"),
    (layers.Pad(padding=((-1, 1),)), [tensor(2)], "use a slice"),
    (layers.Pad(padding=((1, 1),), mode="edge"), [tensor(0)], "empty axis"),
    (layers.BroadcastTo(shape=(1,)), [tensor(2)], "cannot broadcast"),
    (layers.BroadcastTo(shape=(2, 2, 2)), [BY_ROW], "dequantize it first"),
    (layers.SpaceToDepth(block=3), [IMAGE], "does not divide"),
    (layers.DepthToSpace(block=2), [IMAGE], "does not divide"),
    (layers.SpaceToBatch(blocks=(3,), padding=((0, 1),)), [IMAGE], "do not divide"),
    (layers.SpaceToBatch(blocks=(2, 2), padding=((0, 0),)), [IMAGE], "the same axes"),
    (layers.BatchToSpace(blocks=(2,), crops=((0, 0),)), [IMAGE], "a batch of 1"),
    (layers.BatchToSpace(blocks=(1,), crops=((3, 2),)), [IMAGE], "exceed"),
    (layers.Gather(axis=0), [IMAGE, tensor(2)], "plain integers"),
    (layers.Gather(axis=0), [BY_ROW, ints(2)], "dequantize it first"),
    (layers.Gather(axis=1, batch_dims=1), [IMAGE, ints(2, 2)], "do not share"),
    (layers.GatherElements(axis=0), [tensor(2, 2), ints(2, 3)], "must fit"),
    (layers.GatherNd(), [tensor(2), ints(1, 2)], "more axes"),
    (layers.ScatterNd(), [tensor(2, 3), ints(4, 1), tensor(4)], r"updates of shape \(4, 3\)"),
]


@pytest.mark.parametrize(("layer", "inputs", "reason"), MISFITS, ids=[r for *_, r in MISFITS])
def test_inputs_that_do_not_fit(layer, inputs, reason):
    with pytest.raises(gi.ShapeError, match=reason):
        layer.infer(*inputs)


@pytest.mark.parametrize(
    ("kind", "fields", "reason"),
    [
        (gi.Quantization, {"scales": 1e300}, "scales must fit in float32"),
        (gi.Quantization, {"scales": "half"}, "scales must fit in float32"),
        (gi.Quantization, {"scales": 1, "zero_points": 2**63}, "zero points must fit in int64"),
        (gi.Quantization, {"scales": 1, "zero_points": np.full(1, np.nan)}, "zero points must"),
        (layers.Unary, {"function": "relu"}, "function is one of"),
        (layers.Clip, {"low": 1, "high": 0}, "must not exceed"),
        (layers.Clip, {"low": math.nan}, "must not exceed"),
        (layers.Conv, window(stride=0), "strides must be positive"),
        (layers.Conv, window(4), "one to three axes"),
        (layers.FakeQuantize, {"low": 1, "high": 1}, "must be below"),
        (layers.FakeQuantize, {"high": 1e300}, "must be below"),
        (layers.FakeQuantize, {"low": 0, "high": 1e-45}, "must be below"),
        (layers.FakeQuantize, {"bits": 1}, "from 2 to 16"),
        (layers.Resize, {"shape": (1,), "method": "linear", "roi": ((0, 1),)}, "a roi needs"),
    ],
)
def test_parameters_that_make_no_sense(kind, fields, reason):
    with pytest.raises(gi.GraphError, match=reason):
        kind(**fields)


def test_a_quantized_axis_follows_transposes_and_reshapes():
    (turned,) = layers.Transpose(perm=(1, 0)).infer(BY_ROW)
    (reshaped,) = layers.Reshape(shape=(2, 1, 2)).infer(turned)

    assert (turned.quantization.axis, reshaped.quantization.axis) == (1, 2)
