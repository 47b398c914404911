import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import graphir as gi
from graphir import tools
from tests.frontends.onnx.files import parse, save
from tests.tools.batching.jobs import doubled, fill, identities, item, results, times

KILLED_WHILE_WRITING = """
import os, signal
from graphir import tools

def die(report):
    if report.written == 20:
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)

tools.batch("model.onnx", "items", "out", backends=["ref"], progress=die)
"""


@pytest.fixture
def items(tmp_path):
    return fill(tmp_path / "items", 3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def run(items, out, model=None, **options):
    return tools.batch(model or times(2), items, out, **{"backends": ["ref"], **options})


def test_every_kind_of_item_gets_its_own_result(items, out):
    (items / "Été 1").mkdir()
    Image.new("RGB", (9, 5), (255, 0, 0)).save(items / "Été 1" / "000.PNG")
    Image.new("L", (4, 4), 51).save(items / "000.bmp")
    np.savez(items / "named.npz", x=item(7))
    (items / ".DS_Store").write_text("hidden")

    report = run(items, out, backends=None)

    others = {"Été 1/000.PNG": 2, "000.bmp": np.float32(0.4), "named.npz": 14}
    assert results(out) == doubled(3) | others
    assert str(report) == "6 items: 6 written, 0 done before, 0 failed"


def test_bad_items_are_reported_and_the_rest_go_on(items, out):
    long = "n" * 254
    np.save(items / "00_shape.npy", np.ones(5, np.float32))
    (items / "00_empty.jpg").touch()
    (items / "00_cut.npy").write_bytes((items / "000.npy").read_bytes()[:-1])
    (items / "00_pointer.png").write_text("version https://git-lfs.github.com/spec/v1\n")
    (items / "00_link").symlink_to("gone")
    (items / "notes.txt").write_text("words")
    (items / long).write_bytes((items / "000.npy").read_bytes())
    os.mkfifo(items / "00_pipe")
    causes = {
        "00_shape.npy": "has shape (5,)",
        "00_empty.jpg": "is empty",
        "00_cut.npy": "is damaged",
        "00_pointer.png": "Git LFS",
        "00_link": "No such file",
        "00_pipe": "not a file",
        "notes.txt": "or a picture",
        long: "too long",
    }

    report = run(items, out)

    assert results(out) == doubled(3)
    assert report.failures.keys() == causes.keys()
    for name, cause in causes.items():
        assert cause in report.failures[name]


def test_a_killed_job_resumes_with_nothing_lost_or_repeated(tmp_path, out):
    items = fill(tmp_path / "items", 50)
    text = "(float[1, 2, 2, 3] x) => (float[1, 2, 2, 3] y) { y = Add(x, x) }"
    model = save(tmp_path, parse(text))
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING], cwd=tmp_path)
    before = identities(out)
    assert (killed.returncode, len(before)) == (-signal.SIGKILL, 20)
    assert list(out.glob(".*.partial"))

    report = run(items, out, model)

    assert (report.skipped, report.written, report.failures) == (20, 30, {})
    assert results(out) == doubled(50)
    assert before.items() < identities(out).items()
    assert not list(out.glob(".*.partial"))


def test_changed_items_and_damaged_results_are_done_again(items, out):
    run(items, out)
    np.save(items / "000.npy", item(50))
    os.utime(items / "000.npy", ns=(0, 0))
    (items / "001.npy").write_text("spoilt")
    (out / "002.npy.npz").write_bytes((out / "002.npy.npz").read_bytes()[:-1])

    report = run(items, out)

    assert results(out) == {"000.npy": 100, "002.npy": 4}
    assert (report.written, list(report.failures)) == (2, ["001.npy"])


def test_an_item_that_is_out_of_reach_keeps_its_result(items, out):
    run(items, out)
    (items / "001.npy").unlink()
    (items / "001.npy").symlink_to("unmounted")

    assert list(run(items, out).failures) == ["001.npy"]
    assert results(out) == doubled(3)


