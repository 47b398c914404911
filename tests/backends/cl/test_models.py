"""Trained models on cl alone, against ref."""

import os

import pytest

import graphir as gi
from benchmarks.cases import cases_in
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
]
WITH_POST_PROCESS = "tflite/ssd_mobilenet_v1_coco_uint8.tflite"


def test_no_model_is_left_out(shared):
    files = {f"{path.parent.name}/{path.name}" for path in shared.glob("models/[ot]*/*")}
    assert files == {*QUICK, *SLOW, WITH_POST_PROCESS}


@pytest.mark.parametrize("file", QUICK + SLOW * bool(os.environ.get("GRAPHIR_WHOLE_SUITES")))
def test_a_model_runs_on_cl_alone(shared, file):
    (case,) = cases_in(shared / "models" / file)
    model = gi.compile(case.path, backends=["cl"], exact=True)
    inputs = case.inputs(model.inputs)

    wanted = gi.compile(case.path, backends=["ref"]).run(inputs)

    assert_close(model.run(inputs), wanted)


def test_only_the_detection_post_process_is_declined(shared):
    graph = gi.load(shared / "models" / WITH_POST_PROCESS)
    with pytest.raises(gi.UnsupportedError, match=r"1 layer.*\n.*DetectionPostProcess"):
        gi.compile(graph, backends=["cl"])
