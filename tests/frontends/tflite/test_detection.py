import pytest
from flatbuffers import flexbuffers

import graphir as gi
from tests.frontends.tflite.cases import assert_same
from tests.frontends.tflite.writer import run_graphir, run_litert

OPTIONS = {
    "max_detections": 6,
    "max_classes_per_detection": 1,
    "num_classes": 3,
    "nms_score_threshold": 0.4,
    "nms_iou_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def detector(c, inputs, options):
    outputs = [c.tensor() for _ in range(4)]
    c.operator("TFLite_Detection_PostProcess", inputs, outputs, custom=flexbuffers.Dumps(options))
    return c.finish(*outputs)


def predictions(c, quantized, columns):
    shapes = [1, 30, c.pick(4, 6)], [1, 30, columns], [30, 4]
    if not quantized:
        anchors = c.constant(c.numbers(shapes[2], "float32", 0.2, 0.8))
        return [
            c.random(shapes[0], "float32", -2, 2),
            c.random(shapes[1], "float32", 0, 1),
            anchors,
        ]
    c.feeds += [c.numbers(shape, "uint8") for shape in shapes[:2]]
    return [
        c.input(shapes[0], "uint8", scale=1 / 64, zero_point=128),
        c.input(shapes[1], "uint8", scale=1 / 256),
        c.constant(c.numbers(shapes[2], "uint8", 50, 200), scale=1 / 256),
    ]


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nms_score_threshold": 0.97},
        {"max_classes_per_detection": 2},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "detections_per_class": 1},
    ],
    ids=str,
)
def test_detections_match_litert(cases, quantized, options):
    for c in cases:
        data = detector(c, predictions(c, quantized, c.pick(3, 4)), OPTIONS | options)

        *ours, count = run_graphir(data, c.feeds, c.folder)
        *theirs, their_count = run_litert(data, c.feeds)

        assert_same([count], [their_count])
        # LiteRT leaves the other rows unwritten.
        used = int(count[0]) * options.get("max_classes_per_detection", 1)
        assert [y.shape for y in ours] == [y.shape for y in theirs]
        assert_same([y[:, :used] for y in ours], [y[:, :used] for y in theirs])
        assert not any(y[:, used:].any() for y in ours)


def test_a_missing_option_is_named(cases):
    c = cases[0]
    options = {name: value for name, value in OPTIONS.items() if name != "w_scale"}
    with pytest.raises(gi.GraphirError, match="lacks the option 'w_scale'"):
        run_graphir(detector(c, predictions(c, False, 3), options), c.feeds, c.folder)


@pytest.mark.parametrize("sigma", [None, 0.0, 0.5])
def test_non_max_suppression(cases, sigma):
    for c in cases:
        limits = [c.between(1, 25), c.rng.uniform(0.1, 0.9), c.rng.uniform(0, 0.6)]
        inputs = [c.random([20, 4]), c.random([20], "float32", 0, 1), *map(c.constant, limits)]
        if sigma is None:
            c.check("NON_MAX_SUPPRESSION_V4", inputs, gives=["int32", "int32"])
        else:
            gives = ["int32", "float32", "int32"]
            c.check("NON_MAX_SUPPRESSION_V5", [*inputs, c.constant(sigma)], gives=gives)