@pytest.mark.parametrize(
    "change",
    [
        {"model": times(3)},
        {"mean": 1},
        {"scale": [1, 2, 3]},
        {"bgr": True},
        {"backends": ["cpu_simd"]},
        {"precision": "float16"},
        {"exact": True},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_jobs_results_are_never_mixed_in(items, out, change):
    run(items, out)
    before = identities(out)

    with pytest.raises(gi.InputError, match=f"differs in {next(iter(change))};"):
        run(items, out, **change)

    assert identities(out) == before


def test_threads_and_backend_objects_make_no_other_job(items, out):
    run(items, out, threads=1)

    assert run(items, out, threads=3, backends=[gi.backends.get_backend("ref")]).skipped == 3


def test_a_job_that_wrote_nothing_can_be_put_right(items, out):
    with pytest.raises(gi.BackendError, match="tpu"):
        run(items, out, backends=["tpu"])
    assert len(run(items, out, mean=1).failures) == 3

    assert run(items, out).written == 3


def test_two_jobs_cannot_share_a_folder_of_results(items, out):
    with pytest.raises(gi.FileError, match="another job is writing"):
        run(items, out, progress=lambda _: run(items, out))


def test_results_and_loops_of_links_are_not_items(items):
    (items / "again").symlink_to(".")
    run(items, items / "out")

    assert str(run(items, items / "out")) == "3 items: 0 written, 3 done before, 0 failed"


def test_each_item_starts_from_the_initial_state(tmp_path, out):
    b = gi.GraphBuilder()
    x, total = b.input("x", (1, 2, 2, 3)), b.state("total", item(0))
    b.update_state(total, total + x)
    b.output("y", total + x + x)

    run(fill(tmp_path / "items", 40), out, b.build(), threads=4)

    assert results(out) == doubled(40)


@pytest.mark.parametrize(("shapes", "sides"), [(None, (5, 9)), ({"x": (1, 3, 4, 6)}, (4, 6))])
def test_open_sizes_follow_the_picture_or_the_option(tmp_path, out, shapes, sides):
    model = save(tmp_path, parse("(float[1, 3, h, w] x) => (float[1, 3, h, w] y) { y = Neg(x) }"))
    items = fill(tmp_path / "items", 0)
    Image.new("RGB", (9, 5), (10, 20, 30)).save(items / "p.png")

    run(items, out, model, shapes=shapes, mean=[2, 4, 6], scale=1 / 4, bgr=True)

    with np.load(out / "p.png.npz") as arrays:
        assert arrays["y"].shape == (1, 3, *sides)
        assert arrays["y"][0, :, 0, 0].tolist() == [-7, -4, -1]


def test_progress_is_told_of_each_item(items, out):
    seen = []

    run(items, out, progress=lambda report: seen.append((report.written, report.items)))

    assert seen == [(0, 3), (1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folder": "gone"}, "cannot list gone: No such file"),
        ({"folder": "items/000.npy"}, "Not a directory"),
        ({"folder": "empty"}, "there is no file in empty"),
        ({"folder": None}, "the path of a folder"),
        ({"output": "items"}, "a folder of their own"),
        ({"output": "items/000.npy"}, "cannot write to"),
        ({"mean": "grey"}, "mean is a number"),
        ({"shapes": {"x": (1, 2)}}, "does not fit input 'x'"),
        ({"threads": 0}, "from 1 up"),
        ({"backends": [3]}, "3"),
        ({"scheduler": ""}, "is an address"),
        ({"scheduler": "tcp://127.0.0.1:1", "threads": 2}, "--nthreads"),
    ],
)
def test_a_fault_of_the_job_is_an_error(items, monkeypatch, arguments, message):
    monkeypatch.chdir(items.parent)
    fill(items.parent / "empty", 0)

    with pytest.raises(gi.GraphirError, match=message):
        tools.batch(times(2), **{"folder": "items", "output": "out", **arguments})


def test_a_race_in_pythons_parser_is_not_blamed_on_an_item(tmp_path, monkeypatch):
    load, races = np.load, [SystemError("AST constructor recursion depth mismatch")] * 2

    def racing(*arguments, **options):
        if races:
            raise races.pop()
        return load(*arguments, **options)

    monkeypatch.setattr(np, "load", racing)
    report = tools.batch(times(2), fill(tmp_path / "items", 3), tmp_path / "out")

    assert not report.failures
    assert results(tmp_path / "out") == doubled(3)
