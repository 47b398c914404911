"""Trained models on cl alone, against ref."""

import os
import pickle

import numpy as np
import pytest

import graphir as gi
from benchmarks.cases import cases_in
from graphir.backends.cl.memory import DeviceHandle
from graphir.testing import assert_close

QUICK = [
    "onnx/dtln_stage1_opset11.onnx",
    "onnx/mnist_opset8.onnx",
    "onnx/silero_vad_opset18.onnx",
    "onnx/super_resolution_opset15.onnx",
    "tflite/dtln_lstm_int8.tflite",
    "tflite/dtln_stage2_dynamic_range.tflite",
    "tflite/kws_ds_cnn_16x8.tflite",
    "tflite/micro_speech_int8.tflite",
    "tflite/mlperf_ad_int8.tflite",
    "tflite/mlperf_kws_dynamic_range.tflite",
    "tflite/mlperf_kws_int8.tflite",
    "tflite/mlperf_resnet_float32.tflite",
    "tflite/mlperf_resnet_int8.tflite",
    "tflite/mlperf_vww_int8.tflite",
    "tflite/mnist_lstm_float32.tflite",
    "tflite/mobilenet_v2_1.0_224_uint8.tflite",
]
# PoCL takes from 5 to 25 seconds to build each of these. GRAPHIR_WHOLE_SUITES=1 runs them.
SLOW = [
    "onnx/retinaface_qdq_opset12.onnx",
    "onnx/squeezenet_float16_opset7.onnx",
    "onnx/ultraface_rfb320_opset9.onnx",
    "onnx/yunet_s_dynamic_opset11.onnx",
    "tflite/deeplabv3_mnv2_dm05_uint8.tflite",
    "tflite/face_detection_back_float16.tflite",
    "tflite/mlperf_vww_float32.tflite",
    "tflite/movenet_lightning_int8.tflite",
    "tflite/ssd_mobilenet_v3_int8.tflite",
    "tflite/ssd_mobilenet_v1_coco_uint8.tflite",
]


def test_no_model_is_left_out(shared):
    files = {f"{path.parent.name}/{path.name}" for path in shared.glob("models/[ot]*/*")}
    assert files == {*QUICK, *SLOW}


@pytest.mark.parametrize("file", QUICK + SLOW * bool(os.environ.get("GRAPHIR_WHOLE_SUITES")))
def test_a_model_runs_on_cl_alone(shared, file):
    (case,) = cases_in(shared / "models" / file)
    model = gi.compile(case.path, backends=["cl"], exact=True)
    inputs = case.inputs(model.inputs)

    wanted = gi.compile(case.path, backends=["ref"]).run(inputs)

    assert_close(model.run(inputs), wanted)


@pytest.mark.parametrize("each_class", [None, 2])
@pytest.mark.parametrize("labels", [1, 2])
def test_the_detection_post_process_runs_on_the_device(each_class, labels):
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    # Scores in steps, so that some tie and some equal the threshold.
    feeds = {"codes": rng.normal(size=(2, 40, 4)), "scores": rng.integers(0, 9, (2, 40, 4)) / 8}
    feeds["scores"][1, 3:] = 0
    codes, scores = (b.input(name, x.shape) for name, x in feeds.items())
    results = b.detection_post_process(
        codes,
        scores,
        rng.uniform(0.2, 0.6, (40, 4)),
        classes=3,
        max_detections=5,
        score_threshold=0.5,
        classes_per_detection=labels,
        detections_per_class=each_class,
    )
    for number, y in enumerate(results):
        b.output(f"y{number}", y)

    found, wanted = (gi.compile(b.build(), [name]).run(feeds) for name in ("cl", "ref"))

    assert wanted["y3"].min() > 0
    assert_close(found, wanted)


def test_a_state_stays_on_the_device_between_calls(monkeypatch):
    b = gi.GraphBuilder()
    total = b.state("total", np.zeros((3, 7), np.float32))
    b.update_state(total, grown := total + b.input("x", (7,)))
    b.output("y", b.reduce("sum", grown, axes=0))
    model, x = gi.compile(b.build(), ["cl"]), np.arange(7, dtype=np.float32)
    model(x)
    moved = []
    for name in ("copy_in", "copy_out"):
        real = getattr(DeviceHandle, name)
        monkeypatch.setattr(
            DeviceHandle, name, lambda h, *a, real=real: moved.append(h.info.shape) or real(h, *a)
        )

    results = [model(x) for _ in range(3)]

    assert set(moved) == {(7,)}
    np.testing.assert_array_equal(results, [6 * x, 9 * x, 12 * x])
    np.testing.assert_array_equal(model.state["total"], [4 * x] * 3)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(x), 15 * x)
    model.state["total"] = np.ones((3, 7), np.float32)
    np.testing.assert_array_equal(model(x), 3 + 3 * x)
    model.reset_state()
    np.testing.assert_array_equal(model(x), 3 * x)
