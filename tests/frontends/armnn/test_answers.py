"""What Arm NN's CpuRef backend gave."""

import numpy as np
import pytest

import graphir as gi
from graphir.testing import assert_close
from tests.frontends.armnn.cases import ANSWERS, CASES

# CpuRef rounds an int16 gate after every product, where Arm NN's other backends sum first.
CELL_STEPS = 128


@pytest.mark.parametrize("backends", [["ref"], ["cpu_simd", "ref"]], ids="+".join)
@pytest.mark.parametrize("name", CASES)
def test_layers_give_the_recorded_answers(name, backends):
    network, answers = CASES[name](), np.load(ANSWERS)

    outputs = gi.compile(network.pack(), backends=backends).run(network.feeds)

    assert list(outputs) == list(network.output_infos)
    for output, y in outputs.items():
        steps = CELL_STEPS if (name, y.dtype) == ("int8_lstm", np.int16) else 0
        assert_close({output: y}, {output: answers[f"{name}/{output}"]}, steps=steps)


@pytest.mark.parametrize(
    "name", ["float_nchw", "lstm_float", "mlperf_resnet_int8", "quantized_uint8"]
)
def test_files_that_armnn_wrote(name, shared, tmp_path):
    path, stored = shared / "armnn" / f"{name}.armnn", np.load(shared / "armnn" / f"{name}.npz")
    feeds, expected = (
        {key.removeprefix(side): stored[key] for key in stored if key.startswith(side)}
        for side in ("input/", "output/")
    )
    gi.save(gi.load(path), tmp_path / "model.gir")

    for model in gi.compile(path, backends=["ref"]), gi.compile(tmp_path / "model.gir"):
        outputs = model.run(feeds)
        assert_close({name: outputs[name] for name in expected}, expected)
