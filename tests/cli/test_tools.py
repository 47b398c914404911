import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.tools.models import DIGITS, HOSTILE, needs_dot

COMMANDS = [["explain"], ["profile", "--seconds", "0"], ["diff"], ["draw"]]


@pytest.mark.parametrize(
    ("command", "key"),
    [(command, "boxes" if "draw" in command else "layers") for command in COMMANDS],
)
def test_json_is_all_that_is_printed_and_inputs_are_made_up(graphir, command, key):
    result = graphir(*command, DIGITS, "--json", "--backends", "ref")

    assert result.status == 0
    assert "ref" in {entry["backend"] for entry in json.loads(result.out)[key]}
    assert "made up" in result.err


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_model_is_an_error(graphir, command):
    result = graphir(*command, "missing.onnx")

    assert (result.status, result.out) == (1, "")
    assert "missing.onnx: no such file" in result.err


@pytest.mark.parametrize("command", COMMANDS[:3])
def test_escape_codes_and_markup_in_names_take_no_effect(graphir, one_operator, command):
    result = graphir(*command, one_operator("Tanh", {"x": [4]}, output="[bold]\x1b[31m"))

    assert "[bold]\\x1b[31m" in result.out
    assert "\x1b" not in result.out


def test_open_sizes_come_from_the_shape_or_the_input(graphir, one_operator):
    model = one_operator("Tanh", {"x": ["n", "m"]})
    np.save("x.npy", np.zeros((2, 7), np.float32))

    assert "5x3 -> 5x3" in graphir("explain", model, "--shape", "5,3").out
    assert "2x7" in graphir("diff", model, "-i", "x.npy").out


def test_profile_writes_a_trace_and_shows_the_slowest_layers(graphir):
    result = graphir("profile", DIGITS, "--seconds", "0", "--top", "2", "--trace", "trace.json")

    assert result.out.count("cpu_simd") == 2
    assert len(json.loads(Path("trace.json").read_text())["traceEvents"]) > 2


def test_explain_writes_a_page(graphir, one_operator):
    model = one_operator("Tanh", {"x": [4]}, output=HOSTILE)

    assert graphir("explain", model, "--html", "page.html", "--seconds", "0").status == 0

    page = Path("page.html").read_text("utf-8")
    assert "<h1>model.onnx</h1>" in page
    assert "<script" not in page


def test_diff_notes_when_both_sides_are_the_same(graphir):
    assert "same backend" in graphir("diff", DIGITS, "--against", "cpu_simd").err
    assert "same backend" not in graphir("diff", DIGITS).err


@needs_dot
def test_draw_writes_or_prints_the_same_svg(graphir):
    printed = graphir("draw", DIGITS).out
    graphir("draw", DIGITS, "-o", "net.svg")

    assert ElementTree.canonicalize(printed) == ElementTree.canonicalize(from_file="net.svg")


def test_draw_writes_dot_and_refuses_what_it_cannot_write(graphir):
    assert graphir("draw", DIGITS, "--original", "-o", "net.dot").status == 0
    assert Path("net.dot").read_text("utf-8").startswith("digraph {")
    assert graphir("draw", DIGITS, "-o", "net.png").status == 2
    assert "cannot write" in graphir("draw", DIGITS, "-o", "nowhere/net.dot").err
