"""Each test runs one program on LiteRT and on graphir, and compares what they say."""

import os

import ai_edge_litert.interpreter as real
import numpy as np
import pytest

import graphir as gi
import graphir.compat.litert as ours
from tests.conftest import SHARED
from tests.frontends.onnx.files import floats, noise
from tests.frontends.test_loading import two_signatures
from tests.frontends.tflite.writer import Writer, pack

FILES = sorted((SHARED / "models" / "tflite").glob("*.tflite"))
# Small files that have between them per-channel weights, variables and a signature.
QUICK = ("micro_speech_int8", "mnist_lstm_float32", "dtln_lstm_int8", "mlperf_resnet_float32")


def same_on_both(program):
    np.testing.assert_equal(program(ours), expected := program(real))
    return expected


def layers():
    """relu(2 x) on two rows, with a size that the file calls fixed."""
    w = Writer()
    x = w.input((2, 3), name="x")
    doubled = w.apply("MUL", [x, w.constant([2.0])], "MulOptions")
    return w.finish(w.apply("RELU", [doubled]))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_shared_files_give_the_same_details_and_answers(path):
    if path.stem not in QUICK and not os.environ.get("GRAPHIR_WHOLE_SUITES"):
        pytest.skip("set GRAPHIR_WHOLE_SUITES=1")
    pair = [
        module.Interpreter(path, experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF)
        for module in (ours, real)
    ]

    def assert_same_details():
        for ask in "get_input_details", "get_output_details", "get_signature_list":
            np.testing.assert_equal(*(getattr(each, ask)() for each in pair))
        mine, theirs = (each.get_tensor_details() for each in pair)
        np.testing.assert_equal(mine, theirs[: len(mine)])  # LiteRT adds its scratch tensors.

    assert_same_details()
    for interpreter in pair:
        interpreter.allocate_tensors()
        for x in interpreter.get_input_details():
            codes = np.random.default_rng(0).uniform(0, 100, x["shape"])
            scale = 0.01 if x["dtype"] is np.float32 else 1
            interpreter.set_tensor(x["index"], (codes * scale).astype(x["dtype"]))
        interpreter.invoke()
        interpreter.invoke()

    assert_same_details()
    for y in pair[1].get_output_details():
        mine, theirs = (each.get_tensor(y["index"]) for each in pair)
        share = 0.03 if "dynamic_range" in path.stem else 1e-4
        limit = share * np.abs(theirs).max() if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=limit, strict=True)


def test_views_are_written_and_read_in_place():
    def program(module):
        interpreter = module.Interpreter(model_content=layers())
        interpreter.allocate_tensors()
        x, y = interpreter.tensor(0), interpreter.tensor(3)
        seen = []
        for row in range(2):
            x()[:] = 0
            x()[row] = [1, -2, 3]
            interpreter.invoke()
            seen += [y().copy(), interpreter.get_tensor(3), interpreter.get_tensor(1)]
        return seen

    assert same_on_both(program)[3].tolist() == [[0, 0, 0], [2, 0, 6]]


def test_sizes_that_the_file_calls_fixed_can_be_resized():
    def program(module):
        plain = module.OpResolverType.BUILTIN_REF  # A delegate leaves inner shapes as they were.
        interpreter, seen = module.Interpreter(None, layers(), None, None, plain), []
        for shape in (5, 3), (2, 2, 7), (2, 3):
            interpreter.resize_tensor_input(0, shape)
            interpreter.allocate_tensors()
            seen += [interpreter.get_tensor_details()]
            interpreter.set_tensor(0, noise(*shape))
            interpreter.invoke()
            seen += [interpreter.get_tensor(3)]
        return seen

    assert same_on_both(program)[3].shape == (2, 2, 7)


@pytest.mark.filterwarnings("ignore:.*preserve_all_tensors")
def test_inner_tensors_are_kept_on_request():
    def program(module, keep=True):
        interpreter = module.Interpreter(None, layers(), experimental_preserve_all_tensors=keep)
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, noise(2, 3))
        interpreter.invoke()
        return interpreter.get_tensor(2)

    np.testing.assert_equal(same_on_both(program), 2 * noise(2, 3))
    with pytest.raises(ValueError, match="preserve_all_tensors"):
        program(ours, keep=False)


