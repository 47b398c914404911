"""On a cluster of the tests' own: two worker processes on 127.0.0.1, and no dashboard."""

import os
import signal
import socket

import dask
import pytest
from distributed import Client, LocalCluster

import graphir as gi
from graphir import tools
from tests.tools.batching.jobs import doubled, fill, identities, results, times


def local_cluster():
    return LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        # Even with no dashboard, the scheduler serves its health over HTTP.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="module")
def client():
    with local_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def run(tmp_path, scheduler, **options):
    options = {"backends": ["ref"], "scheduler": scheduler, **options}
    return tools.batch(times(2), tmp_path / "items", tmp_path / "out", **options)


def test_each_worker_compiles_once_and_gives_the_local_results(client, tmp_path):
    def count_compilations(dask_worker):
        from graphir.tools.batching import job

        dask_worker.compilations, original = [], job.compile

        def counted(*arguments, **options):
            dask_worker.compilations.append(options)
            return original(*arguments, **options)

        job.compile = counted

    (fill(tmp_path / "items", 60) / "bad.png").write_text("no picture")
    client.run(count_compilations)

    report = run(tmp_path, client.scheduler.address, backends=None)

    assert results(tmp_path / "out") == doubled(60)
    assert list(report.failures) == ["bad.png"]
    assert list(client.run(lambda dask_worker: len(dask_worker.compilations)).values()) == [1, 1]
    for plugins in client.run(lambda dask_worker: list(dask_worker.plugins)).values():
        assert not any("graphir" in name for name in plugins)


def test_workers_that_are_killed_mid_job_lose_nothing(client, tmp_path):
    fill(tmp_path / "items", 100)
    alive = list(client.run(os.getpid).values())

    def kill_one(report):
        # In the end neither of the first two is left, so their successors must get the model.
        if report.written in (10, 40):
            os.kill(alive.pop(), signal.SIGKILL)

    # Or the scheduler may spend 30 s asking a dead worker for a result.
    with dask.config.set({"distributed.comm.timeouts.connect": "3s"}):
        report = run(tmp_path, client.scheduler.address, progress=kill_one)

    assert not alive
    assert (report.written, report.failures) == (100, {})
    assert results(tmp_path / "out") == doubled(100)


def test_a_job_begun_here_is_finished_on_the_cluster(client, tmp_path):
    def interrupt(report):
        if report.written == 5:
            raise KeyboardInterrupt

    fill(tmp_path / "items", 20)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, None, progress=interrupt)
    before = identities(tmp_path / "out")

    report = run(tmp_path, client.scheduler.address)

    assert (report.skipped, report.written) == (5, 15)
    assert before.items() < identities(tmp_path / "out").items()


def test_a_model_that_the_workers_cannot_compile_ends_the_job(client, tmp_path):
    fill(tmp_path / "items", 3)

    with pytest.raises(gi.BackendError, match="no backend called 'tpu'"):
        run(tmp_path, client.scheduler.address, backends=["tpu"])


def test_a_scheduler_that_does_not_answer_is_named(tmp_path):
    fill(tmp_path / "items", 1)
    with socket.socket() as unheard, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"

        with pytest.raises(gi.BackendError, match=f"cannot reach a Dask scheduler at {address}"):
            run(tmp_path, address)
