"""Callers' own memory as inputs and outputs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphir as gi
from tests.runtime.models import (
    Accelerator,
    PrivateArray,
    cl_backend,
    graph_of,
    noise,
    onnx_file,
)

SIZES = pytest.mark.parametrize("size", [6, 20_000], ids=["copied", "imported"])


def mirror(size, backends):
    return gi.compile(graph_of(lambda b, x: -x[::-1], (size,)), backends)


@SIZES
@pytest.mark.parametrize("backend", ["ref", "cpu_simd", Accelerator()], ids=str)
@pytest.mark.parametrize("step", [1, 2])
def test_an_output_is_written_to_the_given_array_and_only_in_that_call(size, backend, step):
    model, x = mirror(size, [backend]), noise(size)
    whole = np.zeros(step * size + 2, np.float32)
    out = whole[1:-1:step]

    assert model.run({"x": x}, out={"y": out})["y"] is out
    model(2 * x)

    assert_array_equal(out, -x[::-1])
    assert np.count_nonzero(whole) == size


@SIZES
@pytest.mark.parametrize("shift", [0, 1])
def test_an_output_may_overwrite_an_input(size, shift):
    whole = noise(size + 1)
    mirror(size, ["cpu_simd"]).run({"x": whole[:size]}, out={"y": whole[shift:][:size]})
    assert_array_equal(whole[shift:][:size], -noise(size + 1)[:size][::-1])


@SIZES
def test_outputs_that_no_layer_writes_are_filled_too(size):
    b = gi.GraphBuilder()
    x = b.input("x", (size,))
    values = {"input": x, "y": (y := -x), "again": y, "constant": np.ones(size)}
    for name, value in values.items():
        b.output(name, value)
    model, given = gi.compile(b.build()), noise(size)
    for names in (["again"], ["y"], values):
        out = {name: np.zeros(size, np.float32) for name in names}
        results = model.run({"x": given}, out=out)
        assert all(results[name] is out[name] for name in names)
        assert_array_equal(list(results.values()), [given, -given, -given, np.ones(size)])
    with pytest.raises(gi.InputError, match="overlap"):
        model.run({"x": given}, out=dict.fromkeys(["y", "input"], np.zeros(size, np.float32)))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"z": noise(6)}, r"no output 'z'; the model gives \['y'\]"),
        ({"y": noise(7)}, r"float32\[7\], but must be float32\[6\]"),
        ({"y": np.zeros(6)}, "is float64"),
        ({"y": np.broadcast_to(np.float32(0), 6)}, "read-only"),
        ({"y": [0.0] * 6}, "not a list"),
        ({"y": PrivateArray(None, noise(6))}, r"PrivateArray, which none of .*\['host'\]"),
        (noise(6), "out is a dict"),
    ],
)
def test_a_wrong_buffer_says_what_to_do(out, message):
    with pytest.raises(gi.InputError, match=message):
        mirror(6, ["ref"]).run({"x": noise(6)}, out=out)


def test_a_live_workload_follows_each_calls_device_arrays_without_a_copy():
    npu = Accelerator()
    model = mirror(6, [npu])
    for seed in range(3):
        x, y = (PrivateArray(npu.memory, noise(6, seed=seed)) for _ in "xy")
        assert model.run({"x": x}, out={"y": y})["y"] is y
        assert_array_equal(y.data, -x.data[::-1])
    assert not npu.memory.copies


def test_device_arrays_reach_layers_that_run_elsewhere(tmp_path):
    npu = Accelerator(kinds=[])
    path = onnx_file(tmp_path, "(float[n] x) => (float[n] y) { y = Neg(x) }")
    x, y = (PrivateArray(npu.memory, noise(5)) for _ in "xy")
    model = gi.compile(path, [npu, "ref"])
    model.run({"x": x}, out={"y": y})
    assert_array_equal([y.data, model(x)], [-x.data] * 2)


def test_pyopencl_arrays_stay_on_the_device():
    queue = cl_backend().handle_factories()[0].allocate(gi.TensorInfo(())).queue
    from pyopencl import array

    model, x = mirror(64, ["cl"]), noise(64)
    whole = array.to_device(queue, np.concatenate([x, x, x]))
    model.run({"x": whole[:64]}, out={"y": whole[64:128]})
    model.run({"x": whole[128:]}, out={"y": whole[128:]})
    assert_array_equal(whole.get(), np.concatenate([x, -x[::-1], -x[::-1]]))
    assert_array_equal(model(whole[64:128]), x)
    with pytest.raises(gi.InputError, match="contiguous"):
        model(whole[:128:2])
