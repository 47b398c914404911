"""The backends in examples/."""

import importlib
import tomllib

import numpy as np
import pytest

import graphir as gi
from graphir.testing import assert_close
from tests.testing.installing import ROOT, run_kit

FOLDERS = [ROOT / "examples" / f"{name}_backend" for name in ("blas", "npu")]


@pytest.fixture
def example(monkeypatch):
    for folder in FOLDERS:
        monkeypatch.syspath_prepend(folder)
    return importlib.import_module


def two_dense_layers(units):
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    x = b.input("x", (2, units))
    for name in ("first", "second"):
        dense = b.fully_connected(x, rng.normal(size=(units, units)), name=name)
        x = b.relu(dense, name=f"{name}_relu")
    b.output("y", b.softmax(x / units, name="softmax"))
    return b.build(), rng.standard_normal((2, units), np.float32)


def test_both_pass_the_kit_through_their_entry_points(tmp_path):
    backends = {}
    for folder in FOLDERS:
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        backends |= project["entry-points"]["graphir.backends"]

    result = run_kit(tmp_path, backends, "--quick", "--graphs=6", paths=FOLDERS)

    assert result.returncode == 0, result.stdout
    assert "layers that blas computes" in result.stdout
    assert "layers that npu computes" in result.stdout


def test_blas_is_short_and_fuses(example):
    graph, x = two_dense_layers(8)

    model = gi.compile(graph, [example("graphir_blas").BlasBackend(), "ref"])

    assert list(model.placement.values()).count("blas") == 2
    assert_close(model(x), gi.compile(graph, ["ref"])(x))
    assert len((FOLDERS[0] / "graphir_blas.py").read_text().splitlines()) < 100


@pytest.mark.parametrize(("units", "second", "runs"), [(8, "npu", 1), (400, "ref", 2)])
def test_npu_takes_whole_sub_graphs_and_hands_back_what_does_not_fit(
    example, monkeypatch, units, second, runs
):
    graph, x = two_dense_layers(units)
    network, calls = example("npu_driver").Network, []
    run = network.run
    monkeypatch.setattr(network, "run", lambda *arguments: calls.append(run(*arguments)))

    model = gi.compile(graph, [example("graphir_npu").NpuBackend(), "ref"])

    assert_close(model(x), gi.compile(graph, ["ref"])(x))
    assert [model.placement[name] for name in ("first", "second")] == ["npu", second]
    assert len(calls) == runs
