import json

import numpy as np
import pytest
from PIL import Image

import graphir as gi
from tests.tools.quantizer.models import error, images, in_float, language_model, residual_network


@pytest.fixture
def network(graphir):
    gi.save(residual_network(), "net.gir")
    return "net.gir"


def test_pictures_and_stacked_arrays_calibrate_a_model(graphir, network, tmp_path):
    (tmp_path / "photos").mkdir()
    pixels = np.concatenate([sample["image"] for sample in images(6)])
    Image.fromarray((pixels[0] * 255).astype(np.uint8)).save("photos/one.png")
    np.save("photos/batch.npy", pixels[1:4])
    np.savez("more.npz", image=pixels[4:, None])

    done = graphir(
        "quantize", network, "photos", "more.npz", "--keep-float", "up", "--max-error", 1
    )

    assert done.status == 0 and "wrote net_int8.gir" in done.out and "on 6 samples" in done.out
    assert "in float: up" in done.out and "Choosing ranges" in done.err
    small = gi.load("net_int8.gir")
    assert in_float(small) == {"up"} and error(gi.load(network), small, images(2, seed=1)) < 0.03


def test_weights_alone_need_no_samples(graphir):
    gi.save(language_model(), "text.gir")

    report = json.loads(graphir("quantize", "text.gir", "--weights", "int4", "--json").out)

    assert report["weight_bytes"][1] < report["weight_bytes"][0] / 4 and report["samples"] == 0
    assert not in_float(gi.load("text_int4.gir"))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (None, "no samples to calibrate on; pass dicts with the inputs ['image']"),
        (np.zeros((1, 5, 5, 3)), "bad.npy: input 'image' has shape (1, 5, 5, 3)"),
        (np.full((2, 12, 12, 3), np.inf), "bad.npy: input 'image' holds NaN or infinity"),
    ],
)
def test_bad_samples_are_named_and_nothing_is_written(graphir, network, tmp_path, array, message):
    if array is not None:
        np.save("bad.npy", array)

    done = graphir("quantize", network, *["bad.npy"] * (array is not None))

    assert done.status == 1 and message in done.err
    assert not (tmp_path / "net_int8.gir").exists()


def test_the_model_itself_is_not_overwritten(graphir, network):
    done = graphir("quantize", network, "--weights", "int8", "-o", f"./{network}")

    assert done.status == 1 and "is the model itself" in done.err and in_float(gi.load(network))
