import sys

import pytest

from graphir.host import progress


@pytest.mark.parametrize(("is_terminal", "quiet"), [(True, 0), (True, 60), (False, 0)])
def test_only_a_long_wait_on_a_terminal_shows_progress(monkeypatch, capsys, is_terminal, quiet):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with progress.showing_progress():
        assert list(progress.counted("ab", "kernel")) == ["a", "b"]
    lines = capsys.readouterr().err.split("\r")[:-1]
    if is_terminal and not quiet:
        assert lines[0].endswith("kernel 1 of 2")
        assert lines[-1] == " " * len(lines[-2])
    else:
        assert not lines
