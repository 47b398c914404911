from pathlib import Path

import numpy as np
import onnx
import pytest

import graphir as gi


@pytest.mark.parametrize(
    ("options", "file", "shape"),
    [
        ([], "model.gir", (None, None)),
        (["-o", "Modèle 1.GIR", "--shape", "2,3"], "Modèle 1.GIR", (2, 3)),
        (["--shape", "x=2,3"], "model.gir", (2, 3)),
    ],
)
def test_a_converted_model_runs(graphir, one_operator, options, file, shape):
    np.save("x.npy", np.ones((2, 3), np.float32))

    result = graphir("convert", one_operator("Neg", {"x": ["n", "m"]}), *options)
    graphir("run", file, "-i", "x.npy", "-o", "y.npy", "--backends", "ref")

    assert result.out.endswith(f"{file}\n  x: {gi.TensorInfo(shape)}\n")
    assert np.load("y.npy").tolist() == [[-1] * 3] * 2


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["model.onnx", "-o", "model.onnx"], 1), (["model.gir", "--shape", "2"], 2)],
)
def test_the_model_itself_is_not_overwritten(graphir, one_operator, arguments, status):
    graphir("convert", one_operator("Neg", {"x": ["n"]}))
    before = Path(arguments[0]).read_bytes()

    assert graphir("convert", *arguments).status == status
    assert Path(arguments[0]).read_bytes() == before


def test_a_model_is_converted_to_onnx_with_its_open_sizes(graphir, one_operator):
    graphir("convert", one_operator("Neg", {"x": ["n", 3]}))

    assert graphir("convert", "model.gir", "-o", "again.onnx").status == 0

    assert onnx.load("again.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n"
    assert gi.compile("again.onnx", ["ref"])(np.ones((2, 3))).tolist() == [[-1] * 3] * 2
