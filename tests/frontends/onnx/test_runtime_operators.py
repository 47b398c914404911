"""The operators that only ONNX Runtime defines, against it."""

import numpy as np
import pytest

import graphir as gi
from tests.frontends.onnx.files import assert_agree, floats, noise, one_operator, runtime_session

IMAGE, TEXT = noise(2, 3, 6, 7), noise(2, 5, 12)
IDS = np.array([[3, 1, 4, 1, 5], [2, 7, 1, 0, 0]], np.int32)
MASK = (IDS > 0).astype(np.int32)
PROJECTION = noise(12, 36) / 3, noise(36)
PAST = noise(2, 2, 3, 4, 4)


def codes(*shape, dtype=np.uint8):
    """Of seven bits, whose sums saturate on no CPU."""
    return (np.random.default_rng(shape).integers(0, 128, shape) - 64 * (dtype is np.int8)).astype(
        dtype
    )


def int32(*numbers):
    return np.array(numbers, np.int32)


def case(operator, x, *weights, share=1e-5, **attributes):
    return pytest.param(operator, x, weights, attributes, share, id=operator.rpartition(".")[2])


def ms(name, *operands, **attributes):
    return case(f"com.microsoft.{name}", *operands, **attributes)


def lstm(directions, scale_shape, **attributes):
    w, r = (codes(directions, rows, 16, dtype=np.int8) for rows in (12, 4))
    steps = (abs(noise(*scale_shape)) + 1) / 500, np.zeros(scale_shape, np.int8)
    rest = noise(directions, 32), None, None, None, None, *steps, *steps
    return ms("DynamicQuantizeLSTM", TEXT, w, r, *rest, hidden_size=4, outputs=3, **attributes)


