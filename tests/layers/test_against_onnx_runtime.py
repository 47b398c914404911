"""ref against ONNX Runtime, for the float32 cases of the layers that ONNX has too."""

import itertools
from functools import singledispatch
from typing import get_args

import attrs
import numpy as np
import pytest
from onnx import helper

from graphir import layers
from graphir.layers.resize import Nearest
from graphir.testing.layer_cases import CASES
from tests.layers.running import compute

onnxruntime = pytest.importorskip("onnxruntime")


def onnx_op(operator, *inputs, outputs=1, opset=20, **attributes):
    feeds = {f"x{i}": np.array(x, order="C") for i, x in enumerate(inputs) if x is not None}
    names = [f"y{i}" for i in range(outputs)]
    sources = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, sources, names, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in names],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    return results if outputs > 1 else results[0]


def on_image(operator, x, *others, **attributes):
    return np.moveaxis(onnx_op(operator, np.moveaxis(x, -1, 1), *others, **attributes), 1, -1)


def window(layer):
    before, after = zip(*layer.padding, strict=True)
    return {"strides": layer.strides, "dilations": layer.dilations, "pads": before + after}


@singledispatch
def peer(layer, *inputs):
    """ONNX Runtime's result, or None if it has no such operator."""


@peer.register
def _(layer: layers.Conv, x, w, *bias):
    return on_image("Conv", x, np.moveaxis(w, -1, 1), *bias, group=layer.groups, **window(layer))


@peer.register
def _(layer: layers.TransposeConv, x, w, *bias):
    if min(map(min, layer.padding)) < 0:
        return None
    grouped = w.reshape(layer.groups, -1, *w.shape[1:])
    inputs_first = np.moveaxis(grouped, -1, 1).reshape(x.shape[-1], -1, *w.shape[1:-1])
    return on_image("ConvTranspose", x, inputs_first, *bias, group=layer.groups, **window(layer))


@peer.register
def _(layer: layers.Pool, x):
    settings = window(layer) | {"kernel_shape": layer.window, "ceil_mode": int(layer.ceil)}
    if layer.function == "max":
        return on_image("MaxPool", x, **settings)
    settings["count_include_pad"] = int(layer.count_padding)
    if layer.function == "l2":
        return np.sqrt(on_image("AveragePool", x * x, **settings))
    return on_image("AveragePool", x, **settings)


@peer.register
def _(layer: layers.Resize, x):
    if layer.coordinates == "tf_half_pixel_align_corners":
        return None
    if layer.coordinates == "tf_half_pixel_for_nn" and layer.method != "nearest":
        return None
    if layer.antialias and layer.method == "nearest":
        return None
    # It interpolates only two axes at a time, and cubic only the last two.
    order = np.argsort(
        [old != new for old, new in zip(x.shape, layer.shape, strict=True)], stable=True
    )
    order = (0, 3, 1, 2) if layer.roi else order
    cropping = layer.coordinates == "tf_crop_and_resize"
    roi = np.float32(layer.roi or [(0, 1)] * x.ndim)[list(order)].T.ravel() if cropping else None
    scales = layer.scales and np.float32(layer.scales)[list(order)]
    y = onnx_op(
        "Resize",
        x.transpose(order),
        roi,
        scales,
        np.int64(layer.shape)[list(order)] if scales is None else None,
        mode=layer.method,
        coordinate_transformation_mode=layer.coordinates,
        nearest_mode=layer.nearest.replace("half_up", "round_prefer_ceil").replace(
            "half_down", "round_prefer_floor"
        ),
        cubic_coeff_a=layer.cubic_coefficient,
        exclude_outside=int(layer.exclude_outside),
        extrapolation_value=layer.extrapolation,
        antialias=int(layer.antialias),
    )
    return y.transpose(np.argsort(order))


@peer.register
def _(layer: layers.Softmax, x):
    return onnx_op("LogSoftmax" if layer.log else "Softmax", layer.beta * x, axis=layer.axis)


@peer.register
def _(layer: layers.Reduce, x):
    operator, keep = f"Reduce{layer.function.title()}", int(layer.keep_dims)
    return onnx_op(operator, x, np.int64(layer.axes), keepdims=keep, noop_with_empty_axes=1)


