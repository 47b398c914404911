import pytest

from graphir.backends.disk_cache import DiskCache
from graphir.cli import main


def test_it_shows_and_clears_only_its_own_files(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GRAPHIR_CACHE_DIR", str(tmp_path))
    DiskCache("programs").write("entry", bytes(1 << 20))
    (other := tmp_path / "programs" / "notes.txt").touch()
    for arguments, expected in (([], "1 files 1.0 MiB"), (["--clear"], "0 files 0.0 MiB")):
        with pytest.raises(SystemExit, match="0"):
            main(["cache", *arguments])
        assert f"programs {expected}" in " ".join(capsys.readouterr().out.split())
    assert other.exists()
