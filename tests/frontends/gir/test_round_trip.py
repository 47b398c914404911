import enum
import math
import mmap
import pickle
import subprocess
import sys

import attrs
import numpy as np
import onnx
import pytest

import graphir as gi
from graphir import layers
from graphir.frontends import gir
from graphir.frontends.gir.schema import LAYERS
from graphir.layers.products import CodeProduct
from graphir.testing.layer_cases import CASES
from graphir.tools.samples import made_up
from tests.conftest import SHARED
from tests.frontends.gir.graphs import bits, contents, dense, round_trip
from tests.frontends.onnx.files import noise, parse, save

MODELS = sorted(path for kind in ("onnx", "tflite") for path in SHARED.glob(f"models/*/*.{kind}"))
# Two signatures for each model that has no usual one.
OPEN_INPUTS = {
    "silero_vad_opset18": [
        {"input": noise(1, 576), "state": noise(2, 1, 128), "sr": np.array(16000)},
        {"input": noise(2, 288), "state": noise(2, 2, 128), "sr": np.array(8000)},
    ],
    "yunet_s_dynamic_opset11": [{"input": noise(1, 3, 64, 96)}, {"input": noise(2, 3, 32, 32)}],
}
# Running these takes long, and tells no more than comparing every layer and weight.
LARGE_AND_STATIC = [p for p in MODELS if p.stat().st_size > 700_000 and p.stem not in OPEN_INPUTS]


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


@attrs.frozen(kw_only=True, eq=False)
class Shift(layers.Custom):
    by: np.ndarray
    side: Side = Side.LEFT
    notes: tuple[str | None, ...] = ()

    def infer(self, x):
        return (x,)

    def compute(self, x):
        return x + self.by * self.side.value


def one_layer(layer):
    b = gi.GraphBuilder()
    b.output("y", b.layer(layer, b.input("x", (2,)), name="it"))
    return b.build()


def test_every_layer_has_a_name_in_the_format():
    computing = {type(case.layer) for case in CASES.values()}
    ends = {layers.Input, layers.Output, layers.Constant}
    driven = {layers.If, layers.While, layers.Seed, layers.ReadSizes}

    assert set(LAYERS.values()) == computing | ends | driven | {CodeProduct}


def test_every_layer_comes_back_in_every_type():
    for name, case in CASES.items():
        graph, _ = case()

        template = gir.read(memoryview(b"".join(gir.encoded(graph))))

        assert contents(template.specialise({}, {})) == contents(graph), name


@pytest.mark.parametrize("path", LARGE_AND_STATIC, ids=lambda path: path.stem)
def test_large_real_models_come_back_bit_for_bit(path, tmp_path):
    graph = gi.load(path)

    assert contents(round_trip(graph, tmp_path)) == contents(graph)


@pytest.mark.parametrize("path", sorted({*MODELS} - {*LARGE_AND_STATIC}), ids=lambda p: p.stem)
def test_other_real_models_give_the_same_bits(path, tmp_path):
    gi.save(gi.load(path), tmp_path / "model.gir")
    original, saved = (gi.compile(each, ["ref"]) for each in (path, tmp_path / "model.gir"))

    assert (saved.inputs, saved.outputs) == (original.inputs, original.outputs)
    for feeds in OPEN_INPUTS.get(path.stem) or [made_up(original.inputs)]:
        assert bits(saved.run(feeds)) == bits(original.run(feeds))
        assert bits(dict(saved.state)) == bits(dict(original.state))


@pytest.mark.parametrize("dtype", gi.DType)
def test_arrays_keep_their_bits_in_any_layout(tmp_path, dtype):
    raw = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, (4, 48), np.uint8)
    x = raw.view(dtype.numpy)
    arrays = x, x.T, x[::-1, 1::2], x[0, 0], x[:0], np.broadcast_to(x[:, :1], (3, 4, 5))
    graph = gi.Graph()
    for at, array in enumerate(arrays):
        graph.add_node(layers.Output(name=str(at)), graph.constant(array))

    assert contents(round_trip(graph, tmp_path)) == contents(graph)


@pytest.mark.parametrize("value", [-0.0, math.inf, -math.inf, math.nan, 5e-324, 0.1, 2**63 - 1])
def test_numbers_keep_their_bits(tmp_path, value):
    graph = one_layer(layers.Pad(padding=((1, 0),), value=value))

    assert contents(round_trip(graph, tmp_path)) == contents(graph)


def test_state_names_and_hints_are_kept(tmp_path):
    b = gi.GraphBuilder()
    late, x = b.input('"é\n\udc80', (2,)), b.input("x", (2,))
    total = b.state("total", np.array([1, 2], np.float32))
    b.update_state(total, summed := b.hint(b.add(total, x, name="sum"), "ref"))
    b.output("z", summed)
    b.output("a", summed * late)
    graph = b.build()
    graph["sum"].origins, graph["sum"].output.label = ("one", "two"), "tensor"

    loaded = round_trip(graph, tmp_path)

    assert contents(loaded) == contents(graph)
    model = gi.compile(loaded, ["ref"])
    assert [model([0, 0], [10, 10])[0].tolist() for _ in range(2)] == [[11, 12], [21, 22]]


def test_weights_are_mapped_aligned_and_stored_once(tmp_path):
    graph, weights = gi.Graph(), noise(100, 100)
    for name, data in {"a": weights, "b": weights, "c": np.broadcast_to(0.5, (999, 999))}.items():
        graph.add_node(layers.Output(name=name), graph.constant(data))

    owner = data = round_trip(graph, tmp_path).outputs["b"].constant

    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)
    assert (data.ctypes.data % 64, data.flags.writeable) == (0, False)
    assert (tmp_path / "model.gir").stat().st_size < 1.1 * weights.nbytes


