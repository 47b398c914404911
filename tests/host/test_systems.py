import os

import pytest

from graphir import host
from graphir.host import linux, macos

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
    monkeypatch.setattr(host, "_system", linux)
    monkeypatch.setattr(linux, "_CGROUPS", tmp_path)
    monkeypatch.setattr(linux, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(linux, "_siblings", lambda cpu: cpu % 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)

    assert host.allowed_cores() == expected


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ({16: 0x887}, set()),  # Raspberry Pi 4
        ({16: 0x119FFF}, {"dotprod"}),  # Raspberry Pi 5
        ({16: 0xDFFFFFFF, 26: 0x1F201}, {"dotprod", "i8mm", "bf16"}),  # Graviton 3
    ],
)
def test_linux_names_arms_features_in_the_auxiliary_vector(monkeypatch, words, expected):
    monkeypatch.setattr(linux, "_auxiliary", lambda word: words.get(word, 0))
    assert {name for name, has in linux.processor().arm_features.items() if has} == expected


M1_PRO = {
    "hw.optional.arm64": 1,
    "hw.optional.arm.FEAT_DotProd": 1,
    "hw.physicalcpu": 10,
    "hw.l2cachesize": 4 << 20,
    "hw.perflevel0.physicalcpu": 8,
    "hw.perflevel0.l2cachesize": 12 << 20,
    "hw.perflevel0.cpusperl2": 4,
}
CORE_I7 = {"hw.physicalcpu": 4, "hw.logicalcpu": 8, "hw.l2cachesize": 256 << 10}


@pytest.mark.parametrize(
    ("keys", "dots", "cache", "cores"), [(M1_PRO, True, 3 << 20, 8), (CORE_I7, False, 256 << 10, 4)]
)
def test_macos_describes_its_fastest_cores(monkeypatch, keys, dots, cache, cores):
    monkeypatch.setattr(macos, "_sysctl", lambda name: keys.get(name, 0))
    assert macos.processor() == ({"dotprod": dots, "i8mm": False}, cache, False)
    assert macos.allowed_cores() == cores
