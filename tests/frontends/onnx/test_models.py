"""Trained models agree with ONNX Runtime."""

import huggingface_hub
import numpy as np
import pytest
from PIL import Image

import graphir as gi
from tests.frontends.onnx.files import assert_agree, noise, runtime_session

# ONNX Runtime's sigmoid is 0.5 plus a fraction, so near 0 it is off by a few steps of 2 ** -24.
SIGMOID_ERROR = 2**-22


def both(path):
    return gi.compile(path, backends=["ref"]), runtime_session(path)


def photo(shared, shape):
    batch, channels, height, width = shape
    image = Image.open(shared / "models/inputs/chelsea.png").convert("RGB").resize((width, height))
    planes = np.asarray(image, np.float32).transpose(2, 0, 1)[:channels]
    return np.stack([np.roll(planes, 9 * at, axis=2) for at in range(batch)])


@pytest.mark.parametrize(
    ("name", "shapes", "gain", "share"),
    [
        ("mnist_opset8", [(1, 1, 28, 28)], 1 / 255, 1e-4),
        ("ultraface_rfb320_opset9", [(1, 3, 240, 320)], 1 / 255, 1e-4),
        ("super_resolution_opset15", [(1, 1, 224, 224)], 1 / 255, 1e-4),
        ("yunet_s_dynamic_opset11", [(1, 3, 96, 128), (2, 3, 160, 64)], 1, 1e-4),
        # ONNX Runtime keeps float32 between the layers of this one.
        ("squeezenet_float16_opset7", [(1, 3, 224, 224)], 1, 1e-2),
        ("retinaface_qdq_opset12", [(1, 3, 320, 320)], 1 / 2, 1e-4),
    ],
)
def test_image_models(shared, name, shapes, gain, share):
    model, peer = both(shared / f"models/onnx/{name}.onnx")
    ((input_name, info),) = model.inputs.items()
    for shape in shapes:
        feeds = {input_name: (photo(shared, shape) * gain).astype(info.dtype)}
        assert_agree(model.run(feeds), peer.run(None, feeds), share, floor=SIGMOID_ERROR)


def test_noise_suppression(shared):
    model, peer = both(shared / "models/onnx/dtln_stage1_opset11.onnx")
    feeds = {name: np.abs(noise(*info.shape)) for name, info in model.inputs.items()}
    assert_agree(model.run(feeds), peer.run(None, feeds), 1e-4)


def test_voice_detection_takes_the_branch_of_each_sample_rate(shared):
    model, peer = both(shared / "models/onnx/silero_vad_opset18.onnx")
    for rate, batch, samples in [(16000, 1, 576), (8000, 3, 288), (16000, 2, 576)]:
        feeds = {
            "input": noise(batch, samples) / 4,
            "sr": np.array(rate),
            "state": noise(2, batch, 128) / 4,
        }
        assert_agree(model.run(feeds), peer.run(None, feeds), 1e-4)


def sentence_encoder(file):
    for local_files_only in (True, False):
        try:
            return huggingface_hub.hf_hub_download(
                "Xenova/all-MiniLM-L6-v2", f"onnx/{file}", local_files_only=local_files_only
            )
        except (OSError, huggingface_hub.errors.EntryNotFoundError):
            continue
    pytest.skip("needs Xenova/all-MiniLM-L6-v2 from Hugging Face")


def sentences(batch, length):
    tokens = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def test_a_sentence_encoder_at_several_sizes():
    model, peer = both(sentence_encoder("model.onnx"))
    for batch, length in [(1, 5), (3, 11), (2, 24)]:
        feeds = sentences(batch, length)
        assert_agree(model.run(feeds), peer.run(None, feeds), 1e-4)


def test_a_quantized_sentence_encoder_at_several_sizes():
    """One activation that lies on a tie between two codes moves the result by a few percent.

    ONNX Runtime differs from itself by as much when it optimises. Short inputs seldom hold one.
    """
    model, peer = both(sentence_encoder("model_quantized.onnx"))
    errors = []
    for batch, length in [(1, 2), (1, 3), (1, 4), (1, 5), (2, 3), (3, 11), (1, 64)]:
        feeds = sentences(batch, length)
        (y,), (expected,) = model.run(feeds).values(), peer.run(None, feeds)
        errors.append(np.linalg.norm(y - expected) / np.linalg.norm(expected))
    assert np.median(errors) < 1e-5
    assert max(errors) < 0.1