@peer.register
def _(layer: layers.ArgReduce, x):
    settings = {"keepdims": int(layer.keep_dims), "select_last_index": int(layer.last)}
    return onnx_op(f"Arg{layer.function.title()}", x, axis=layer.axis, **settings)


@peer.register
def _(layer: layers.TopK, x):
    k = np.int64([layer.k])
    return onnx_op("TopK", x, k, outputs=2, axis=layer.axis, largest=int(layer.largest))


@peer.register
def _(layer: layers.CumSum, x):
    settings = {"exclusive": int(layer.exclusive), "reverse": int(layer.reverse)}
    return None if layer.product else onnx_op("CumSum", x, np.int64(layer.axis), **settings)


@peer.register
def _(layer: layers.BatchNorm, x, *parameters):
    y = onnx_op("BatchNormalization", x.swapaxes(1, layer.axis), *parameters, epsilon=layer.epsilon)
    return y.swapaxes(1, layer.axis)


@peer.register
def _(layer: layers.LocalResponseNorm, x):
    if layer.axes != (3,) or layer.size % 2 == 0:
        return None
    settings = {"alpha": layer.alpha * layer.size, "beta": layer.beta, "bias": float(layer.bias)}
    return on_image("LRN", x, size=layer.size, **settings)


@peer.register
def _(layer: layers.DynamicQuantize, x):
    return onnx_op("DynamicQuantizeLinear", x, outputs=3)


@peer.register
def _(layer: layers.SpaceToDepth, x):
    return on_image("SpaceToDepth", x, blocksize=layer.block)


@peer.register
def _(layer: layers.DepthToSpace, x):
    mode = "CRD" if layer.channels_first else "DCR"
    return on_image("DepthToSpace", x, blocksize=layer.block, mode=mode)


@peer.register
def _(layer: layers.Gather, x, indices):
    return None if layer.batch_dims else onnx_op("Gather", x, indices, axis=layer.axis)


@peer.register
def _(layer: layers.GatherElements, x, indices):
    return onnx_op("GatherElements", x, indices, axis=layer.axis)


@peer.register
def _(layer: layers.GatherNd, x, indices):
    return onnx_op("GatherND", x, np.int64(indices), batch_dims=layer.batch_dims)


@peer.register
def _(layer: layers.ScatterElements | layers.ScatterNd, x, indices, updates):
    inputs = x, np.int64(indices), -updates if layer.reduction == "sub" else updates
    reduction = layer.reduction.replace("sub", "add")
    if isinstance(layer, layers.ScatterNd):
        return onnx_op("ScatterND", *inputs, reduction=reduction)
    return onnx_op("ScatterElements", *inputs, axis=layer.axis, reduction=reduction)


@pytest.mark.parametrize("kind", list(peer.registry)[1:], ids=lambda kind: kind.__name__)
def test_ref_agrees_with_onnx_runtime(kind):
    compared = 0
    for name, case in CASES.items():
        if type(case.layer) is not kind or case.type != "float32":
            continue
        inputs = [data for data, _ in case.tensors()]
        result = compute(case.layer, *inputs)
        results = result if isinstance(result, list) else [result]
        if not all(x.size for x in (*inputs, *results)):
            continue
        if (expected := peer(case.layer, *inputs)) is None:
            continue
        compared += 1
        for y, wanted in zip(results, expected if len(results) > 1 else [expected], strict=True):
            assert y.shape == wanted.shape, name
            np.testing.assert_allclose(y, wanted, rtol=1e-5, atol=1e-5, err_msg=name)
    assert compared


@pytest.mark.parametrize("nearest", get_args(Nearest))
@pytest.mark.parametrize(
    "coordinates",
    ["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "half_pixel_symmetric"],
)
def test_nearest_picks_the_pixels_of_onnx_runtime_when_it_has_scales(coordinates, nearest):
    for size, count in itertools.product((2, 6, 14, 26), (1, 3, 9, 21, 46)):
        layer = layers.Resize(
            shape=(count,),
            method="nearest",
            coordinates=coordinates,
            nearest=nearest,
            scales=(np.float32(count) / size,),
        )
        x = np.arange(size, dtype=np.float32)

        np.testing.assert_array_equal(
            compute(layer, x), peer(attrs.evolve(layer, scales=None), x), f"{size} to {count}"
        )
