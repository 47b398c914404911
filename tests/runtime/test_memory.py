"""Arenas, sub-tensors, and what passes between memories."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphir as gi
from graphir.backends.arena import Block, pack
from graphir.passes.evaluation import run_on_ref
from graphir.testing import assert_close, random_graph
from tests.runtime.models import Accelerator, PrivateMemory, cl_backend, crossings, graph_of, noise


def without_a_plan(graph, inputs):
    """The outputs, with new memory for every tensor."""
    known = {graph.inputs[name]: x for name, x in inputs.items()}
    for node in graph:
        if isinstance(node.layer, gi.layers.Constant):
            known[node.output] = node.layer.data
        elif node.inputs and node.outputs:
            results = run_on_ref(node, [known[x] for x in node.inputs])
            known.update(zip(node.outputs, results, strict=True))
    return {name: known[y] for name, y in graph.outputs.items()}


@pytest.mark.parametrize("seed", range(20))
def test_live_blocks_never_overlap(seed):
    rng = np.random.default_rng(seed)
    draws = rng.integers(0, [500, 30, 8], (60, 3)).tolist()
    blocks = [Block(size, first, first + life) for size, first, life in draws]
    total = pack(blocks, 64)
    assert all(x.offset % 64 == 0 and x.offset + x.size <= total for x in blocks)
    for x, y in itertools.combinations([block for block in blocks if block.size], 2):
        if x.first <= y.last and y.first <= x.last:
            assert x.offset + x.size <= y.offset or y.offset + y.size <= x.offset


def test_a_chain_of_any_length_needs_two_tensors():
    assert pack([Block(640, step, step + 1) for step in range(100)], 64) == 2 * 640


def moves_that_run(function, shape):
    graph, npu, x = graph_of(function, shape), Accelerator(), noise(*shape)
    assert_array_equal(gi.compile(graph, [npu], passes=[])(x), without_a_plan(graph, {"x": x})["y"])
    return [kind for kind in npu.ran if kind in ("Concat", "Slice", "Reshape")]


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: -(x + 1).reshape((8, 4)),
        lambda b, x: -b.concat([x + 1, x + 2], axis=0),
        lambda b, x: -b.concat([b.concat([x + 1, x + 2], axis=0), x + 3], axis=0),
        lambda b, x: -b.concat([(x + n).reshape((1, 32)) for n in (1, 2)], axis=1),
        lambda b, x: b.mul(*b.split(x + 1, 2, axis=0)),
        lambda b, x: -(x + 1)[2:3, 4:],
    ],
)
def test_dense_parts_are_sub_tensors(function):
    assert moves_that_run(function, (4, 8)) == []


@pytest.mark.parametrize(
    ("function", "moves"),
    [
        (lambda b, x: -b.concat([x + 1, x + 2], axis=1), ["Concat"]),
        (lambda b, x: -b.concat([x + 1] * 2, axis=0), ["Concat"]),
        (lambda b, x: -b.concat([x, x + 1], axis=0), ["Concat"]),
        (lambda b, x: b.concat([x + 1, x + 2], axis=0), ["Concat"]),
        (lambda b, x: -b.concat([(x + 1)[2:], x + 2], axis=0), ["Concat"]),
        (lambda b, x: -(x + 1)[:, :4], ["Slice"]),
        (lambda b, x: -(x + 1)[::-1], ["Slice"]),
        (lambda b, x: -(x + 1)[:1, 1:], ["Slice"]),
    ],
    ids=["inner", "twice", "input", "output", "of_a_part", "gaps", "backward", "misaligned"],
)
def test_other_parts_are_copied(function, moves):
    assert moves_that_run(function, (4, 8)) == moves


@pytest.mark.parametrize("seed", range(60))
def test_tangles_of_sub_tensors_give_what_copies_would(seed):
    rng, b = np.random.default_rng(seed), gi.GraphBuilder()
    values = [b.input("x", (4, 4))]
    for step in range(25):
        x, y = (values[-rng.integers(1, min(len(values), 6) + 1)] for _ in "xy")
        start = int(rng.integers(x.shape[0]))
        joined, flat = b.concat([x, y], axis=0), x.reshape((-1,)).reshape(x.shape)
        values.append([x + step, x * 2, joined, x[start : start + 3], flat][rng.integers(5)])
    for index in rng.choice(len(values), 8, replace=False):
        b.output(f"y{index}", -values[index] if index % 4 else values[index])
    graph, inputs = b.build(), {"x": noise(4, 4)}

    results = gi.compile(graph, [Accelerator()], passes=[]).run(inputs)

    for name, expected in without_a_plan(graph, inputs).items():
        assert_array_equal(results[name], expected)


@pytest.mark.parametrize("backend", ["ref", "cpu_simd"])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_layers_that_write_into_a_concat_keep_to_their_parts(backend, order):
    b = gi.GraphBuilder()
    x, parts = b.input("x", (1, 2, 2, 3)), {}
    for index in order:  # Each reads the one before, which fixes the order of their runs.
        x = parts[index] = x + 1
    b.output("y", b.concat([parts[index] for index in range(3)], axis=3))
    y = gi.compile(b.build(), [backend], passes=[])(np.zeros((1, 2, 2, 3)))
    assert (y == np.repeat([order.index(index) + 1 for index in range(3)], 3)).all()


def there_and_back(npu, size=5):
    graph = graph_of(lambda b, x: b.abs(b.hint(-b.abs(x), npu.name)), (size,))
    model = gi.compile(graph, ["ref", npu], passes=[])
    assert_array_equal(model(noise(size)), np.abs(noise(size)))
    return model


def test_a_memory_that_cannot_import_gets_copies():
    model = there_and_back(npu := Accelerator())
    assert (len(crossings(model)), npu.memory.copies) == (2, {"in": 1, "out": 1})


def test_a_memory_that_imports_needs_no_copy():
    model = there_and_back(npu := Accelerator(memory=PrivateMemory(imports_at=256)))
    assert (crossings(model), len(crossings(model, "import"))) == ([], 2)
    assert not npu.memory.copies


def test_a_callers_array_is_imported_only_where_its_alignment_allows():
    npu = Accelerator(memory=PrivateMemory(imports_at=64))
    model, whole = gi.compile(graph_of(lambda b, x: -x, (9000,)), [npu]), noise(9016)
    for start in range(16):
        assert_array_equal(model(whole[start:][:9000]), -whole[start:][:9000])
    assert npu.memory.copies["in"] == 15


def test_readers_in_one_memory_share_a_copy():
    npu = Accelerator(kinds=["neg", "abs", "add"])
    graph = graph_of(lambda b, x: (lambda y: b.abs(y) + -y)(b.tanh(x)), (3,))
    assert len(crossings(gi.compile(graph, [npu, "ref"]))) == 1


def dealt(seed, backends):
    """A model whose layers were dealt at random, checked against ref, and its placed graph."""
    graph, inputs = random_graph(seed)
    expected = without_a_plan(graph, inputs)
    names, rng = [getattr(each, "name", each) for each in backends], np.random.default_rng(seed)
    placed = []

    def deal(graph):
        placed.append(graph)
        for node in graph:
            node.hint = names[rng.integers(len(names))]

    model = gi.compile(graph, backends, passes=[*gi.passes.default_passes(), deal])
    for _ in range(2):
        for name, y in model.run(inputs).items():
            assert_close(y, expected[name])
    return model, placed[0]


@pytest.mark.parametrize("seed", range(8))
def test_ref_and_cpu_simd_pass_tensors_directly(seed):
    model, _ = dealt(seed, ["cpu_simd", "ref"])
    assert set(model.placement.values()) == {"cpu_simd", "ref"}
    assert crossings(model) + crossings(model, "import") == []


@pytest.mark.parametrize("seed", range(40))
def test_layers_dealt_to_many_memories_agree_with_ref(seed):
    importers = [Accelerator(name, PrivateMemory(imports_at=64)) for name in ("dsp", "gpu")]
    model, _ = dealt(seed, ["ref", Accelerator(), *importers])
    assert crossings(model) + crossings(model, "import")


@pytest.mark.parametrize("seed", range(3))
def test_layers_dealt_to_three_backends_are_copied_only_to_and_from_cl(seed):
    model, graph = dealt(seed, [cl_backend(), "cpu_simd", "ref"])
    assert set(model.placement.values()) == {"cl", "cpu_simd", "ref"}
    for node in graph:
        if isinstance(node.layer, gi.layers.Copy) and (maker := node.inputs[0].node.backend):
            assert (maker == "cl") != (node.backend == "cl")