def test_a_loaded_model_outlives_its_file(tmp_path):
    loaded = round_trip(dense(), tmp_path)
    first = (tmp_path / "model.gir").read_bytes()

    gi.save(loaded, tmp_path / "model.gir")
    assert (tmp_path / "model.gir").read_bytes() == first
    gi.save(one_layer(layers.Clip()), tmp_path / "model.gir")

    assert contents(loaded) == contents(dense())


def test_a_compiled_file_pickles(tmp_path):
    gi.save(dense(), tmp_path / "model.gir")
    model, x = gi.compile(tmp_path / "model.gir", ["ref"]), noise(1, 3)

    assert bits(pickle.loads(pickle.dumps(model))(x)) == bits(model(x))


@pytest.fixture
def open_batch(tmp_path):
    model = parse("(float[n, 2] x) => (float[n, 2] y) { y = Mul(x, w) }", w=np.float32([2, 3]))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_open_sizes_stay_open_and_external_data_comes_along(open_batch, tmp_path):
    gi.save(gi.load(open_batch), tmp_path / "model.gir")
    open_batch.unlink()
    (tmp_path / "weights").unlink()

    model = gi.compile(round_trip(gi.load(tmp_path / "model.gir"), tmp_path), ["ref"])

    assert model.inputs["x"].shape == (None, 2)
    assert model(np.ones((3, 2))).tolist() == [[2, 3]] * 3


def test_shapes_and_edits_make_a_model_static(open_batch, tmp_path):
    edited = gi.load(open_batch)
    edited.add_node(layers.Output(name="z"), -edited.outputs["y"])

    for graph, batch in (edited, 1), (gi.load(open_batch, {"x": (5, 2)}), 5):
        loaded = round_trip(graph, tmp_path)
        assert contents(loaded) == contents(graph)
        assert gi.compile(loaded, ["ref"]).inputs["x"].shape == (batch, 2)


def test_open_sizes_stay_open(tmp_path):
    path = save(tmp_path, parse("(float[n, m] x) => (float[n, m] y) { y = Neg(x) }"))

    loaded = round_trip(gi.load(path), tmp_path)

    assert "float32[n, m] = neg(x)" in str(loaded)
    assert gi.load(tmp_path / "model.gir", {"x": (2, 3)}).outputs["y"].shape == (2, 3)


def test_a_custom_layer_needs_its_class_and_nothing_is_imported_for_it(tmp_path):
    graph = one_layer(Shift(by=np.float32([1, 2]), side=Side.RIGHT, notes=("a", None)))

    loaded = round_trip(graph, tmp_path)

    assert contents(loaded) == contents(graph)
    assert gi.compile(loaded, ["ref"])([0, 0]).tolist() == [2, 4]
    command = [sys.executable, "-m", "graphir", "run", tmp_path / "model.gir"]
    elsewhere = subprocess.run(command, capture_output=True, text=True)
    assert f"needs the custom layer 'Shift' of '{__name__}'" in elsewhere.stderr


@pytest.mark.parametrize("method", ["conv2d", "transpose_conv2d", "fully_connected", "matmul"])
def test_products_of_codes_are_saved_as_the_passes_leave_them(method, tmp_path):
    b, rng, unit = gi.GraphBuilder(), np.random.default_rng(0), gi.Quantization(0.1, 0)
    x = b.dequantize(b.quantize(b.input("x", (1, 5, 5, 16)), "int8", unit))
    codes = rng.integers(-99, 99, (16, 3, 3, 16) if "conv" in method else (16, 16))
    b.output("y", getattr(b, method)(x, b.dequantize(b.constant(codes, "int8", unit))))
    graph, x = b.build(), noise(1, 5, 5, 16)
    for each in gi.passes.default_passes():
        each(graph)

    gi.save(graph, tmp_path / "model.gir")
    loaded = gi.load(tmp_path / "model.gir")

    made = [node.layer for node in graph if isinstance(node.layer, CodeProduct)]
    assert made and made == [node.layer for node in loaded if isinstance(node.layer, CodeProduct)]
    np.testing.assert_array_equal(gi.compile(loaded, ["ref"])(x), gi.compile(graph, ["ref"])(x))


@attrs.frozen(kw_only=True)
class Twice(layers.Custom):
    inner: layers.Layer

    def infer(self, x):
        return (x,)


def test_a_layer_in_a_field_keeps_its_class(tmp_path):
    layer = Twice(inner=Twice(inner=layers.Clip(high=6)))

    gi.save(one_layer(layer), tmp_path / "model.gir")

    assert gi.load(tmp_path / "model.gir")["it"].layer == layer


def test_a_copy_between_memories_is_no_part_of_a_model(tmp_path):
    graph = one_layer(layers.Copy())

    with pytest.raises(gi.UnsupportedError, match="internal to graphir"):
        gi.save(graph, tmp_path / "model.gir")
    with pytest.raises(gi.GraphError, match="only compile may place"):
        gi.compile(graph)


def test_a_field_that_only_pickle_could_hold_is_refused(tmp_path):
    @attrs.frozen(kw_only=True)
    class Apply(Shift):
        call: object

    with pytest.raises(gi.UnsupportedError, match=r"layer 'it'.*call: .*cannot hold the type"):
        gi.save(one_layer(Apply(by=noise(2), call=abs)), tmp_path / "model.gir")

    assert not list(tmp_path.iterdir())
