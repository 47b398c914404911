import ctypes
import mmap
import re
from types import SimpleNamespace

import numpy as np
import pytest

import graphir as gi
from graphir.backends.cpu_simd import CpuSimdBackend, backend, executable
from graphir.backends.cpu_simd.native.jit import optimised_module, target_machine
from graphir.backends.cpu_simd.target import host_instruction_sets, target_named
from graphir.testing.layer_cases import window
from tests.backends.cpu_simd.integer_cases import MAKERS, case, codes


def both(graph, feeds, target=None, **options):
    """cpu_simd's first output, and ref's."""
    backends = CpuSimdBackend(target), "ref"
    return [gi.compile(graph, backends=[each], **options).run(feeds)["y"] for each in backends]


@pytest.mark.parametrize("target", host_instruction_sets())
@pytest.mark.parametrize("name", MAKERS)
def test_exact_gives_the_bits_of_ref(name, target):
    found, expected = both(*case(name), target, exact=True)

    limits = np.iinfo(expected.dtype)
    assert ((expected > limits.min) & (expected < limits.max)).mean() > 0.5
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", MAKERS)
def test_the_default_is_within_a_step_of_ref(name):
    found, expected = both(*case(name))

    assert np.abs(found.astype(int) - expected).max() <= 1


def between_guard_pages(array, at_end):
    """A copy that touches a page which faults, at its end or at its start."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, (array.nbytes // page + 3) * page), np.uint8)
    for guard in (memory[:page], memory[-page:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), page, 0) == 0
    start = memory.size - page - array.nbytes if at_end else page
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("name", MAKERS)
def test_no_byte_outside_the_tensors_is_touched(name):
    graph, feeds = case(name)
    model = gi.compile(graph, backends=["cpu_simd"])
    expected = model.run(feeds)["y"]

    for at_end in (False, True):
        guarded = {key: between_guard_pages(x, at_end) for key, x in feeds.items()}
        y = between_guard_pages(np.zeros_like(expected), at_end)
        model.run(guarded, out={"y": y})
        np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("kind", ["uint8", "int8"])
def test_a_residual_block_in_bands_on_two_threads(kind):
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    zero = 128 * (kind == "uint8")

    def convolve(x, shape, scale, **how):
        w = b.constant(codes(rng, shape, kind, "any"), kind, gi.Quantization(1 / 256, zero + 9))
        layer = gi.layers.Conv(quantization=gi.Quantization(scale, zero - 20), **how)
        return b.layer(layer, x, w)

    x = b.input("x", (1, 96, 90, 16), kind, gi.Quantization(1, zero + 3))
    y = b.relu(convolve(x, (72, 1, 1, 16), 2, **window()))
    y = convolve(y, (72, 3, 3, 1), 2, groups=72, **window(padding=1))
    b.output("y", convolve(y, (16, 3, 3, 72), 16, **window(padding=1)) + x)

    found, expected = both(
        b.build(), {"x": codes(rng, x.shape, kind, "any")}, exact=True, threads=2
    )

    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "instruction"), [("neon", "smlal"), ("neon_dot", "sdot"), ("neon_i8mm", "usmmla")]
)
def test_the_arm_kernels_compile_and_call_no_helper(monkeypatch, name, instruction):
    target, listings = target_named(name, "aarch64-unknown-linux-gnu"), []

    def compile_only(kernels, *_):
        modules = (optimised_module(kernel, target) for kernel in kernels)
        listings.extend(map(target_machine(target).emit_assembly, modules))
        return [SimpleNamespace(address=0) for _ in kernels]

    monkeypatch.setattr(backend, "host_target", lambda _: target)
    monkeypatch.setattr(executable, "machine_codes", compile_only)
    for each in ("stem/uint8", "conv/long_sum", "depthwise/few", "dense/int8", "max/uint8"):
        gi.compile(case(each)[0], backends=[CpuSimdBackend()], threads=1, exact=True)

    assert re.search(rf"\t{instruction}\t", "".join(listings))
    assert not re.search(r"\tbl\t", "".join(listings))


@pytest.mark.parametrize("target", host_instruction_sets())
def test_weights_may_lie_in_any_order(target):
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    x = b.input("x", (3, 4), "int8", gi.Quantization(0.02, 10))
    weights = b.constant(codes(rng, (4, 7), "int8", "any"), "int8", gi.Quantization(0.01))
    b.output(
        "y", b.fully_connected(x, weights.transpose((1, 0)), quantization=gi.Quantization(0.1))
    )

    found, expected = both(b.build(), {"x": codes(rng, (3, 4), "int8", "any")}, target, exact=True)

    np.testing.assert_array_equal(found, expected)
