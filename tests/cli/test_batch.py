from pathlib import Path

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def batch(graphir, one_operator):
    model = one_operator("Neg", {"x": [1, 3, 2, 2]})
    Path("in").mkdir()
    for name in "ab":
        Image.new("RGB", (9, 9), (10, 20, 30)).save(f"in/{name}.png")
    return lambda *options: graphir(
        "batch", model, "in", "-o", "out", "--backends", "ref", *options
    )


def test_options_reach_the_results(batch):
    result = batch("--bgr", "--mean", "2,4,6", "--scale", "1/4")

    assert (result.status, result.err) == (0, "")
    assert result.out == "2 items: 2 written, 0 done before, 0 failed\n"
    assert np.load("out/b.png.npz")["y"][0, :, 0, 0].tolist() == [-7, -4, -1]


def test_each_bad_item_gets_a_line_and_the_status_is_1(batch):
    batch()
    for name in "cd":
        Path("in", name).touch()

    result = batch()

    assert result.status == 1
    assert sorted(result.err.splitlines()) == ["error: c: c is empty", "error: d: d is empty"]
    assert result.out == "4 items: 0 written, 2 done before, 2 failed\n"


def test_a_terminal_shows_a_bar(batch, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")

    shown = batch().err

    assert shown.index("0/2") < shown.index("2/2")
