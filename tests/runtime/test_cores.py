import os

import pytest

from graphir.runtime import cores

VERSION_1 = {"cpu.cfs_quota_us": "300000", "cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4),
        ("0::/a/b", {"a/c/cpu.max": "100000 100000"}, 8),
        ("1:cpu,cpuacct:/docker/1f", {f"cpu/{name}": n for name, n in VERSION_1.items()}, 3),
        ("1:cpu,cpuacct:/a", {f"cpu/a/{name}": n for name, n in VERSION_1.items()}, 3),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_eight_cores_of_two_threads_count_as_far_as_the_quota_allows(
    tmp_path, monkeypatch, membership, files, expected
):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cores, "_siblings", lambda cpu: cpu % 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)

    assert cores.usable_cores() == expected
