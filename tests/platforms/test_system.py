"""What each system does in its own way: loading code, files, and describing its CPU."""

import ctypes
import os
import sys

import attrs
import numpy as np
import pytest

import graphir as gi
from graphir import host, tools
from graphir.backends.cpu_simd import CpuSimdBackend
from graphir.backends.cpu_simd.native import jit
from graphir.backends.cpu_simd.native.emitter import Emitter, Pointer
from graphir.backends.cpu_simd.target import host_instruction_sets, host_target
from graphir.cli import main
from graphir.testing.case import Bias, Case, Data, Weights
from graphir.testing.comparing import check_results
from tests.machines import IS_ARM, IS_X86


def scaling(factor):
    b = gi.GraphBuilder()
    b.output("y", b.input("x", (3,)) * np.float32([factor] * 3))
    return b.build()


@attrs.frozen
class LargeFrame:
    """Copies a word by way of the far end of 128 KiB of stack."""

    def write(self, target):
        code = Emitter(target, ["ptr", "i64"])
        words, frame = Pointer(code.parameters[0], "i64"), code.stack("i64", 1 << 14)
        (frame + code.parameters[1]).store(words.load())
        (words + 1).store(frame.load())
        return code


def test_a_function_may_have_many_pages_of_stack():
    code, words = jit.machine_code(LargeFrame(), host_target()), np.int64([41, 0])
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(code.address)(words.ctypes.data, 0)
    assert words.tolist() == [41, 41]


def test_a_backend_that_cannot_load_code_is_listed_as_unavailable(monkeypatch, capsys):
    def refuse(*_):
        raise RuntimeError("Permission denied")

    monkeypatch.setattr(jit, "_loaded", {})
    monkeypatch.setattr(jit.llvm.JITLibraryBuilder, "link", refuse)
    with pytest.raises(SystemExit):
        main(["backends"])
    assert "cpu_simd    unavailable: machine code cannot be loaded" in capsys.readouterr().out


def test_a_loaded_file_can_be_saved_over(tmp_path):
    gi.save(scaling(2), path := tmp_path / "réseau.gir")
    graph, model = gi.load(path), gi.compile(path)

    gi.save(graph, path)
    gi.save(scaling(3), path)

    x = np.ones(3, np.float32)
    assert [each(x)[0] for each in (model, gi.compile(graph), gi.compile(path))] == [2, 2, 3]


def test_an_exported_object_has_the_systems_own_format(tmp_path):
    magic = {"win32": b"\x64\x86", "darwin": b"\xcf\xfa\xed\xfe"}.get(sys.platform, b"\x7fELF")
    assert tools.export(scaling(2), tmp_path / "m.o").object_file.read_bytes().startswith(magic)


def test_export_spares_its_model_in_any_spelling(tmp_path):
    gi.save(scaling(2), tmp_path / "m.gir")
    other = tmp_path / "M.GIR" if (tmp_path / "M.GIR").exists() else tmp_path / "m.gir"
    with pytest.raises(gi.FileError, match="is an input"):
        tools.export(tmp_path / "m.gir", other)


def test_the_system_describes_its_cpu():
    assert 1 <= host.allowed_cores() <= os.cpu_count()
    # The firmware of many Arm boards names no cache.
    assert host.processor().cache_bytes >= 128 * 1024 * IS_X86


@pytest.mark.skipif(not IS_ARM or "QEMU_CPU" not in os.environ, reason="needs a known Arm CPU")
def test_the_best_of_arms_instruction_sets_is_chosen():
    best = {"max": "neon_bf16", "neoverse-n1": "neon_dot", "cortex-a72": "neon"}
    assert host_target().name == best[os.environ["QEMU_CPU"].partition(",")[0]]


@pytest.mark.parametrize("target", host_instruction_sets()[:3])
def test_the_best_instruction_sets_multiply_integers_exactly(target):
    inputs = Data((5, 40)), Weights((18, 40)), Bias((18,))
    graph, feeds = Case("product", gi.layers.FullyConnected(), inputs, "qint8", (-9, 9))()
    found = gi.compile(graph, [CpuSimdBackend(target)], exact=True).run(feeds)
    check_results(graph, feeds, found, exact=True)
