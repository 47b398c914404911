import json

import attrs
import numpy as np
import onnx
import pytest

import graphir as gi
from graphir import tools
from graphir.backends.cpu_simd import CpuSimdBackend
from graphir.kernel.fusion import Fused
from tests.tools.models import DIGITS, Picky, block, cl_backend, weights


def departing(difference):
    return [layer.name for layer in difference.layers if layer.departs]


def convolutions(path):
    return [node.name for node in gi.load(path) if node.layer.kind == "Conv"]


def forget_the_last_row(y):
    y[:, -1] = y[:, -2]


def add_three_steps(y):
    y[...] = np.clip(y.astype(int) + 3, np.iinfo(y.dtype).min, np.iinfo(y.dtype).max)


@pytest.mark.parametrize(
    ("file", "spoil"),
    [
        ("tflite/mlperf_vww_float32.tflite", forget_the_last_row),
        ("tflite/mlperf_vww_int8.tflite", add_three_steps),
        ("onnx/ultraface_rfb320_opset9.onnx", forget_the_last_row),
    ],
)
def test_a_planted_fault_in_a_real_model_is_named_alone(shared, file, spoil):
    path = shared / "models" / file
    victim = convolutions(path)[8]

    difference = tools.diff(path, backends=[Picky("Conv", victim, spoil), "ref"])

    assert departing(difference) == [victim]
    assert (difference.first.name, difference.first.backend.split(",")[0]) == (victim, "picky")
    assert f"The first layer that departs is {victim!r}" in str(difference)
    following = difference.layers[difference.layers.index(difference.first) + 1]
    assert following.error > following.own_error


@pytest.mark.parametrize(
    "file",
    [
        "tflite/mlperf_resnet_float32.tflite",
        "tflite/mlperf_resnet_int8.tflite",
        "tflite/mlperf_kws_dynamic_range.tflite",
        "tflite/dtln_lstm_int8.tflite",
        "onnx/mnist_opset8.onnx",
    ],
)
def test_no_layer_of_a_sound_backend_departs(shared, file):
    difference = tools.diff(shared / "models" / file)

    assert len(difference.layers) >= 4
    assert difference.first is None
    assert str(difference).endswith("No layer departs.")


def test_a_fault_that_only_a_fused_layer_has_is_found():
    class BadFusion(CpuSimdBackend):
        def compile(self, partition, options):
            for node in partition.nodes:
                if isinstance(node.layer, Fused) and "relu" in node.origins:
                    node.layer = node.layer.anchor
            return super().compile(partition, options)

    difference = tools.diff(block(), backends=[BadFusion()])

    assert departing(difference) == ["expand"]
    assert difference.first.origins == ("expand", "relu")


def test_a_fault_that_hides_when_tensors_are_read_shows_in_the_output():
    def spoil_unless_watched(graph):
        if len(graph.outputs) == 1:
            graph["softmax"].layer = attrs.evolve(graph["softmax"].layer, axis=1)

    difference = tools.diff(block(), backends=["ref"], passes=[spoil_unless_watched])

    assert difference.first is None
    assert "but output y does" in str(difference)


def test_a_nan_departs_and_leaves_the_json_valid():
    difference = tools.diff(
        block(), backends=[Picky("Conv", "project", lambda y: y.fill(np.nan)), "ref"]
    )

    report = json.loads(difference.to_json(), parse_constant=pytest.fail)

    assert departing(difference) == ["project"]
    assert report["first"]["own_error"] is None


def test_the_error_is_a_share_of_the_largest_value_and_the_tolerance_can_be_set():
    def magnify(y):
        y *= 1.01

    backends = [Picky("Conv", "project", magnify), "ref"]

    assert tools.diff(block(), backends=backends).first.own_error == pytest.approx(0.01, rel=1e-3)
    assert tools.diff(block(), backends=backends, tolerance=0.02).first is None


