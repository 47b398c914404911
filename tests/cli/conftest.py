from types import SimpleNamespace

import onnx
import pytest
from onnx import helper

from graphir.cli import main


@pytest.fixture
def graphir(capsys, monkeypatch, tmp_path):
    """Runs the command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run


@pytest.fixture
def one_operator(tmp_path):
    """Writes a float32 model of one operator, whose output is shaped like its first input."""

    def write(operator, inputs, output="y"):
        infos = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            for name, shape in [*inputs.items(), (output, next(iter(inputs.values())))]
        ]
        node = helper.make_node(operator, list(inputs), [output])
        graph = helper.make_graph([node], "test", infos[:-1], infos[-1:])
        path = tmp_path / "model.onnx"
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
        return path

    return write
