import subprocess
import sys

import pytest

from graphir.backends.disk_cache import DiskCache
from graphir.cli import main
from tests.runtime.test_cache import dense


def test_it_shows_and_clears_only_its_own_files(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GRAPHIR_CACHE_DIR", str(tmp_path))
    DiskCache("programs").write("entry", bytes(1 << 20))
    (other := tmp_path / "programs" / "notes.txt").touch()
    for arguments, expected in (([], "1 files 1.0 MiB"), (["--clear"], "0 files 0.0 MiB")):
        with pytest.raises(SystemExit, match="0"):
            main(["cache", *arguments])
        assert f"programs {expected}" in " ".join(capsys.readouterr().out.split())
    assert other.exists()


def test_running_a_cached_model_imports_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHIR_PROGRAM_CACHE_MB", "64")
    command = [sys.executable, "-X", "importtime", "-m", "graphir", "run", dense(tmp_path / "m")]
    for _ in range(2):
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "graphir.runtime.model" in modules
    assert not modules & {"networkx", "onnx", "graphir.passes", "graphir.layers"}