def test_complex_tensors_go_in_and_out():
    w = Writer()
    z = w.input((3,), "complex64")
    data = w.finish(w.apply("MUL", [z, z], "MulOptions", dtype="complex64"))

    def program(module):
        interpreter = module.Interpreter(model_content=data)
        interpreter.allocate_tensors()
        details = interpreter.get_tensor_details()
        interpreter.set_tensor(0, np.complex64([1j, 2, 1 + 1j]))
        interpreter.invoke()
        return interpreter.get_tensor(1), details

    assert same_on_both(program)[0].tolist() == [-1, 4, 2j]


def test_signatures_resize_themselves():
    def program(module):
        interpreter = module.Interpreter(model_content=two_signatures())
        seen = [interpreter.get_signature_list()]
        for key, rows in ("gap", 3), ("sum", 1), ("gap", 4):
            runner = interpreter.get_signature_runner(key)
            seen += [runner(a=noise(rows, 2), b=np.ones((rows, 2), np.float32))]
            seen += [runner.get_input_details(), runner.get_output_details()]
        return seen

    np.testing.assert_equal(same_on_both(program)[1]["gap"], noise(3, 2) - 1)


def test_signatures_share_their_variables():
    first = Writer()
    second, start = first.subgraph(), first.subgraph()

    def handle(w):
        return w.apply("VAR_HANDLE", [], "VarHandleOptions", dtype="resource", shared_name="total")

    start.operator("ASSIGN_VARIABLE", [handle(start), start.constant([1.0])], [])
    for w, key in (first, "ADD"), (second, "MUL"):
        x = w.input((1,))
        w.operator("CALL_ONCE", [], [], "CallOnceOptions", init_subgraph_index=start.index)
        total = handle(w)
        y = w.apply(key, [w.apply("READ_VARIABLE", [total]), x], f"{key.title()}Options")
        w.operator("ASSIGN_VARIABLE", [total, y], [])
        w.graph.outputs = [y]
        w.sign(key, {"x": x}, {"y": y})

    def program(module):
        runner = module.Interpreter(model_content=pack(first.model)).get_signature_runner
        return [runner(key)(x=floats(3))["y"].item() for key in ("ADD", "MUL", "ADD", "ADD", "MUL")]

    assert same_on_both(program) == [4, 12, 15, 18, 54]


def test_variable_tensors_are_read_set_and_reset(shared):
    def program(module):
        interpreter = module.Interpreter(shared / "models/tflite/mnist_lstm_float32.tflite")
        interpreter.allocate_tensors()
        (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
        seen = []
        for step in range(3):
            if step == 2:
                interpreter.reset_all_variables()
            interpreter.set_tensor(x["index"], abs(noise(*x["shape"].tolist())) / 4)
            interpreter.invoke()
            seen.append(interpreter.get_tensor(y["index"]))
        return seen

    first, second, third = answers = program(ours)

    np.testing.assert_allclose(answers, program(real), atol=1e-5)
    assert (first == third).all() and (first != second).any()


def allocated(module):
    interpreter = module.Interpreter(model_content=layers())
    interpreter.allocate_tensors()
    return interpreter


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (ValueError, lambda m: m.Interpreter()),
        (ValueError, lambda m: m.Interpreter("missing.tflite")),
        (ValueError, lambda m: m.Interpreter(model_content=b"no model at all")),
        (ValueError, lambda m: m.Interpreter(model_content=layers()[:60])),
        (ValueError, lambda m: m.Interpreter(model_content=layers(), num_threads=0)),
        (RuntimeError, lambda m: m.Interpreter(model_content=layers()).invoke()),
        (ValueError, lambda m: m.Interpreter(model_content=layers()).set_tensor(0, noise(2, 3))),
        (ValueError, lambda m: allocated(m).set_tensor(0, np.zeros((2, 3)))),
        (ValueError, lambda m: allocated(m).set_tensor(0, noise(3))),
        (ValueError, lambda m: allocated(m).get_tensor(99)),
        (ValueError, lambda m: allocated(m).get_tensor(-5)),
        (ValueError, lambda m: allocated(m).get_signature_runner()),
        (RuntimeError, lambda m: allocated(m).resize_tensor_input(0, (5, 3), strict=True)),
    ],
)
def test_mistakes_raise_what_they_do_in_litert(error, mistake):
    with pytest.raises(error):
        mistake(real)
    with pytest.raises(error) as raised:
        mistake(ours)

    assert isinstance(raised.value, gi.GraphirError)


def test_delegates_are_refused():
    with pytest.raises(ValueError, match="libedgetpu"):
        ours.load_delegate("libedgetpu.so.1")
    with pytest.raises(ValueError, match="no delegates"):
        ours.Interpreter(model_content=layers(), experimental_delegates=[object()])
