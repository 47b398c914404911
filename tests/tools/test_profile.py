import itertools
import json

import pytest

import graphir as gi
from graphir import tools
from graphir.backends import Backend, Inspection, Span, Step
from graphir.backends.cpu_simd import CpuSimdBackend
from graphir.tools.measurement.timing import wall_clock_shares
from tests.tools.models import DIGITS, block, cl_backend, weights


@pytest.mark.parametrize("backend", ["cpu_simd", "ref", "cl"])
def test_every_layer_that_works_has_a_time_within_the_call(backend):
    backend = cl_backend() if backend == "cl" else backend

    profile = tools.profile(block(), seconds=0.01, backends=[backend])

    working = {name for layer in profile.slowest() for name in layer.origins}
    assert working == {"expand", "relu", "depthwise", "project", "skip", "softmax"}
    assert sum(layer.seconds for layer in profile.layers) <= profile.seconds


def test_operations_bytes_and_speeds_follow_from_the_shapes():
    profile = tools.profile(block(), seconds=0, threads=1)

    expand, depthwise, project, softmax = profile.layers
    assert expand.operations == project.operations == 2 * 16 * 16 * 8 * 32
    assert (depthwise.operations, softmax.operations) == (2 * 16 * 16 * 32 * 9, 0)
    assert expand.bytes == 4 * (16 * 16 * 8 + 32 * 8 + 16 * 16 * 32)
    assert expand.gflops == pytest.approx(expand.operations / expand.seconds / 1e9)
    assert expand.flops_of_peak == pytest.approx(expand.gflops / profile.peak_gflops)
    assert expand.bytes_of_peak == pytest.approx(
        expand.bytes / expand.seconds / 1e9 / profile.peak_gbytes_per_second
    )


def test_a_lookup_counts_only_the_rows_that_it_reads():
    b = gi.GraphBuilder()
    b.output("y", b.gather(b.constant(weights(1000, 16)), b.input("ids", (3,), "int32")))

    (lookup,) = tools.profile(b.build(), seconds=0).layers

    assert lookup.bytes == 3 * 4 + 2 * 3 * 16 * 4


def test_the_layers_of_a_chain_are_timed_band_by_band():
    profile = tools.profile(block(side=112, wide=96), seconds=0, threads=1)

    order = [span.layer for span in profile.spans]
    assert order.count("expand") > 1
    assert order.index("depthwise") < len(order) - 1 - order[::-1].index("expand")


def test_the_trace_has_a_track_for_each_thread_with_no_overlaps():
    profile = tools.profile(block(side=112, wide=96), seconds=0.02, threads=2)

    events = json.loads(profile.trace())["traceEvents"]
    slices = sorted((e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X")
    assert {e["name"] for e in events if e["ph"] == "X"} == {x.name for x in profile.slowest()}
    assert {e["tid"] for e in events if e["ph"] == "M"} == {track for track, _, _ in slices}
    assert {span.thread for span in profile.spans} <= {0, 1}
    for (track, start, length), (next_track, next_start, _) in itertools.pairwise(slices):
        assert track != next_track or start + length <= next_start + 1e-6


def test_layers_that_run_side_by_side_share_the_time():
    spans = [Span("a", 0, 4), Span("b", 2, 5, thread=1), Span("a", 7, 8), Span("c", 8, 8)]

    assert wall_clock_shares(spans) == {"a": 4, "b": 2, "c": 0}


class Whole(Backend):
    """One step for a partition, which computes nothing."""

    name = "whole"

    def __init__(self, inspection=None):
        self.inspection = inspection

    def why_not(self, node):
        return None

    def compile(self, partition, options):
        ends = {"inputs": partition.inputs, "outputs": partition.outputs}
        return [Step(**ends, create=lambda _: lambda: None, inspection=self.inspection)]


def test_interruptions_are_not_charged_to_the_layers_that_they_happen_to_hit():
    turns = itertools.cycle(range(3))

    def spans():
        hit = next(turns)
        names = enumerate(["expand", "depthwise", "project"])
        return [Span(name, 10 * at, 10 * at + (9 if at == hit else 1)) for at, name in names]

    profile = tools.profile(block(), seconds=0.1, backends=[Whole(Inspection(spans=spans))])

    if profile.runs < 6:
        pytest.skip("too few calls fitted in the time")
    assert [layer.seconds for layer in profile.slowest()] == pytest.approx([1, 1, 1])


def test_a_step_that_cannot_tell_its_layers_apart_is_one_row():
    (row,) = tools.profile(block(), seconds=0, backends=[Whole()]).layers

    assert row.title == "Step of 6 layers"
    assert row.origins == ("expand", "relu", "depthwise", "project", "skip", "softmax")
    assert row.operations == 2 * 16 * 16 * 32 * (8 + 9 + 8)


def test_a_backend_reports_its_own_spans():
    inspection = Inspection(spans=lambda: [Span("expand", 0, 3), Span("skip", 3, 4)])

    profile = tools.profile(block(), seconds=0, backends=[Whole(inspection)])

    assert {x.name: x.seconds for x in profile.slowest()} == pytest.approx({"expand": 3, "skip": 1})


def test_a_normal_compile_asks_for_no_inspection():
    steps = []

    class Watched(CpuSimdBackend):
        def compile(self, partition, options):
            steps.extend(made := super().compile(partition, options))
            return made

    gi.compile(block(), backends=[Watched()])

    assert [step.inspection for step in steps] == [None]


def test_a_model_with_state_and_one_with_no_layer_are_profiled():
    b = gi.GraphBuilder()
    b.output("y", b.input("x", (2,), "float32"))
    assert "0 GFLOP/s" in str(tools.profile(b.build(), seconds=0))

    b = gi.GraphBuilder()
    total = b.state("total", weights(4))
    b.update_state(total, new := b.add(total, b.input("x", (4,), "float32"), name="sum"))
    b.output("y", new)
    assert tools.profile(b.build(), seconds=0).slowest()[0].name == "sum"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seconds": float("nan")}, "seconds must be a number"),
        ({"thread": 1}, "no option 'thread'"),
        ({"inputs": {"picture": 0}}, "no input called 'picture'"),
        ({"inputs": [0]}, "dict of arrays"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(gi.InputError, match=message):
        tools.profile(DIGITS, **arguments)


def test_a_compiled_model_is_refused_with_advice():
    with pytest.raises(gi.InputError, match="its path or its Graph"):
        tools.profile(gi.compile(block()))
