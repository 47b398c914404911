"""Each command that touches files, threads or machine code, once."""

import shutil
from pathlib import Path

import pytest

from graphir.cli import main
from tests.platforms.test_answers import DIGITS, IS_EMULATED


@pytest.mark.parametrize(
    ("command", "made"),
    [
        ("run modèle.onnx -i in/two.png -o y.npz", "y.npz"),
        ("explain modèle.onnx --seconds 0.01 --html page.html", "page.html"),
        ("batch modèle.onnx in -o out", "out/two.png.npz"),
        ("convert modèle.onnx", "modèle.gir"),
    ],
)
def test_a_command_writes_its_file_and_can_be_repeated(tmp_path, monkeypatch, command, made):
    if IS_EMULATED and "--html" in command:
        pytest.skip("it measures the CPU's peak, which takes an emulator minutes")
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    shutil.copyfile(DIGITS / "model.onnx", "modèle.onnx")
    shutil.copyfile(DIGITS / "two.png", "in/two.png")
    for _ in range(2):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(command.split())
        assert Path(made).stat().st_size
