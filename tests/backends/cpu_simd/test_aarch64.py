"""The Arm kernels, executed under qemu and read as assembly, whatever this machine is."""

import re

import numpy as np
import pytest

import graphir as gi
from graphir import tools
from graphir.backends.cpu_simd import object_file
from graphir.backends.cpu_simd.native.jit import optimised_module, target_machine
from graphir.backends.cpu_simd.target import export_target, host_instruction_sets
from graphir.testing import assert_close, random_graph
from graphir.testing.layer_cases import CASES
from tests.backends.cpu_simd.integer_cases import MAKERS, case
from tests.machines import IS_ARM
from tests.tools.native import run_exported

ARM_TARGETS = {"neon": "smlal", "neon_dot": "sdot", "neon_i8mm": "usmmla"}
# One layer case in this many; a prime, so that the sample goes through all the types.
SAMPLE_STEP = 11
PARTS = 4


def on_arm_and_ref(folder, cases, target):
    if IS_ARM and target not in host_instruction_sets():
        pytest.skip(f"this CPU lacks {target}")
    jobs = [(graph, [feeds]) for graph, feeds in cases.values()]
    results = run_exported(folder, jobs, target, exact=True)
    for (name, (graph, feeds)), [(status, outputs)] in zip(cases.items(), results, strict=True):
        assert status == 0, name
        yield name, outputs, gi.compile(graph, ["ref"]).run(feeds)


@pytest.mark.parametrize("target", ARM_TARGETS)
def test_integer_kernels_give_the_bits_of_ref(tmp_path, target):
    for name, found, expected in on_arm_and_ref(tmp_path, {n: case(n) for n in MAKERS}, target):
        np.testing.assert_array_equal(found["y"], expected["y"], err_msg=name)


@pytest.mark.parametrize("part", range(PARTS))
def test_layers_match_ref(tmp_path, part):
    cases = {name: CASES[name]() for name in [*CASES][::SAMPLE_STEP][part::PARTS]}

    for name, found, expected in on_arm_and_ref(tmp_path, cases, "neon"):
        assert_close(*({f"{name} {k}": y for k, y in side.items()} for side in (found, expected)))


def decoder_attention(queries):
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    shapes = {"q": (4, queries, 18), "k": (2, 70, 18), "v": (2, 70, 9)}
    feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    feeds["seen"] = rng.random((queries, 70)) < 0.8
    inputs = (b.input(name, x.shape, x.dtype) for name, x in feeds.items())
    b.output("y", b.attention(*inputs, causal=True, window=50))
    return b.build(), feeds


def test_both_attention_kernels_match_ref(tmp_path):
    cases = {queries: decoder_attention(queries) for queries in (1, 15)}

    for _, found, expected in on_arm_and_ref(tmp_path, cases, "neon"):
        assert_close(found, expected)


def test_random_graphs_match_ref(tmp_path):
    cases = {seed: random_graph(seed) for seed in range(4)}

    for _, found, expected in on_arm_and_ref(tmp_path, cases, "neon"):
        assert_close(found, expected)


def bottleneck():
    """The layers that image networks spend their time in, Winograd among them."""
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    x = b.input("x", (1, 56, 56, 3), "float32")
    for outputs, size, stride, groups in [
        (32, 3, 2, 1),
        (96, 1, 1, 1),
        (96, 3, 1, 96),
        (24, 1, 1, 1),
        (64, 3, 1, 1),
        (64, 3, 2, 1),
    ]:
        w = rng.standard_normal((outputs, size, size, x.shape[3] // groups), np.float32) / 8
        x = b.relu(b.conv2d(x, w, stride=stride, padding="same", groups=groups))
    b.output("y", x)
    return b.build(), {"x": rng.standard_normal((1, 56, 56, 3), np.float32)}


def test_a_network_with_winograd_matches_ref(tmp_path):
    graph, feeds = bottleneck()

    [[(_, found)]] = run_exported(tmp_path, [(graph, [feeds])], "neon")

    assert_close(found, gi.compile(graph, ["ref"]).run(feeds))


def inner_loops(graph, target_name, folder, monkeypatch):
    """The assembly of every loop that has no other inside it, in a graph's product kernels."""
    kernels, plan = [], object_file.plan_partition

    def remember(*arguments):
        kernels.extend((table := plan(*arguments)).kernels)
        return table

    monkeypatch.setattr(object_file, "plan_partition", remember)
    tools.export(graph, folder / "m.o", target=target_name)
    target = export_target(target_name)
    for kernel in kernels:
        if re.search("Conv|Channelwise", type(kernel).__name__):
            listing = target_machine(target).emit_assembly(optimised_module(kernel, target))
            for loop in re.finditer(r"^(\.?LBB\w+):(?:(?!^\.?LBB).)*?\t\1$", listing, re.M | re.S):
                yield loop[0]


def assert_no_spills(loops, instruction):
    hot = [loop for loop in loops if loop.count(f"\t{instruction}") >= 8]
    assert hot
    for loop in hot:
        assert not re.search(r"\t(ld|st)\w+\t[qd]\d+.*\[sp", loop), loop


def test_float_loops_multiply_by_lane_and_do_not_spill(tmp_path, monkeypatch):
    loops = list(inner_loops(bottleneck()[0], "neon", tmp_path, monkeypatch))

    assert_no_spills(loops, "fmla")
    assert any(len(re.findall(r"fmla\t.*\.s\[\d\]", loop)) >= 80 for loop in loops)


@pytest.mark.parametrize(("target", "instruction"), ARM_TARGETS.items())
def test_integer_loops_do_not_spill(tmp_path, monkeypatch, target, instruction):
    graphs = [case(name)[0] for name in MAKERS if name.startswith(("conv", "stem", "dense"))]

    loops = [loop for g in graphs for loop in inner_loops(g, target, tmp_path, monkeypatch)]

    assert_no_spills(loops, instruction)
