import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphir as gi
from benchmarks.network import Network
from graphir.backends.cl import ClBackend
from graphir.backends.cl.heavy import tuner
from graphir.backends.cl.heavy.tuning_file import read_tuning
from graphir.cli import main
from graphir.errors import FallbackWarning, FileError, GraphirError
from graphir.testing import assert_close
from tests.backends.cl.heavy import networks
from tests.backends.cl.heavy.networks import made

VERSION_1 = Path(__file__).with_name("tuning_version_1.json")


@pytest.fixture
def net():
    return made(networks.windows, networks.depthwise)


@pytest.fixture
def device_name():
    return ClBackend().queue.device.name.strip()


@pytest.fixture
def tiles_used(monkeypatch):
    """Collects the tiles that replace default ones."""
    used, retiled = [], tuner.TunableLaunch.retiled
    monkeypatch.setattr(
        tuner.TunableLaunch, "retiled", lambda self, tile: used.append(tile) or retiled(self, tile)
    )
    return used


@pytest.fixture
def third_is_fastest(monkeypatch):
    """Stands in for the clock, and collects each round's launches."""
    rounds = []

    def seconds(_, launches):
        rounds.append(launches)
        return [1 if len(rounds) == 3 else 2] * len(launches)

    monkeypatch.setattr(tuner.Stopwatch, "seconds", seconds)
    return rounds


def test_the_command_writes_a_file_that_compiling_reads(tmp_path, monkeypatch, tiles_used):
    net, model, tuning = Network(), tmp_path / "net.onnx", tmp_path / "tiles.json"
    onnx.save(net.finish(net.dense(net.input(3, 40), 20)), model)
    with pytest.raises(SystemExit, match="0"):
        main(["tune", str(model), "-o", str(tuning), "--level", "1"])
    (tiles,) = read_tuning(tuning).values()
    tiles_used.clear()

    monkeypatch.setenv("GRAPHIR_CL_TUNING", str(tuning))
    x = np.random.default_rng(0).standard_normal((3, 40), np.float32)
    assert_close(gi.compile(model, backends=["cl"])(x), gi.compile(model, backends=["ref"])(x))

    assert len(tiles_used) == 1
    assert tiles_used == [*tiles.values()]


def test_the_fastest_tile_is_kept_and_not_measured_again(
    tmp_path, monkeypatch, net, third_is_fastest
):
    results, tuned = [], tuner.Tuner.tuned
    monkeypatch.setattr(tuner.Tuner, "tuned", lambda *a: results.append(tuned(*a)) or results[-1])
    tuning = tmp_path / "tiles.json"
    for _ in range(2):
        net.check(ClBackend(tuning=tuning, tuning_level=1))
    assert len(third_is_fastest) == tuner.TILES_TRIED[1]
    fastest = [launch.body for launch in third_is_fastest[2]]
    assert [[launch.body for launch in result] for result in results] == [fastest, fastest]


def test_tuning_keeps_the_tiles_of_other_devices(tmp_path, net, device_name, third_is_fastest):
    tuning = tmp_path / "tiles.json"
    tuning.write_text(VERSION_1.read_text())
    net.check(ClBackend(tuning=tuning, tuning_level=1))
    devices = read_tuning(tuning)
    assert len(devices.pop(device_name)) == 2
    assert devices == read_tuning(VERSION_1)


def test_a_version_1_file_still_chooses_tiles(tmp_path, net, device_name, tiles_used):
    tuning = tmp_path / "tiles.json"
    tuning.write_text(VERSION_1.read_text().replace("Example GPU", device_name))
    net.check(ClBackend(tuning=tuning))
    assert sorted(tiles_used) == [(2, 1, 4), (32, 32, 32, 4, 8, 2, 2)]


def test_a_tile_that_does_not_fit_gives_way_to_the_default(tmp_path, net, device_name, tiles_used):
    content = json.loads(VERSION_1.read_text())
    keys = content["devices"]["Example GPU"]
    content["devices"] = {device_name: {key: [3, 0, -1] for key in keys}}
    (tuning := tmp_path / "tiles.json").write_text(json.dumps(content))
    net.check(ClBackend(tuning=tuning))
    assert not tiles_used


def test_a_file_for_another_device_warns():
    with pytest.warns(FallbackWarning, match="has no tiles for"):
        ClBackend(tuning=VERSION_1)


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("}}", "", "is not a tuning file"),
        ("graphir-cl-tuning", "other", "is not a tuning file"),
        ('"version": 1', '"version": 2', "has version 2.*upgrade graphir"),
        ("[2, 1, 4]", '"fast"', "is damaged"),
        ('"devices"', '"machines"', "is damaged"),
    ],
)
def test_a_bad_file_is_named_and_left_alone(tmp_path, old, new, message, level):
    text = VERSION_1.read_text().replace(old, new)
    (tuning := tmp_path / "tiles.json").write_text(text)
    with pytest.raises(FileError, match=f"tiles.json {message}"):
        ClBackend(tuning=tuning, tuning_level=level)
    assert tuning.read_text() == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tuning": "missing/tiles.json"}, "cannot read the tuning file"),
        ({"tuning": "missing/tiles.json", "tuning_level": 1}, "cannot write missing/tiles.json"),
        ({"tuning": 1}, "tuning is the path of a file"),
        ({"tuning_level": 4}, "tuning_level is 0, 1, 2 or 3"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(GraphirError, match=message):
        ClBackend(**options)
