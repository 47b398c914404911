"""Trained models, against LiteRT."""

import numpy as np
import pytest
from PIL import Image

import graphir as gi
from tests.frontends.tflite.cases import assert_same
from tests.frontends.tflite.writer import LiteRT
from tests.machines import skip_unless_x86

FLOAT = [
    "face_detection_back_float16",
    "mlperf_resnet_float32",
    "mlperf_vww_float32",
    "mnist_lstm_float32",
]
QUANTIZED = [
    "deeplabv3_mnv2_dm05_uint8",
    "dtln_lstm_int8",
    "kws_ds_cnn_16x8",
    "micro_speech_int8",
    "mlperf_ad_int8",
    "mlperf_kws_int8",
    "mlperf_resnet_int8",
    "mlperf_vww_int8",
    "mobilenet_v2_1.0_224_uint8",
    "movenet_lightning_int8",
    "ssd_mobilenet_v1_coco_uint8",
    "ssd_mobilenet_v3_int8",
]
DYNAMIC_RANGE = ["dtln_stage2_dynamic_range", "mlperf_kws_dynamic_range"]


def path_of(shared, name):
    return shared / "models" / "tflite" / f"{name}.tflite"


def sample(shared, info, batch=1):
    """A photo for an image, and noise for anything else."""
    shape = (info.shape[0] or batch, *info.shape[1:])
    if len(shape) != 4 or shape[3] != 3:
        noise = np.random.default_rng(batch).standard_normal(shape)
        return (
            noise if info.dtype.is_float else noise * 2 ** (8 * info.dtype.itemsize - 4)
        ).astype(info.dtype)
    photo = Image.open(shared / "models" / "inputs" / "chelsea.png").convert("RGB")
    pixels = np.asarray(photo.resize(shape[2:0:-1], Image.BILINEAR), np.int32)
    images = np.stack([np.roll(pixels, 9 * row, axis=0) for row in range(shape[0])])
    offset = images / 127.5 - 1 if info.dtype.is_float else images + np.iinfo(info.dtype).min
    return offset.astype(info.dtype)


def both(shared, name, batch=1, reference=True):
    """graphir's outputs, and LiteRT's."""
    path = path_of(shared, name)
    model, litert = gi.compile(path, backends=["ref"]), LiteRT(path.read_bytes(), reference)
    assert list(model.inputs) == [x["name"] for x in litert.interpreter.get_input_details()]
    assert list(model.outputs) == [y["name"] for y in litert.interpreter.get_output_details()]
    inputs = {name: sample(shared, info, batch) for name, info in model.inputs.items()}
    return list(model.run(inputs).values()), litert(*inputs.values())


def test_no_model_is_left_out(shared):
    names = {path.stem for path in path_of(shared, "").parent.iterdir()}
    assert names == {*FLOAT, *QUANTIZED, *DYNAMIC_RANGE}


@pytest.mark.parametrize("name", FLOAT)
def test_float_models(shared, name):
    assert_same(*both(shared, name))


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_models_have_the_bits_of_the_reference_kernels(shared, name):
    assert_same(*both(shared, name), tolerance=1e-6)


@pytest.mark.parametrize("name", ["mlperf_resnet_float32", "mlperf_kws_int8", "kws_ds_cnn_16x8"])
def test_an_open_batch(shared, name):
    assert_same(*both(shared, name, batch=3))


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("name", DYNAMIC_RANGE)
def test_dynamic_range_models_differ_by_litert_s_rounding_of_activations(shared, name, reference):
    """LiteRT's two sets of kernels are as far from each other."""
    skip_unless_x86(not reference)
    assert_same(*both(shared, name, reference=reference), tolerance=0.03)