def test_a_mean_that_cancels_to_nothing_does_not_depart():
    b = gi.GraphBuilder()
    x = b.input("x", (8, 100), "float32")
    centred = x - b.mean(x, 1, keep_dims=True)
    b.output("y", x + b.mean(centred, 1, keep_dims=True))

    difference = tools.diff(b.build())

    assert max(layer.own_error for layer in difference.layers) > 1e-2
    assert difference.first is None


def test_either_side_may_be_any_backend():
    faulty = [Picky("Conv", "depthwise", forget_the_last_row), "ref"]

    difference = tools.diff(block(), against={"backends": faulty}, backends=["cpu_simd"])

    assert departing(difference) == ["depthwise"]
    assert (difference.expected, difference.found) == ({"picky": 3, "ref": 3}, {"cpu_simd": 4})


def test_half_precision_departs_only_where_it_overflows():
    options = {"backends": [cl_backend()], "precision": "float16"}
    if not options["backends"][0].half_precision:
        pytest.skip("the device gains nothing from half precision")
    sound = tools.diff(block(), **options)
    assert sound.first is None
    assert max(layer.own_error for layer in sound.layers) > 1e-4

    with pytest.warns(RuntimeWarning):
        overflowing = tools.diff(block(), inputs={"x": weights(1, 16, 16, 8) * 1e6}, **options)
    assert overflowing.first.name == "expand"


def test_a_quantized_file_is_lined_up_with_its_source(shared):
    files = [shared / f"models/tflite/mlperf_resnet_{kind}.tflite" for kind in ("float32", "int8")]
    victim = convolutions(files[1])[3]

    sound = tools.diff(*files, backends=["ref"], tolerance=0.2)
    faulty = tools.diff(*files, backends=[Picky("Conv", victim, lambda y: y.fill(0)), "ref"])

    assert (sound.measure, sound.first, len(sound.layers)) == ("rms", None, 16)
    assert all(layer.own_error > 0 for layer in sound.layers)
    assert faulty.first.name == victim


def test_two_files_with_no_name_in_common_are_lined_up(tmp_path):
    model = onnx.load(DIGITS)
    victim = [node for node in model.graph.node if node.op_type == "Conv"][-1]
    (stored,) = (each for each in model.graph.initializer if each.name == victim.input[1])
    stored.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(stored), stored.name))
    onnx.save(onnx.compose.add_prefix(model, "new/"), tmp_path / "new.onnx")

    difference = tools.diff(DIGITS, tmp_path / "new.onnx")

    assert departing(difference) == [f"new/{convolutions(DIGITS)[-1]}"]
    assert difference.first.tensor == f"new/{difference.first.expected_tensor}"


def test_a_qdq_file_is_lined_up_with_its_source(tmp_path):
    quantization = pytest.importorskip("onnxruntime.quantization")
    images = [
        {"image": np.random.default_rng(n).random((1, 1, 8, 8), np.float32)} for n in range(8)
    ]

    class Images(quantization.CalibrationDataReader):
        pending = iter(images)

        def get_next(self):
            return next(self.pending, None)

    quantization.quantize_static(DIGITS, tmp_path / "qdq.onnx", Images())
    onnx.save(onnx.compose.add_prefix(onnx.load(tmp_path / "qdq.onnx"), "q/"), tmp_path / "q.onnx")

    for name in "qdq.onnx", "q.onnx":
        difference = tools.diff(DIGITS, tmp_path / name, images[0])
        assert {"active", "logits"} <= {layer.expected_tensor for layer in difference.layers}
        assert difference.first is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"other": block(side=8)}, "input 'x' is .* in one model"),
        ({"other": tools.with_outputs(block(), "relu")}, "one model has the outputs"),
        ({"other": {"x": 0}}, "pass arrays as inputs="),
        ({"against": ["ref"]}, "against holds options"),
        ({"tolerance": -1}, "tolerance must be"),
    ],
)
def test_what_cannot_be_compared_is_named(arguments, message):
    with pytest.raises(gi.InputError, match=message):
        tools.diff(block(), backends=["ref"], **arguments)