TABLES = noise(8, 12), noise(6, 12), noise(2, 12), noise(12), noise(12) + 1
CASES = [
    case("Affine", IMAGE, opset=8, alpha=2.0, beta=-1.0),
    case("Scale", IMAGE, opset=8, scale=3.0),
    case("ScaledTanh", IMAGE, opset=8, alpha=2.0, beta=0.5),
    case("ParametricSoftplus", IMAGE * 40, opset=8, alpha=2.0, beta=1.5),
    case("ThresholdedRelu", IMAGE, opset=8, alpha=0.5),
    case("ImageScaler", IMAGE, opset=8, scale=0.5, bias=[1.0, 2.0, 3.0]),
    case("Crop", IMAGE, opset=8, border=[1, 2, 3, 0]),
    case("Crop", IMAGE, opset=8, border=[1, 2, 0, 0], scale=[3, 4]),
    case("DynamicSlice", IMAGE, int32(1, -3), int32(5, 99), int32(2, 3), opset=9),
    case("MeanVarianceNormalization", IMAGE, opset=8),
    case("MeanVarianceNormalization", IMAGE, opset=8, across_channels=1),
    case("MeanVarianceNormalization", IMAGE, opset=8, normalize_variance=0),
    case("MeanVarianceNormalization", IMAGE, opset=13, axes=[2, 3]),
    *(
        ms("FusedConv", IMAGE, noise(4, 3, 3, 3), noise(4), activation=name, **more)
        for name, more in {
            "Relu": {"pads": [1, 0, 1, 2], "strides": [2, 1]},
            "Tanh": {},
            "Sigmoid": {},
            "LeakyRelu": {"activation_params": [0.3]},
            "Clip": {"activation_params": [-1.0, 2.0]},
            "HardSigmoid": {"activation_params": [0.1, 0.4]},
        }.items()
    ),
    ms("FusedConv", IMAGE, noise(4, 3, 1, 1), None, noise(2, 4, 6, 7), activation="Relu"),
    *(
        ms("FusedGemm", TEXT[0], noise(4, 12), noise(4), transB=1, activation=name, **more)
        for name, more in {
            "Relu": {"alpha": 0.5, "beta": 2.0},
            "Softplus": {},
            "Softsign": {},
            "Elu": {"activation_alpha": 0.7},
            "Selu": {"activation_alpha": 1.5, "activation_gamma": 1.1},
            "ThresholdedRelu": {"activation_alpha": 0.7},
            "ScaledTanh": {"activation_alpha": 0.7, "activation_beta": 0.2},
        }.items()
    ),
    ms("FusedMatMul", IMAGE, noise(2, 3, 5, 7), transB=1, alpha=0.25),
    ms("FusedMatMul", IMAGE, noise(6, 2), transA=1),
    ms("FusedMatMul", IMAGE, noise(4, 3, 6, 7), transBatchA=1, transBatchB=1, transB=1),
    ms("FusedMatMul", IMAGE, noise(3, 6, 2, 4), transBatchA=1, transA=1),
    ms("TransposeMatMul", floats(1, 2, 3), noise(4, 3), transA=1, transB=1),
    ms("EmbedLayerNormalization", IDS, IDS % 2, *TABLES, MASK, outputs=3),
    ms(
        "EmbedLayerNormalization",
        IDS,
        None,
        *TABLES[:2],
        None,
        *TABLES[3:],
        None,
        IDS[:1],
        outputs=2,
    ),
    ms(
        "QEmbedLayerNormalization",
        IDS,
        IDS % 2,
        *(codes(*table.shape) for table in TABLES),
        MASK,
        *np.float32([0.01, 0.02, 0.03, 0.04, 0.05]),
        *np.uint8([60, 61, 62, 63, 64]),
        outputs=2,
    ),
    ms("Attention", TEXT, *PROJECTION, num_heads=3),
    ms("Attention", TEXT, *PROJECTION, MASK, num_heads=3, scale=0.2, mask_filter_value=-3.4e38),
    ms("Attention", TEXT, *PROJECTION, int32(5, 2), num_heads=3, mask_filter_value=-2.0),
    ms("Attention", TEXT, *PROJECTION, int32(5, 4, 1, 2), num_heads=3),
    ms("Attention", TEXT, *PROJECTION, np.int32(noise(2, 5, 5) > -1), num_heads=3),
    ms("Attention", TEXT, *PROJECTION, MASK, None, noise(1, 3, 5, 5), num_heads=3),
    ms("Attention", TEXT, *PROJECTION, num_heads=3, qkv_hidden_sizes=[9, 9, 18]),
    ms("Attention", TEXT, *PROJECTION, int32(9, 7), PAST, num_heads=3, unidirectional=1, outputs=2),
    *(
        ms(
            "QAttention",
            codes(2, 5, 12),
            codes(12, 36, dtype=np.int8),
            noise(36),
            np.float32(0.02),
            steps,
            MASK,
            np.uint8(60),
            np.zeros(steps.shape, np.int8),
            num_heads=3,
        )
        for steps in (np.float32(0.01), abs(noise(36)) / 100)
    ),
    lstm(1, (1,), share=0.03),
    lstm(2, (2, 16), share=0.03, direction="bidirectional"),
    ms(
        "QLinearWhere",
        noise(4, 5) > 0,
        *(codes(4, 5), np.float32(0.1), np.uint8(3)),
        *(codes(5), np.float32(0.07), np.uint8(90)),
        *(np.float32(0.13), np.uint8(70)),
    ),
    ms("ExpandDims", IMAGE, np.int32(-2)),
    ms("UnfoldTensor", IMAGE, dim=2, size=3, step=2),
    ms("CDist", TEXT[0], noise(3, 12), metric="euclidean"),
    ms("GatedAdd", TEXT, TEXT * 2, noise(2, 5, 1)),
    ms("ScaledSiLU", TEXT, alpha=0.5),
    ms("GatherND", IMAGE, np.int64([[1, 2], [0, 1]])),
    ms("GridSample", IMAGE, noise(2, 3, 3, 2), mode="bilinear"),
    ms("MatMulInteger16", np.int16(TEXT[0] * 999), np.int16(noise(12, 2) * 999)),
    ms("Pad", TEXT[0], np.int64([1, 0, 0, 2]), floats(7)),
    ms("Trilu", IMAGE, np.int64(1), upper=0),
    ms("ConvTransposeWithDynamicPads", IMAGE, noise(3, 2, 3, 3), np.int64([1, 0, 0, 1])),
]


@pytest.mark.parametrize(("operator", "x", "weights", "attributes", "share"), CASES)
def test_an_operator_matches_onnx_runtime(operator, x, weights, attributes, share):
    model = one_operator(operator, x, *weights, **attributes)

    results = gi.compile(model, ["ref"]).run({"x": x})

    assert_agree(results, runtime_session(model.SerializeToString()).run(None, {"x": x}), share)


@pytest.mark.parametrize(
    ("operator", "weights", "attributes", "message"),
    [
        ("Crop", [], {"border": [4, 0, 4, 0]}, "do not fit in 6x7"),
        ("ImageScaler", [], {"bias": [1.0, 2.0]}, "2 biases for 3 channels"),
        ("com.microsoft.FusedConv", [noise(1, 3, 1, 1)], {"activation": "Sine"}, "'Sine'"),
        (
            "com.microsoft.FusedConv",
            [noise(1, 3, 1, 1)],
            {"activation": "Relu", "activation_params": [1.0]},
            "cannot take",
        ),
    ],
)
def test_senseless_attributes_are_named(operator, weights, attributes, message):
    with pytest.raises(gi.GraphirError, match=message):
        gi.load(one_operator(operator, IMAGE, *weights, **attributes))
