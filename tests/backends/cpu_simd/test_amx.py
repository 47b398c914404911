"""Products on Intel's matrix unit, against float64 and exact integers."""

import ctypes
from types import SimpleNamespace

import attrs
import numpy as np
import pytest

import graphir as gi
from graphir import layers
from graphir.backends.cpu_simd import CpuSimdBackend, backend, executable
from graphir.backends.cpu_simd.native.emitter import Emitter
from graphir.backends.cpu_simd.native.jit import machine_code, optimised_module, target_machine
from graphir.backends.cpu_simd.target import export_target, host_instruction_sets, target_named
from graphir.testing.layer_cases import window
from tests.backends.cpu_simd.fences import fences
from tests.backends.cpu_simd.integer_cases import product
from tests.backends.cpu_simd.test_narrow_weights import BLOCKS, assert_near, block_case
from tests.frontends.onnx.files import noise

needs_amx = pytest.mark.skipif("amx" not in host_instruction_sets(), reason="needs a CPU with AMX")


@pytest.fixture
def kernels(monkeypatch):
    """The class names of all that are compiled."""
    names, real = set(), executable.machine_codes

    def noting(routines, *others):
        names.update(type(each).__name__ for each in routines)
        return real(routines, *others)

    monkeypatch.setattr(executable, "machine_codes", noting)
    return names


def on_amx(graph, **options):
    return gi.compile(graph, [CpuSimdBackend("amx")], **options)


def dense(weights, rows="rows"):
    b = gi.GraphBuilder()
    b.output("y", b.fully_connected(b.input("x", (rows, weights.shape[1])), weights))
    return b.build()


def attention(depth, width, **fields):
    b = gi.GraphBuilder()
    shapes = {"q": (4, "m", depth), "k": (2, "n", depth), "v": (2, "n", width), "mask": ("m", "n")}
    inputs = (b.input(name, shape) for name, shape in shapes.items())
    b.output("y", b.layer(layers.Attention(scale=depth**-0.5, group_size=2, **fields), *inputs))
    return b.build()


@needs_amx
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(333, 203), (64, 1024), (830, 1570)])
def test_planes_are_as_accurate_as_float32(dtype, shape, kernels):
    weights = noise(*shape).astype(dtype).astype(np.float32)
    with fences():
        model = on_amx(dense(weights), threads=2)
        for rows in (0, 3, 36, 49, 300):
            x = noise(rows, shape[1])
            error = model(x) - x.astype(float) @ weights.T.astype(float)
            assert np.abs(error).max(initial=0) < 1e-5 * shape[1] ** 0.5
    assert "AmxPanelKernel" in kernels


@needs_amx
def test_every_bit_of_both_factors_counts():
    weights, x = noise(256, 256), noise(256, 256)
    np.testing.assert_array_equal(on_amx(dense(weights))(np.eye(256, dtype="f")), weights.T)
    np.testing.assert_array_equal(on_amx(dense(np.eye(256, dtype="f")))(x), x)


@needs_amx
@pytest.mark.parametrize("in_weights", [False, True])
def test_infinities_nans_and_the_largest_floats_pass_as_in_numpy(in_weights):
    weights, x = np.abs(noise(256, 256)).round(1) / 16 + 0.25, noise(256, 256)
    extremes = [np.inf, -np.inf, np.nan, np.finfo(np.float32).max]
    weights, x = (x, weights) if in_weights else (weights, x)
    (weights if in_weights else x)[range(4), range(4)] = extremes
    with np.errstate(all="ignore"):
        expected = x.astype(float) @ weights.T.astype(float)
    np.testing.assert_allclose(on_amx(dense(weights))(x), expected, rtol=1e-6, atol=1e-4)


@needs_amx
def test_the_bits_do_not_depend_on_the_threads():
    graph, x = dense(noise(900, 1000)), noise(601, 1000)
    one, *others = (on_amx(graph, threads=threads)(x) for threads in (1, 2, 3))
    np.testing.assert_array_equal(others, [one, one])


