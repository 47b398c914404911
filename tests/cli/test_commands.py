import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import graphir as gi
from graphir import tools

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
REF = ("--backends", "ref")


def classes(out):
    """The (index, name) on each line of top classes."""
    return [tuple(line.split(maxsplit=2)[1:]) for line in out.splitlines()[1:]]


@pytest.mark.parametrize("digit", ["zero", "two", "four", "seven", "nine"])
def test_the_demo_names_each_digit(graphir, digit):
    picture, labels = DIGITS / f"{digit}.png", DIGITS / "labels.txt"

    result = graphir("run", DIGITS / "model.onnx", "-i", picture, "--labels", labels)

    assert (result.status, result.err) == (0, "")
    assert classes(result.out)[0][1] == digit


@pytest.mark.parametrize(
    ("photo", "best", "code"),
    [
        ("chelsea.png", ("286", "Egyptian cat"), 213),
        ("coffee.png", ("968", "espresso"), 251),
        ("rocket.jpg", ("658", "missile"), 126),
    ],
)
def test_photos_get_the_scores_of_literts_reference_kernels(graphir, shared, photo, best, code):
    model, inputs = (
        shared / "models/tflite/mobilenet_v2_1.0_224_uint8.tflite",
        shared / "models/inputs",
    )
    labels = ("--labels", inputs / "imagenet_labels.txt")

    result = graphir("run", model, "-i", inputs / photo, *labels, "-o", "y.npy", *REF)

    assert classes(result.out)[0] == best
    assert np.load("y.npy").max() == code


@pytest.mark.parametrize(
    "files",
    [
        ["a.npy", "b.npy"],
        ["b=b.npy", "a=a.npy"],
        ["b.npy", "a=a.npy"],
        ["both.npz"],
        ["a=both.npz", "b=both.npz"],
        ["only_b.npz", "a.npy"],
        ["a.npy", "unnamed.npz"],
        ["a.npy", "lr=0.1.npy"],
        ["a.npy", "b=lr=0.1.npy"],
    ],
)
def test_files_reach_their_inputs(graphir, one_operator, files):
    model = one_operator("Sub", {"a": [2], "b": [2]})
    a, b = np.array([5, 7], np.float32), np.array([1.0, 4.0])
    np.save("a.npy", a)
    np.save("b.npy", b)
    np.save("lr=0.1.npy", b)
    np.savez("both.npz", b=b, a=a)
    np.savez("only_b.npz", b=b)
    np.savez("unnamed.npz", b)

    result = graphir("run", model, *(part for file in files for part in ("-i", file)), *REF)

    assert (result.status, result.out, result.err) == (0, "y: float32[2]\n  4 3\n", "")


@pytest.mark.parametrize("name", ["file", "allow_pickle", "net/out:0"])
def test_outputs_are_saved_under_their_names(graphir, one_operator, name):
    np.save("x.npy", np.array([1, -2], np.float32))

    graphir("run", one_operator("Neg", {"x": [2]}, name), "-i", "x.npy", "-o", "out.npz", *REF)

    with np.load("out.npz") as saved:
        assert {key: y.tolist() for key, y in saved.items()} == {name: [-1, 2]}


def test_a_failed_write_keeps_the_old_file(graphir, one_operator, monkeypatch):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    model = one_operator("Neg", {"x": [2]})
    Path("out.npz").write_text("old")
    monkeypatch.setattr(np, "save", disk_full)

    result = graphir("run", model, "-o", "out.npz", *REF)

    assert result.status == 1
    assert "cannot write out.npz: No space left" in result.err
    assert Path("out.npz").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "out.npz"]


@pytest.mark.parametrize(
    ("declared", "options", "shape"),
    [
        (["n", 3, "h", "w"], [], "1, 3, 320, 320"),
        (["n", "length"], [], "1, 128"),
        ([2, "n", 5], [], "2, 1, 5"),
        (["n", 3, "h", "w"], ["--shape", "x=2,3,4,5"], "2, 3, 4, 5"),
        (["n", 3], ["--shape", "7x3"], "7, 3"),
        (["n", "length"], ["--shape", "length=9"], "1, 9"),
        (["n", 3, "h", "w"], ["--shape", "w=5", "--shape", "n=2"], "2, 3, 320, 5"),
    ],
)
def test_made_up_inputs_are_announced(graphir, one_operator, declared, options, shape):
    result = graphir("run", one_operator("Relu", {"x": declared}), *options, *REF)

    assert f"made up: 'x' float32[{shape}]" in result.err
    assert result.out.startswith(f"y: float32[{shape}]\n")


