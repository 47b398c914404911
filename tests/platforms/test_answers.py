"""Layers and trained models on cpu_simd. Like all in this folder, they need no peer and no fork."""

import os
from pathlib import Path

import numpy as np
import pytest

import graphir as gi
from graphir.testing import assert_close
from graphir.testing.comparing import check_results
from graphir.testing.layer_cases import CASES
from graphir.tools.images import Preprocessing, read_picture
from graphir.tools.samples import made_up
from tests.sampling import share

DIGITS = Path(__file__).parents[2] / "examples/digits"
MODELS = [
    "onnx/mnist_opset8.onnx",
    "tflite/mlperf_resnet_int8.tflite",
    "tflite/mnist_lstm_float32.tflite",
    "tflite/mlperf_kws_int8.tflite",
    "tflite/mlperf_resnet_float32.tflite",
    "tflite/mlperf_kws_dynamic_range.tflite",
]
# An emulator compiles ten times as slowly.
IS_EMULATED = "QEMU_CPU" in os.environ


@pytest.mark.parametrize("name", share([*CASES], 61 if IS_EMULATED else 13))
def test_a_layer_case(name):
    graph, feeds = CASES[name]()
    found = gi.compile(graph, ["cpu_simd"], passes=[], threads=2).run(feeds)
    check_results(graph, feeds, found)


@pytest.mark.parametrize("file", share(MODELS, 3 if IS_EMULATED else 1))
def test_a_trained_model(shared, file):
    path = shared / "models" / file
    model = gi.compile(path, ["cpu_simd"], threads=2, exact=True)
    feeds = made_up(model.inputs)
    assert_close(model.run(feeds), gi.compile(path, ["ref"]).run(feeds))


def test_the_demo_reads_its_digits():
    model = gi.compile(DIGITS / "model.onnx", ["cpu_simd"])
    for digit, name in {0: "zero", 2: "two", 4: "four", 7: "seven", 9: "nine"}.items():
        data = (DIGITS / f"{name}.png").read_bytes()
        image = read_picture(name, data, model.inputs["image"], Preprocessing())
        assert np.argmax(model(image)) == digit
