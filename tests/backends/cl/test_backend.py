"""Devices, the program cache, and what a run may do."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

import graphir as gi
from graphir.backends.cl import ClBackend, device
from graphir.backends.cl.executable import Run
from graphir.backends.cl.memory import DeviceMemory

SCRIPT = """
import numpy as np, graphir as gi
b = gi.GraphBuilder()
b.output("y", b.input("x", (3,), "float32") * 2.0)
graph, x = b.build(), np.ones(3, np.float32)
"""


def doubling(size=8):
    b = gi.GraphBuilder()
    b.output("y", b.input("x", (size,), "float32") * 2.0)
    return b.build()


def python(code, **environment):
    command = [sys.executable, "-W", "always", "-c", SCRIPT + code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )


@pytest.fixture
def unopened(monkeypatch):
    """Devices are opened anew, so a test may change one."""
    monkeypatch.setattr(device, "_opened", {})


@pytest.fixture
def sources(monkeypatch, tmp_path):
    """The programs that are built from source, with an empty disk cache."""
    built, program = [], cl.Program
    monkeypatch.setenv("GRAPHIR_CACHE_DIR", str(tmp_path))

    def spy(context, *arguments):
        built.extend(each for each in arguments if isinstance(each, str))
        return program(context, *arguments)

    monkeypatch.setattr(cl, "Program", spy)
    return built


def test_a_device_is_chosen_by_number_kind_or_name(backend):
    found = backend.queue.device
    number = device.installed_devices().index(found)
    for choice in (number, str(number), device.kind_of(found), found.name[:9].upper(), found):
        assert ClBackend(choice).queue.device == found


@pytest.mark.parametrize("choice", ["abacus", 99, -1, 1.5])
def test_a_choice_that_fits_nothing_lists_the_devices(choice):
    with pytest.raises(gi.BackendError, match="fits no OpenCL device; there are 0: "):
        ClBackend(choice)


def test_the_option_beats_the_variable(backend, monkeypatch):
    monkeypatch.setenv("GRAPHIR_CL_DEVICE", "abacus")
    assert ClBackend(backend.queue.device).queue == backend.queue
    with pytest.raises(gi.BackendError, match="GRAPHIR_CL_DEVICE='abacus'"):
        gi.compile(doubling(), ["cl", "ref"])


def test_a_queue_of_the_users_is_used(backend):
    queue = cl.CommandQueue(cl.Context([backend.queue.device]))
    assert ClBackend(queue).queue is queue
    assert gi.compile(doubling(2), [ClBackend(queue)])(np.float32([1, 2])).tolist() == [2, 4]


def test_a_device_that_cannot_build_is_unusable(unopened, monkeypatch):
    monkeypatch.setattr(device, "program_source", lambda _: ("not OpenCL", []))
    with pytest.raises(gi.BackendError, match=r"no OpenCL device is usable: .* cannot build"):
        ClBackend()


def test_the_listing_marks_the_chosen_device(backend):
    (line,) = (line for line in backend.details() if line.endswith(": chosen"))
    assert backend.queue.device.name.strip() in line


def test_with_no_driver_graphir_says_so_once_and_goes_on(tmp_path):
    code = """
for _ in range(2):
    print(gi.compile(graph, ["cl", "ref"])(x))
gi.compile(graph, ["cl"])
"""
    done = python(code, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES="")
    assert done.stdout == "[2. 2. 2.]\n" * 2
    assert done.stderr.count("FallbackWarning: backend 'cl' is unavailable: no OpenCL") == 1
    assert "UnavailableError" in done.stderr.splitlines()[-1]


def test_a_device_without_float64_passes_on_what_needs_it(unopened):
    backend = ClBackend()
    backend._device.has_float64 = False
    b = gi.GraphBuilder()
    codes = b.input("codes", (1, 4, 4, 1), "uint8", gi.Quantization(0.5))
    b.output("mean", b.average_pool(codes, 2, name="pool"))
    b.output("wide", b.exp(b.input("x", (2,), "float64"), name="wide_exp"))
    b.output("narrow", b.exp(b.input("y", (2,), "float32"), name="narrow_exp"))

    placement = gi.compile(b.build(), [backend, "ref"]).placement

    assert [placement[name] for name in ("pool", "wide_exp", "narrow_exp")] == ["ref", "ref", "cl"]


def test_equal_kernels_appear_once_in_one_program(sources):
    b = gi.GraphBuilder()
    for name in "abc":
        b.output(f"{name}2", b.input(name, (8,), "float32") * 2.0)
    gi.compile(b.build(), ["cl"])
    assert [source.count("\nkernel ") for source in sources] == [1]


def test_a_second_process_builds_nothing(tmp_path):
    run = "print(gi.compile(graph, ['cl'])(x))"
    only_binaries = """
import pyopencl as cl
cl.Program = lambda context, devices, binaries, real=cl.Program: real(context, devices, binaries)
"""
    for code in (run, only_binaries + run):
        done = python(code, GRAPHIR_CACHE_DIR=str(tmp_path))
        assert done.stdout == "[2. 2. 2.]\n", done.stderr


def test_a_damaged_entry_is_rebuilt(sources, tmp_path):
    gi.compile(doubling(), ["cl"])
    (entry,) = (tmp_path / "cl").glob("[0-9a-f]*")
    entry.write_bytes(entry.read_bytes()[: entry.stat().st_size // 2])

    for _ in range(2):
        assert gi.compile(doubling(), ["cl"])(np.ones(8, np.float32)).tolist() == [2] * 8

    assert len(sources) == 2


@pytest.mark.parametrize("change", [{"identity": "a newer driver"}, {"build_options": ["-w"]}])
def test_another_driver_or_other_options_build_again(backend, sources, monkeypatch, change):
    gi.compile(doubling(), ["cl"])
    monkeypatch.setattr(backend._device, *change.popitem())
    gi.compile(doubling(), ["cl"])
    assert len(sources) == 2


def test_a_home_that_cannot_be_written_costs_no_answer(tmp_path):
    (file := tmp_path / "file").touch()
    folder = str(file / "cache")
    done = python(
        "print(gi.compile(graph, ['cl'])(x))", XDG_CACHE_HOME=folder, GRAPHIR_CACHE_DIR=folder
    )
    assert done.stdout == "[2. 2. 2.]\n", done.stderr


def test_a_later_run_allocates_nothing_and_sets_no_argument(backend, monkeypatch):
    import pyopencl.array

    model, x = gi.compile(doubling(), [backend]), np.ones(8, np.float32)
    there = pyopencl.array.to_device(backend.queue, x)
    out = {"y": pyopencl.array.empty_like(there)}
    for call in (lambda: model(x), lambda: model.run({"x": there}, out=out)):
        call()
        with monkeypatch.context() as patch:
            patch.setattr(DeviceMemory, "allocate", None)
            patch.delattr(Run, "_point")
            call()
    assert out["y"].get().tolist() == [2] * 8


def test_threads_share_a_model():
    b = gi.GraphBuilder()
    b.output("y", b.softmax(b.input("x", (64, 300), "float32")))
    model = gi.compile(b.build(), ["cl"])
    inputs = np.random.default_rng(0).standard_normal((40, 64, 300), np.float32)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model, inputs))

    np.testing.assert_array_equal(together, [model(x) for x in inputs])


def test_a_forked_child_gets_an_error_instead_of_hanging():
    code = """
import os
model = gi.compile(graph, ["cl"])
model(x)
if os.fork() == 0:
    try:
        model(x)
    except gi.BackendError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(model(x))
"""
    assert python(code).stdout.endswith('"spawn" method\n[2. 2. 2.]\n')
