import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import graphir as gi

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATION_COUNTS = {"RNN": 1, "GRU": 2, "LSTM": 3}
WITH_PARAMETERS = ["Affine", "LeakyRelu", "ThresholdedRelu", "ScaledTanh", "HardSigmoid", "Elu"]
STEPS, BATCH, FEATURES, UNITS = 5, 3, 4, 6


def tensors_for(operator, directions=1):
    """Seeded inputs, in the operator's order."""
    rows = GATES[operator] * UNITS
    shapes = {
        "X": (STEPS, BATCH, FEATURES),
        "W": (directions, rows, FEATURES),
        "R": (directions, rows, UNITS),
        "B": (directions, 2 * rows),
        "lengths": None,
        "h": (directions, BATCH, UNITS),
    }
    if operator == "LSTM":
        shapes |= {"c": (directions, BATCH, UNITS), "P": (directions, 3 * UNITS)}
    rng = np.random.default_rng(rows)
    return {
        name: shape and rng.standard_normal(shape, np.float32) / (1 if name == "X" else 2)
        for name, shape in shapes.items()
    }


def write(folder, operator, tensors, fed=("X",), **attributes):
    outputs = ["Y", "Y_h", "Y_c"][: 3 if operator == "LSTM" else 2]
    names = ["" if data is None else name for name, data in tensors.items()]
    stored = {name: numpy_helper.from_array(tensors[name], name) for name in names if name}
    graph = helper.make_graph(
        [helper.make_node(operator, names, outputs, "cell", hidden_size=UNITS, **attributes)],
        "graph",
        [helper.make_tensor_value_info(n, stored[n].data_type, tensors[n].shape) for n in fed],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [tensor for name, tensor in stored.items() if name not in fed],
    )
    path = folder / f"{len(list(folder.iterdir()))}.onnx"
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    onnx.save(model, path)
    return path


def run_peer(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, inputs)


def assert_outputs(path, inputs, expected):
    actual = gi.compile(path, backends=["ref"]).run(inputs).values()
    for y, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(y, wanted, rtol=1e-5, atol=1e-5, strict=True)


def assert_agrees(folder, operator, tensors, fed=("X",), **attributes):
    path = write(folder, operator, tensors, fed, **attributes)
    inputs = {name: tensors[name] for name in fed}
    assert_outputs(path, inputs, run_peer(path, inputs))


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, (5, 5, 5), (2, 5, 1), (3, 0, 4)])
@pytest.mark.parametrize("all_fed", [False, True])
def test_directions_and_lengths(operator, direction, lengths, all_fed, tmp_path):
    tensors = tensors_for(operator, 1 + (direction == "bidirectional"))
    tensors["lengths"] = lengths and np.array(lengths, np.int32)
    fed = [name for name, data in tensors.items() if data is not None] if all_fed else ["X"]
    assert_agrees(tmp_path, operator, tensors, fed, direction=direction)


@pytest.mark.parametrize("operator", GATES)
def test_optional_inputs_default_to_zeros(operator, tmp_path):
    tensors = tensors_for(operator)
    assert_agrees(tmp_path, operator, {name: tensors[name] for name in "XWR"})


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("RNN", {"clip": 0.6}),
        ("GRU", {"clip": 0.6}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.6}),
        ("LSTM", {"clip": 0.6}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"input_forget": 1, "activations": ["Softsign", "Tanh", "Relu"]}),
    ],
)
def test_attributes(operator, attributes, tmp_path):
    assert_agrees(tmp_path, operator, tensors_for(operator), **attributes)


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize("name", ["Relu", "Sigmoid", "Softsign", *WITH_PARAMETERS])
def test_activations(operator, name, tmp_path):
    names = ["Sigmoid", name, "Tanh"][operator == "RNN" :][: ACTIVATION_COUNTS[operator]]
    parameters = {"activation_alpha": [0.3], "activation_beta": [0.6]}
    assert_agrees(tmp_path, operator, tensors_for(operator), activations=names, **parameters)


def test_activations_take_their_parameters_in_turn(tmp_path):
    assert_agrees(
        tmp_path,
        "LSTM",
        tensors_for("LSTM", 2),
        direction="bidirectional",
        activations=["HardSigmoid", "Softplus", "Elu", "Sigmoid", "ScaledTanh", "LeakyRelu"],
        activation_alpha=[0.3, 0.7, 0.9],
        activation_beta=[0.4, 1.3],
    )


@pytest.mark.parametrize("operator", GATES)
def test_batch_first_layout_is_the_other_one_transposed(operator, tmp_path):
    tensors = tensors_for(operator, 2) | {"lengths": np.array([2, 5, 1], np.int32)}
    path = write(tmp_path, operator, tensors, direction="bidirectional")
    y, *states = run_peer(path, {"X": tensors["X"]})
    tensors |= {name: tensors[name].swapaxes(0, 1) for name in "Xhc" if name in tensors}

    path = write(tmp_path, operator, tensors, direction="bidirectional", layout=1)

    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_outputs(path, {"X": tensors["X"]}, expected)


@pytest.mark.parametrize("length", [-1, STEPS + 1])
def test_a_length_out_of_range_is_an_error(length, tmp_path):
    tensors = tensors_for("GRU") | {"lengths": np.array([1, length, 2], np.int32)}
    model = gi.compile(write(tmp_path, "GRU", tensors, ["X", "lengths"]), backends=["ref"])
    with pytest.raises(gi.GraphirError, match="cell"):
        model(tensors["X"], tensors["lengths"])


@pytest.mark.parametrize(
    ("changes", "attributes", "message"),
    [
        ({}, {"direction": "bidirectional"}, r"W has shape \(1, 24, 4\), but must have \(2, 24"),
        ({"P": np.zeros((1, UNITS), np.float32)}, {}, "P has shape"),
        ({"h": np.zeros((1, BATCH, UNITS))}, {}, "h is float64"),
        ({}, {"activations": ["Tanh"]}, "needs 3 activations"),
        ({}, {"activations": ["Sigmoid", "Swish", "Tanh"]}, "'Swish' is not one of"),
        ({}, {"clip": -1.0}, "clip must be positive"),
    ],
)
def test_nonsense_is_refused(changes, attributes, message, tmp_path):
    path = write(tmp_path, "LSTM", tensors_for("LSTM") | changes, **attributes)
    with pytest.raises(gi.GraphirError, match=message):
        gi.compile(path, backends=["ref"])


def test_noise_suppressor_over_several_frames(shared):
    path = shared / "models" / "onnx" / "dtln_stage1_opset11.onnx"
    model, rng = gi.compile(path, backends=["ref"]), np.random.default_rng(0)
    (frame, frame_info), (state, state_info) = model.inputs.items()
    ours = theirs = np.zeros(state_info.shape, np.float32)
    for _ in range(4):
        x = rng.random(frame_info.shape, np.float32)
        mask, ours = model(x, ours)
        expected, theirs = run_peer(path, {frame: x, state: theirs})
        np.testing.assert_allclose(mask, expected, atol=1e-5)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
