"""Kernels that custom layers bring, against their definitions in numpy."""

import attrs
import numpy as np
import pytest

import graphir as gi
from graphir.backends import get_backend
from graphir.testing import assert_close, assert_matches_ref
from tests.tools.native import run_exported


@pytest.fixture(params=["cpu_simd", "cl"])
def native(request):
    try:
        return get_backend(request.param)
    except gi.UnavailableError as error:
        pytest.skip(str(error))


@gi.passes.takes_symbols
@attrs.frozen(kw_only=True)
class Written(gi.layers.Custom):
    """Gives a tensor like its first input."""

    define: object
    write: object

    def infer(self, x, *others):
        return (x,)

    def compute(self, *inputs):
        return self.define(*inputs)

    def kernel(self, k, *inputs):
        return self.write(k, *inputs)


def each(function):
    return Written(define=function, write=lambda k, x: k.tensor(x.shape, lambda *i: function(x[i])))


def decayed(x):
    y = x.copy()
    for t in range(1, x.shape[1]):
        y[:, t] = np.tanh(y[:, t - 1]) + x[:, t]
    return y


def padded_average(k, x):
    def tap(i, j):
        return np.where((j >= 0) & (j < x.shape[1]), x[i, np.clip(j, 0, x.shape[1] - 1)], 0)

    return k.tensor(x.shape, lambda i, j: k.reduce("sum", 3, lambda r: tap(i, j + r - 1)) / 3)


def gram_times(k, x):
    rows, columns = x.shape

    def formula(i, j):
        def term(r):
            return k.reduce("max", columns, lambda c: x[i, c] * x[r, c]) * x[r, j]

        return k.reduce("sum", rows, term)

    return k.tensor(x.shape, formula)


def reversed_twice_squared(k, x):
    last = x.shape[1] - 1
    squares = k.tensor(x.shape, lambda i, j: x[i, last - j] ** 2)
    return k.tensor(x.shape, lambda i, j: squares[i, last - j] + x[-1, 0] + i * j)


def equal_terms(k, x):
    def peak(_):
        return k.reduce("max", x.shape[1], lambda c: x[0, c])

    return k.tensor(
        x.shape, lambda *i: k.reduce("sum", 5, lambda _: x[i]) + k.reduce("sum", 3, peak)
    )


LAYERS = {
    "arithmetic": each(lambda x: np.where(x > 0, np.log1p(abs(x)), np.sin(x) % 0.3) + (x < 1) / 2),
    "bits": each(lambda x: (((x * 99).astype("int32") >> 1) ^ 5) // 3),
    "scan": Written(
        define=decayed,
        write=lambda k, x: k.scan(x.shape, -1, lambda h, i, j: np.tanh(h) + x[i, j]),
    ),
    "window": Written(
        define=lambda x: np.array([np.convolve(row, [1 / 3] * 3, "same") for row in x]),
        write=padded_average,
    ),
    "nested": Written(define=lambda x: (x[:, None] * x).max(axis=2) @ x, write=gram_times),
    "stages": Written(
        define=lambda x: x**2 + x[-1, 0] + np.indices(x.shape).prod(axis=0),
        write=reversed_twice_squared,
    ),
    "equal terms": Written(define=lambda x: 5 * x + 3 * x[0].max(), write=equal_terms),
}


def graph_of(layer, *infos):
    b = gi.GraphBuilder()
    inputs = [b.input(f"x{at}", *info) for at, info in enumerate(infos)]
    b.output("y", b.layer(layer, *inputs, name="mine"))
    return b.build()


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("name", LAYERS)
def test_a_kernel_computes_what_numpy_does(native, name):
    graph = graph_of(LAYERS[name], [(5, 19)])

    assert native.why_not(graph["mine"]) is None
    assert_matches_ref(native, graph, {"x0": noise(5, 19)})


@pytest.mark.parametrize("name", ["scan", "window", "nested", "stages"])
def test_one_kernel_serves_every_size(name):
    written, layer = [], LAYERS[name]
    counted = attrs.evolve(layer, write=lambda k, x: written.append(x.shape) or layer.write(k, x))
    model = gi.compile(graph_of(counted, [("rows", "columns")]), ["cpu_simd"])

    for x in noise(3, 7), noise(6, 21):
        assert_close(model(x), layer.define(x).astype(np.float32))
    assert len(written) == 1


@pytest.mark.parametrize(
    "info",
    [
        ("float16",),
        ("int8", gi.Quantization(0.05, 3)),
        ("int8", gi.Quantization([0.1, 0.2], axis=0)),
    ],
    ids=["half", "codes", "per axis"],
)
def test_a_kernel_sees_real_values(info):
    x = (noise(2, 9) * 30).astype(info[0])
    assert_matches_ref("cpu_simd", graph_of(LAYERS["scan"], [(2, 9), *info]), {"x0": x})


def test_an_index_from_data_is_checked(native):
    layer = Written(define=None, write=lambda k, x, at: k.tensor(x.shape, lambda i: x[at[i]]))
    model = gi.compile(graph_of(layer, [(3,)], [(3,), "int64"]), [native])

    assert model([1, 2, 3], [2, -3, 1]).tolist() == [3, 1, 2]
    with pytest.raises(gi.InputError, match=r"'mine'.*out of range"):
        model([1, 2, 3], [0, 3, 1])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda k, x: k.tensor(x.shape, lambda i: max(x[i], 0)), "use np.where"),
        (lambda k, x: k.tensor(x.shape, lambda i: np.cbrt(x[i])), "no np.cbrt"),
        (lambda k, x: k.tensor(x.shape, lambda i: x[i, i]), "an index for each axis"),
        (lambda k, x: k.tensor(x.shape, lambda i: x[i / 2]), "an index is an integer"),
        (lambda k, x: k.tensor([2], lambda i: x[i]), r"promised \(4,\)"),
        (lambda k, x: k.scan(x.shape, 0, lambda h, i: x[h], initial=0), "cannot use `previous`"),
        (lambda k, x: k.scan(x.shape, 0, lambda h, i: h + x[i], initial=0), "initial=0.0"),
        (lambda k, x: x[0], "must return 1 tensor"),
    ],
)
def test_mistakes_name_the_layer(write, message):
    with pytest.raises(gi.GraphError, match=f"'mine'.*{message}"):
        gi.compile(graph_of(Written(define=None, write=write), [(4,)]), ["cpu_simd"])


def test_a_kernel_runs_in_an_export(tmp_path):
    x = noise(4, 11)

    [[(status, outputs)]] = run_exported(
        tmp_path, [(graph_of(LAYERS["scan"], [x.shape]), [{"x0": x}])]
    )

    assert status == 0
    assert_close(outputs["y"], decayed(x))
