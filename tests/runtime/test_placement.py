"""Which backend gets each layer, and why."""

import warnings
from types import SimpleNamespace

import pytest
from numpy.testing import assert_allclose

import graphir as gi
from graphir.backends import HOST_MEMORY, HandBack, get_backend, registry
from graphir.runtime.compiling import auto_placement
from tests.runtime.models import Accelerator, PrivateHandle, graph_of, noise, onnx_file
from tests.runtime.models import small_network as network


def chain(b, x):
    return b.abs(b.tanh(b.neg(x, name="a"), name="b"), name="c")


def layers_on(model):
    return {name: backend for name, backend in model.placement.items() if "/" not in name}


@pytest.fixture
def install(monkeypatch):
    """Makes these, by name, the only installed backends."""

    def only(**makers):
        monkeypatch.setattr(registry, "_registered", lambda: makers)
        monkeypatch.setattr(registry, "_backend_class", makers.__getitem__)
        registry._warn_once.cache_clear()

    return only


def test_each_layer_goes_to_the_first_backend_that_takes_it():
    backends = [Accelerator("one", kinds=["tanh"]), Accelerator("two", kinds=["tanh", "neg"])]
    model = gi.compile(graph_of(chain, (3,)), [*backends, "ref"])
    assert layers_on(model) == {"a": "two", "b": "one", "c": "ref"}


def test_a_layer_that_nobody_takes_lists_every_reason():
    backends = [Accelerator("one", kinds=["tanh"]), Accelerator("two", kinds=["neg"])]
    with pytest.raises(gi.UnsupportedError, match=r"""add "ref"[\s\S]*'c'.*one runs.*two runs"""):
        gi.compile(graph_of(chain, (3,)), backends)


def test_a_backend_gets_a_composite_layer_in_parts():
    npu = Accelerator(kinds=["reduce_max", "reduce_sum", "sub", "exp", "div"])
    model = gi.compile(graph_of(lambda b, x: b.softmax(x), (2,)), [npu, "ref"])
    assert set(model.placement.values()) == {"npu"}
    assert_allclose(model([3, 3]), [0.5, 0.5])


def test_falling_back_by_default_warns_once_with_the_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(type(get_backend("cpu_simd")), "why_not", lambda *_: "is on strike")
    path = onnx_file(tmp_path, "(float[n] x) => (float[n] y) { [flip] y = Neg(x) }")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for model in (gi.compile(path), gi.compile(path, ["cpu_simd", "ref"])):
            model([1]), model([1, 2])
    (warning,) = caught
    assert (warning.category, warning.filename) == (gi.FallbackWarning, __file__)
    assert "'flip': cpu_simd is on strike" in str(warning.message)


def test_a_backend_that_cannot_work_is_skipped_with_one_warning(install):
    def broken():
        raise gi.UnavailableError("no driver")

    install(npu=broken, ref=type(get_backend("ref")))
    graph = graph_of(chain, (3,))
    with pytest.warns(gi.FallbackWarning, match="'npu'.*no driver") as caught:
        models = [gi.compile(graph, ["npu", "ref"], hints={"a": "npu"}) for _ in range(2)]
        models.append(gi.compile(graph, "auto"))
    assert len(caught) == 1 and all(set(m.placement.values()) == {"ref"} for m in models)
    with pytest.raises(gi.BackendError, match="no driver"):
        gi.compile(graph, ["npu"])


def test_a_builders_hint_is_followed_where_it_can_be():
    graph = graph_of(lambda b, x: b.hint(chain(b, x), "ref"), (3,))
    assert list(gi.compile(graph).placement.values()) == ["cpu_simd", "ref"]
    assert set(gi.compile(graph, ["cpu_simd"]).placement.values()) == {"cpu_simd"}


def test_a_declined_hint_goes_to_the_next_backend():
    npu, hints = Accelerator(kinds=["tanh"]), dict.fromkeys("ab", "npu")
    model = gi.compile(graph_of(chain, (3,)), ["ref", npu], hints=hints)
    assert layers_on(model) == {"a": "ref", "b": "npu", "c": "ref"}