@needs_amx
@pytest.mark.parametrize("depth", [200, 1700])
@pytest.mark.parametrize("name", BLOCKS)
def test_blocks(name, depth, kernels):
    graph, feeds, expected, limit = block_case(name, rows=70, depth=depth)
    with fences():
        assert_near(on_amx(graph).run(feeds), expected, limit)
    assert "AmxPanelKernel" in kernels


@needs_amx
@pytest.mark.parametrize("kind", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "fields"),
    [
        ((1, 7, 7, 64), (40, 3, 3, 64), window(padding=1)),
        ((2, 19, 37, 24), (70, 3, 3, 24), window(stride=2, padding=1)),
        ((1, 9, 33, 96), (16, 3, 3, 48), window(padding=2) | {"dilations": (2, 2), "groups": 2}),
        ((1, 31, 35, 190), (100, 1, 1, 190), window()),
        ((1, 1, 17, 512), (33, 1, 1, 512), window()),
    ],
)
def test_codes_have_the_bits_of_ref(kind, x_shape, w_shape, fields, kernels):
    graph, feeds = product(np.random.default_rng(0), layers.Conv, x_shape, w_shape, kind, **fields)
    with fences():
        found = on_amx(graph, exact=True, threads=2).run(feeds)["y"]
    np.testing.assert_array_equal(found, gi.compile(graph, ["ref"]).run(feeds)["y"])
    assert "AmxConvKernel" in kernels


@needs_amx
@pytest.mark.parametrize(("depth", "width", "causal"), [(32, 32, False), (64, 96, True)])
def test_attention_in_bfloat16(depth, width, causal, kernels):
    graph = attention(depth, width, causal=causal)
    with fences():
        model, reference = on_amx(graph, precision="bfloat16"), gi.compile(graph, ["ref"])
        for m, n in [(5, 7), (24, 64), (41, 131)]:
            inputs = noise(4, m, depth), noise(2, n, depth), noise(2, n, width), noise(m, n)
            np.testing.assert_allclose(model(*inputs), reference(*inputs), atol=2e-2)
    assert "AmxAttentionKernel" in kernels


@attrs.frozen
class Shaping:
    """`shaping(bytes)`, by one of the two instructions that move the registers' shapes."""

    instruction: str

    def write(self, target):
        code = Emitter(target, ["ptr"])
        code.call("void", f"llvm.x86.{self.instruction}", *code.parameters)
        return code

    def __call__(self, shapes):
        code = machine_code(self, target_named("amx"))
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address)(shapes.ctypes.data)


@needs_amx
def test_another_librarys_shapes_outlast_a_call():
    theirs, found, released = np.zeros((3, 64), np.uint8)
    theirs[[0, 16, 48]] = 1, 32, 8
    model = on_amx(dense(noise(256, 256)), threads=1)

    Shaping("ldtilecfg")(theirs)
    model(noise(64, 256))
    Shaping("sttilecfg")(found)
    Shaping("ldtilecfg")(released)

    np.testing.assert_array_equal(found, theirs)


def test_the_kernels_compile_on_any_machine(monkeypatch):
    target, listings = target_named("amx", "x86_64-unknown-linux-gnu"), {}

    def compile_only(kernels, *_):
        for kernel in kernels:
            text = target_machine(target).emit_assembly(optimised_module(kernel, target))
            listings[type(kernel).__name__] = text
        return [SimpleNamespace(address=0) for _ in kernels]

    monkeypatch.setattr(backend, "host_target", lambda _: target)
    monkeypatch.setattr(backend, "check_loading", lambda _: None)
    monkeypatch.setattr(executable, "machine_codes", compile_only)
    rng, shapes = np.random.default_rng(0), [(1, 17, 17, 64), (32, 3, 3, 64)]
    codes, _ = product(rng, layers.Conv, *shapes, "uint8", **window())
    gi.compile(codes, [CpuSimdBackend()], threads=1)
    gi.compile(dense(noise(256, 256), rows=64), [CpuSimdBackend()], threads=1)

    assert "tdpbusd" in listings["AmxConvKernel"]
    assert "tdpbf16ps" in listings["AmxPanelKernel"]


def test_an_export_never_needs_the_systems_permission():
    assert export_target("amx").name == "avx512bf16"