@pytest.mark.parametrize("command", ["run", "bench", "explain", "profile", "diff", "draw"])
def test_open_sizes_that_do_not_work_suggest_an_option(graphir, one_operator, command):
    result = graphir(command, one_operator("Add", {"a": [1, "n"], "b": [1, 3]}), *REF)

    assert result.status == 1
    assert result.err.endswith("try another --shape\n")


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("run", REF),
        ("bench", ["--seconds", 0, "--json", *REF]),
        ("explain", REF),
        ("profile", ["--seconds", 0, *REF]),
        ("diff", REF),
        ("draw", ["--json", *REF]),
        ("export", ["-o", "model.o"]),
        ("convert", []),
    ],
)
def test_a_size_is_given_by_its_name(graphir, one_operator, command, options):
    model = one_operator("Add", {"ids": [2, "length"], "mask": [1, "length"]})

    result = graphir(command, model, "--shape", "length=7", *options)
    misspelt = graphir(command, model, "--shape", "lenght=7", *options)

    assert result.status == 0 and "float32[1, 7]" in result.err + result.out
    assert misspelt.status == 1 and "['length']" in misspelt.err


def test_a_made_up_input_follows_the_shape_of_one_declared_alike(graphir, one_operator):
    model = one_operator("Add", {"ids": ["n", "m"], "mask": ["n", "m"]})

    result = graphir("run", model, "--shape", "ids=2,5", *REF)

    assert result.status == 0
    assert "'mask' float32[2, 5]" in result.err
    assert tools.explain(model, {"ids": np.zeros((3, 4))}).inputs["mask"] == "float32[3, 4]"


@pytest.mark.parametrize(("side", "limit"), [(9000, "pixels"), (40_000, "GiB")])
def test_a_picture_is_not_resized_past_the_limits(graphir, one_operator, side, limit):
    model = one_operator("Neg", {"x": [1, 3, "h", "w"]})
    Image.new("RGB", (2, 2)).save("dot.png")

    result = graphir("run", model, "-i", "dot.png", "--shape", f"1,3,{side},{side}", *REF)

    assert result.status == 1
    assert "over the limit" in result.err and limit in result.err


def test_a_large_output_is_summed_up(graphir, one_operator):
    np.save("x.npy", np.array([*range(19), np.nan], np.float32))

    result = graphir("run", one_operator("Neg", {"x": [20]}), "-i", "x.npy", *REF)

    assert result.out.splitlines()[1] == "  min -18, mean -9, max -0, 1 NaN or infinite"


@pytest.mark.parametrize(
    "labels",
    [b"ant\n\nbig cat", b"\xef\xbb\xbfant\r\n\r\nbig cat\r\n\r\n", b"background\nant\n\nbig cat\n"],
)
def test_top_classes_carry_their_labels(graphir, one_operator, labels):
    Path("labels.txt").write_bytes(labels)
    np.save("x.npy", np.array([[2, 1, 3]], np.float32))
    model = one_operator("Relu", {"x": [1, 3]})

    result = graphir("run", model, "-i", "x.npy", "--labels", "labels.txt", "--top", 2, *REF)

    assert classes(result.out) == [("2", "big cat"), ("0", "ant")]


def test_preprocessing_options_reach_the_picture(graphir, one_operator):
    Image.new("RGB", (9, 9), (10, 20, 30)).save("p.png")
    model = one_operator("Neg", {"x": [1, 3, 2, 2]})
    options = ["--bgr", "--mean", "2,4,6", "--scale", "1/4"]

    graphir("run", model, "-i", "p.png", *options, "-o", "y.npy", *REF)

    assert np.load("y.npy")[0, :, 0, 0].tolist() == [-7, -4, -1]


