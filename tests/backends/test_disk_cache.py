"""A cache in any state costs time, never an answer."""

import errno
import os
import subprocess
import sys
import weakref
from pathlib import Path

import attrs
import pytest

from graphir.backends.cpu_simd.native import jit
from graphir.backends.cpu_simd.native.driver import Stop
from graphir.backends.cpu_simd.target import host_target
from graphir.backends.disk_cache import DiskCache

on_posix = pytest.mark.skipif(os.name != "posix", reason="sets POSIX permissions")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHIR_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(root):
    return sorted(path for path in root.rglob("*") if path.is_file())


def test_a_damaged_entry_is_a_miss_until_it_is_written_again(root):
    cache = DiskCache("code")
    cache.write("key", b"payload")
    (path,) = entries(root)
    whole = path.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], whole[:-1] + b"?", whole + b"\0"):
        path.write_bytes(damaged)
        assert cache.read("key") is None
    cache.write("key", b"payload")
    assert DiskCache("code").read("key") == b"payload"


def test_an_entry_is_not_served_under_another_key(root):
    DiskCache("code").write("old", b"payload")
    (path,) = entries(root)
    path.rename(path.with_stem("new"))
    assert DiskCache("code").read("new") is None


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_is_still_read_and_gets_no_litter(root, monkeypatch, code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    cache = DiskCache("code")
    cache.write("old", b"payload")
    monkeypatch.setattr(Path, "replace", fail)
    monkeypatch.setattr(os, "utime", fail)
    cache.write("new", b"payload")
    assert (cache.read("old"), cache.read("new"), len(entries(root))) == (b"payload", None, 1)


def test_a_file_in_the_place_of_the_folder_is_left_alone(root):
    root.write_text("notes")
    DiskCache("code").write("key", b"payload")
    assert (DiskCache("code").read("key"), root.read_text()) == (None, "notes")


@on_posix
@pytest.mark.parametrize("depth", [0, 1, 2], ids=["entry", "section", "root"])
def test_what_others_can_write_to_is_not_read(root, depth):
    DiskCache("code").write("key", b"payload")
    (path,) = entries(root)
    [path, *path.parents][depth].chmod(0o777)
    assert DiskCache("code").read("key") is None


@on_posix
def test_a_loose_umask_does_not_turn_the_cache_off(root):
    before = os.umask(0)
    try:
        DiskCache("code").write("key", b"payload")
    finally:
        os.umask(before)
    assert DiskCache("code").read("key") == b"payload"


def test_the_entries_used_longest_ago_make_room(root, monkeypatch):
    monkeypatch.setenv("GRAPHIR_CACHE_MB", "0.1")
    cache = DiskCache("code")
    cache.write("hot", bytes(5000))
    (foreign := root / "code" / "notes.txt").write_text("")
    for number in range(60):
        cache.write(f"cold{number}", bytes(5000))
        for path in entries(root):  # File times may be too coarse to tell these apart.
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert cache.read("hot")
        assert sum(path.stat().st_size for path in entries(root)) <= 0.1 * 2**20
    assert cache.read("cold59") and not cache.read("cold0") and foreign.exists()


def test_a_limit_of_zero_turns_the_cache_off(root, monkeypatch):
    monkeypatch.setenv("GRAPHIR_CACHE_MB", "0")
    DiskCache("code").write("key", b"")
    assert not root.exists()


RUN = """
import sys, graphir as gi
from graphir.backends.cpu_simd.native import jit
if "no-compiler" in sys.argv: jit.optimised_module = None
b = gi.GraphBuilder()
b.output("y", b.relu(b.input("x", (2,))))
assert gi.compile(b.build(), ["cpu_simd"])([-1, 2]).tolist() == [0, 2]
"""


def test_processes_share_a_cache_and_mend_it(root):
    def run_together(count, *arguments):
        started = [subprocess.Popen([sys.executable, "-c", RUN, *arguments]) for _ in range(count)]
        assert [process.wait(60) for process in started] == [0] * count

    run_together(2)
    assert entries(root)
    for path in entries(root):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    run_together(1)
    run_together(1, "no-compiler")


def test_code_from_another_compiler_or_for_another_cpu_is_not_reused(root, monkeypatch):
    def entries_after_compiling(target):
        monkeypatch.setattr(jit, "_loaded", weakref.WeakValueDictionary())
        jit.machine_code(Stop(), target)
        return len(entries(root))

    target = host_target()
    assert [entries_after_compiling(target) for _ in range(2)] == [1, 1]
    assert entries_after_compiling(attrs.evolve(target, cpu="generic", features="")) == 2
    monkeypatch.setattr(jit, "_generator", lambda: "a newer LLVM")
    assert entries_after_compiling(target) == 3