@pytest.mark.parametrize("size", ["1", "n"])
def test_hints_use_the_files_names_and_outlast_the_passes(tmp_path, size):
    text = f"""(float[{size}, 2, 4, 4] x) => (float[{size}, 2, 4, 4] y) {{
        [conv] c = Conv(x, w)  [scale] s = Mul(c, k)  [squash] y = Tanh(s) }}"""
    path = onnx_file(tmp_path, text, w=noise(2, 2, 1, 1), k=noise(1))
    graph = gi.load(path)
    graph["conv"].hint = "npu"
    for source, hints in [(path, {"scale": "npu"}), (graph, None)]:
        model = gi.compile(source, ["ref", Accelerator()], hints=hints)
        assert layers_on(model) == {"conv": "npu", "squash": "ref"}


def test_a_misspelt_hint_is_refused():
    with pytest.raises(gi.InputError, match=r"'secnd'.*did you mean \['second'\]"):
        gi.compile(network(), ["ref"], hints={"secnd": "ref"})
    with pytest.raises(gi.BackendError, match="asks for 'cpu_simd'"):
        gi.compile(network(), ["ref"], hints={"second": "cpu_simd"})
    with pytest.raises(gi.BackendError, match="asks for 'fer'"):
        gi.compile(graph_of(lambda b, x: b.hint(-x, "fer"), (1,)), ["ref"])


def test_nodes_that_are_handed_back_go_to_the_next_backend_with_the_reason():
    class TwoAtATime(Accelerator):
        def compile(self, partition, options):
            if len(partition.nodes) > 2:
                raise HandBack({partition.nodes[2]: "holds two layers"})
            return super().compile(partition, options)

    graph = graph_of(chain, (3,))
    model = gi.compile(graph, [TwoAtATime(), "ref"])
    assert layers_on(model) == {"a": "npu", "b": "npu", "c": "ref"}
    assert_allclose(model(noise(3)), gi.compile(graph, ["ref"])(noise(3)))
    with pytest.raises(gi.UnsupportedError, match=r"'c'.*npu holds two layers"):
        gi.compile(graph, [TwoAtATime()])


def test_a_fused_node_is_handed_back_as_the_layers_that_it_was():
    class Picky(type(get_backend("cpu_simd"))):
        def compile(self, partition, options):
            if unwanted := [node for node in partition.nodes if "relu" in node.origins]:
                raise HandBack(dict.fromkeys(unwanted, "is full"))
            return super().compile(partition, options)

    model, x = gi.compile(network(), [Picky(), "ref"]), noise(1, 8, 8, 8)
    assert model.placement == {"first": "ref", "relu": "ref", "second": "cpu_simd"}
    assert_allclose(model(x), gi.compile(network(), ["ref"])(x), atol=1e-5)


def test_handing_back_nothing_is_an_error_and_not_a_loop():
    class Vague(Accelerator):
        def compile(self, partition, options):
            raise HandBack({})

    with pytest.raises(gi.BackendError, match="'npu' must hand back"):
        gi.compile(network(), [Vague(), "ref"])


@pytest.mark.parametrize(
    ("transfer", "expected"), [(0.1, ["one", "two", "one"]), (5, ["one", "one", "one"])]
)
def test_auto_moves_a_layer_only_if_that_pays_for_the_transfers(
    install, monkeypatch, transfer, expected
):
    now = [0.0]

    def costing(seconds, work):
        def run(*arguments):
            now[0] += seconds
            return work(*arguments)

        return run

    class Timed(Accelerator):
        def create_workload(self, queue):
            return costing(self.kinds[queue.layer.kind], lambda: None)

    monkeypatch.setattr(auto_placement, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    for method in ("copy_in", "copy_out"):
        monkeypatch.setattr(
            PrivateHandle, method, costing(transfer, getattr(PrivateHandle, method))
        )
    install(
        one=lambda: Timed("one", HOST_MEMORY, {"neg": 1, "tanh": 3, "abs": 1}),
        two=lambda: Timed("two", None, {"neg": 4, "tanh": 1, "abs": 4}),
    )

    model = gi.compile(graph_of(chain, (3,)), "auto")

    assert list(layers_on(model).values()) == expected


def test_auto_agrees_with_ref_and_keeps_a_hint():
    x = noise(1, 8, 8, 8)
    model = gi.compile(network(), "auto", hints={"second": "ref"})
    assert model.placement["second"] == "ref"
    assert_allclose(model(x), gi.compile(network(), ["ref"])(x), atol=1e-5)
