import subprocess
from pathlib import Path

import numpy as np
import pytest

import graphir as gi
from graphir import tools
from graphir.cli import main
from graphir.testing import assert_close, random_graph
from graphir.tools.subject import graph_and_inputs
from tests.tools.native import require, run_exported

EXAMPLES = Path(__file__).parents[2] / "examples"


def assert_same_bits(results, model, calls):
    for (status, outputs), feeds in zip(results, calls, strict=True):
        assert status == 0
        for name, expected in model.run(feeds).items():
            np.testing.assert_array_equal(outputs[name], expected, strict=True)


def test_random_graphs_give_the_bits_of_cpu_simd(tmp_path):
    jobs = [(graph, [feeds]) for graph, feeds in map(random_graph, range(3))]

    for results, (graph, calls) in zip(run_exported(tmp_path, jobs), jobs, strict=True):
        assert_same_bits(results, gi.compile(graph, ["cpu_simd"], threads=2), calls)


@pytest.mark.parametrize("name", ["mlperf_resnet_float32", "mlperf_kws_int8", "dtln_lstm_int8"])
def test_real_models_give_the_bits_of_cpu_simd_call_after_call(shared, tmp_path, name):
    path = shared / f"models/tflite/{name}.tflite"
    calls = [graph_and_inputs(path)[1]] * 3

    (results,) = run_exported(tmp_path, [(path, calls)])

    assert_same_bits(results, gi.compile(path, ["cpu_simd"]), calls)


@pytest.mark.parametrize("name", ["mlperf_resnet_float32", "mlperf_kws_int8"])
def test_real_models_run_on_aarch64(shared, tmp_path, name):
    path = shared / f"models/tflite/{name}.tflite"
    feeds = graph_and_inputs(path)[1]

    [[(_, outputs)]] = run_exported(tmp_path, [(path, [feeds])], "aarch64", exact="int8" in name)

    assert_close(outputs, gi.compile(path, ["ref"]).run(feeds))


def test_outputs_that_no_layer_computes_are_written(tmp_path):
    b = gi.GraphBuilder()
    x = b.input("x", (5,), "float32")
    for name, value in {"x": x, "k": b.constant(np.arange(3)), "a": (y := x + 1), "b": y}.items():
        b.output(name, value)
    graph, calls = b.build(), [{"x": np.arange(5, dtype=np.float32)}]

    (results,) = run_exported(tmp_path, [(graph, calls)])

    assert_same_bits(results, gi.compile(graph, ["ref"]), calls)


def test_a_bad_index_is_reported(tmp_path):
    b = gi.GraphBuilder()
    b.output("y", b.gather(b.constant(np.arange(4.0)), b.input("i", (1,), "int32"), name="pick"))

    [[(good, _), (bad, _)]] = run_exported(tmp_path, [(b.build(), [{"i": [3]}, {"i": [4]}])])

    assert good == 0
    assert "'pick'" in tools.export(b.build(), tmp_path / "again.o").faults[bad]


def test_the_object_needs_nothing_and_holds_no_name_of_the_model(tmp_path):
    b = gi.GraphBuilder()
    b.output("*/ sly", b.tanh(b.input("*/ sly", (40,), "float32"), name="*/ sly"))

    written = tools.export(b.build(), tmp_path / "7 é.o")

    symbols = subprocess.check_output([require("nm"), "-g", written.object_file], text=True)
    assert [line.split()[-2:] for line in symbols.splitlines()] == [["T", "model7___run"]]
    assert b"sly" not in written.header.read_bytes() + written.object_file.read_bytes()


def test_the_c_example_reads_a_seven(tmp_path):
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(EXAMPLES / "digits/model.onnx"), "-o", str(tmp_path / "digits.o")])
    build = [require("cc"), "-I.", EXAMPLES / "native/classify.c", "digits.o", "-o", "classify"]
    subprocess.run(build, cwd=tmp_path, check=True)

    assert subprocess.check_output([tmp_path / "classify"], text=True) == "7\n"


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("m.o", {"target": "z80"}, "use one of .*avx2"),
        ("m.o", {"name": "a-b"}, "try 'a_b'"),
        ("m.h", {}, "name the object file"),
        ("missing/m.o", {}, "cannot write"),
    ],
)
def test_bad_requests_leave_no_file(tmp_path, file, options, message):
    with pytest.raises(gi.GraphirError, match=message):
        tools.export(EXAMPLES / "digits/model.onnx", tmp_path / file, **options)

    assert not list(tmp_path.iterdir())