def test_names_are_never_markup_or_escape_codes(graphir, one_operator):
    name = "[/red]:smile:\x1b[2J\n"

    result = graphir("run", one_operator("Neg", {f"{name}x": [1]}, name), *REF)

    for text in (result.out, result.err):
        assert "[/red]:smile:\\x1b[2J\\n" in text
        assert "\x1b" not in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-i", "gone.npy"], "cannot read gone.npy"),
        (["-i", "."], "cannot read ."),
        (["-i", "words.txt"], "not a .npy file, a .npz file or a picture"),
        (["-i", "cut.npy"], "cut.npy is damaged"),
        (["-i", "cut.npz"], "cut.npz is damaged"),
        (["-i", "objects.npy"], "holds more than numbers"),
        (["-i", "z=x.npy"], "'z'"),
        (["-i", "z=p.png"], "no input called 'z'"),
        (["-i", "x=two.npz"], "no array called 'x'"),
        (["-i", "x.npy", "-i", "x.npy"], "no input is left"),
        (["-i", "x=x.npy", "-i", "x=x.npy"], "given twice"),
        (["-i", "p.png"], "not the type of a picture"),
        (["-i", "x.npy", "--mean", "1"], "apply to pictures"),
        (["-i", "x.npy", "--shape", "2,3"], "drop its --shape"),
        (["-i", "x.npy", "--labels", "words.txt"], "each of the 2 labels"),
        (["-i", "x.npy", "-o", "gone/out.npz"], "cannot write"),
        (["--labels", "gone.txt"], "cannot read gone.txt"),
        (["--shape", "1,4"], "does not fit input 'x'"),
        (["--backends", "tpu"], "no backend called 'tpu'"),
    ],
)
def test_a_fault_is_one_line_and_status_1(graphir, one_operator, options, message):
    model = one_operator("Relu", {"x": ["n", 3]})
    np.save("x.npy", np.ones((1, 3), np.float32))
    np.save("objects.npy", np.array([{}]))
    np.savez("two.npz", a=1, b=2)
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-3])
    Path("cut.npz").write_bytes(Path("two.npz").read_bytes()[:-30])
    Path("words.txt").write_text("one\ntwo\n")
    Image.new("L", (4, 4)).save("p.png")

    result = graphir("run", model, *REF, *options)

    (line,) = result.err.splitlines()
    assert result.status == 1
    assert line.startswith("error: ")
    assert message in line


@pytest.mark.parametrize(
    "options",
    [
        ["--nonsense"],
        ["--threads", "0"],
        ["--top", "0"],
        ["--shape", "x=1,-3"],
        ["--mean", "grey"],
        ["--scale", "1/0"],
        ["--scale", "nan"],
        ["-o", "out.txt"],
    ],
)
def test_wrong_usage_is_status_2(graphir, options):
    assert graphir("run", "model.onnx", *options).status == 2


def test_bench_reports_as_json(graphir, one_operator):
    model = one_operator("Relu", {"x": ["n", 3]})

    result = graphir("bench", model, "--seconds", 0.01, "--shape", "5,3", "--json", *REF)

    report = json.loads(result.out)
    assert (report["inputs"], report["layers"]) == ({"x": [5, 3]}, {"ref": 1})
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"]


def test_bench_reports_as_text(graphir, one_operator):
    result = graphir("bench", one_operator("Relu", {"x": [3]}), "--seconds", 0, *REF)

    assert result.out.startswith("layers      1 on ref\ncalls       1\ncompile ")


def test_backends_are_listed(graphir):
    listing = graphir("backends").out
    assert ["ref", "available"] in [line.split() for line in listing.splitlines()]
    assert "this CPU can also run" in listing


def test_version(graphir):
    assert graphir("--version").out == f"graphir {gi.__version__}\n"


def test_a_missing_model_shows_no_traceback_in_a_real_process():
    command = [sys.executable, "-m", "graphir", "run", "gone.onnx", *REF]

    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == 1
    assert result.stderr.startswith("error: gone.onnx: ")
    assert result.stderr.count("\n") == 1
