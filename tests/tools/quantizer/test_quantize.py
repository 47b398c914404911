"""The right answer is the float model's."""

import numpy as np
import pytest

import graphir as gi
from graphir.layers.products import CodeProduct
from graphir.passes import default_passes
from graphir.sizes import symbol
from graphir.tools import quantization_report
from graphir.tools.distance import rms_error
from graphir.tools.quantizer import calibration
from graphir.tools.quantizer.rounding import rows_as_int4
from tests.frontends.onnx.files import parse
from tests.tools.quantizer.models import (
    error,
    images,
    in_float,
    language_model,
    outputs,
    residual_network,
    texts,
    weight_bytes,
    weights,
)

EVERY_LAYER = {"max_error": 1}


@pytest.fixture(scope="module")
def pair():
    graph = residual_network()
    return graph, gi.quantize(graph, iter(images(16)), **EVERY_LAYER)


def dense(*matrices, bias=None):
    b = gi.GraphBuilder()
    x = b.input("x", (8, matrices[0].shape[1]))
    for number, w in enumerate(matrices):
        x = b.fully_connected(x, w, bias, name=f"dense{number}")
    b.output("y", x)
    return b.build()


def test_a_calibrated_model_is_near_on_other_samples_and_multiplies_codes(pair):
    graph, small = pair
    unseen, compiled = images(8, seed=1), small.copy()
    for each in default_passes():
        each(compiled)

    assert error(graph, small, unseen) < 0.02
    assert rms_error(outputs(small, unseen, ["cpu_simd"]), outputs(small, unseen)) < 0.005
    assert len(in_float(graph)) == 8 and not in_float(small)
    for name in in_float(graph):
        assert (
            isinstance(compiled[name].layer, CodeProduct) or compiled[name].output.info.quantization
        )
    assert weight_bytes(small) < 0.35 * weight_bytes(graph)


def test_evening_out_channels_lessens_the_error(pair, monkeypatch):
    graph, small = pair
    monkeypatch.setattr(calibration, "_STRENGTHS", (0.0,))
    plain = gi.quantize(graph, images(16), **EVERY_LAYER)

    assert error(graph, small, images(8, seed=1)) < error(graph, plain, images(8, seed=1)) / 2


def test_it_can_be_saved_and_reported_on(pair, tmp_path):
    graph, small = pair
    gi.save(small, tmp_path / "small.gir")

    report = quantization_report(graph, tmp_path / "small.gir", images(4), backends=["ref"])

    assert report.errors == {"y": pytest.approx(error(graph, small, images(4)))}
    assert report.weight_bytes[0] == weight_bytes(graph) > 2.5 * report.weight_bytes[1]
    assert min(report.seconds) > 0 and report.float_layers == []
    assert "on 4 samples" in str(report)


def test_the_bias_takes_in_what_rounding_adds_to_the_mean():
    # Beside one large weight, all the others round to 0: they are 0.4 of a step.
    w = np.full((4, 64), 0.4 / 127, np.float32)
    w[:, 0] = 1
    samples = list(np.random.default_rng(0).uniform(0.95, 1, (8, 8, 64)))
    graph = dense(w)

    small = gi.quantize(graph, samples, **EVERY_LAYER)

    feeds = [{"x": x} for x in samples]
    assert (
        error(graph, small, feeds)
        < 0.005
        < 0.1
        < error(graph, gi.quantize(graph, weights="int8"), feeds)
    )


def test_a_layer_that_would_ruin_the_result_stays_in_float():
    rng = np.random.default_rng(0)
    # The second layer takes the small difference of two large inputs.
    first = weights(rng, 16, 16)
    widening = np.concatenate([first, first + 0.004 * weights(rng, 16, 16)])
    difference = np.concatenate([np.eye(16), -np.eye(16)], 1).astype(np.float32)
    graph = dense(widening, difference, weights(rng, 16, 16), weights(rng, 16, 16))
    samples = [{"x": x} for x in rng.standard_normal((8, 8, 16))]

    small = gi.quantize(graph, samples, keep_float=["dense0"])

    assert in_float(small) == {"dense0", "dense1"}
    assert error(graph, small, samples) < 0.05


def test_max_error_keeps_as_many_as_it_takes():
    graph, samples = language_model(), texts(8)
    loosest = error(graph, gi.quantize(graph, samples, weights="int4", max_error=1), samples)

    small = gi.quantize(graph, samples, weights="int4", max_error=loosest * 0.7)

    assert 0 < error(graph, small, samples) < loosest * 0.8


@pytest.mark.parametrize(("kind", "most", "share"), [("int8", 0.015, 0.28), ("int4", 0.16, 0.2)])
def test_weights_alone_need_no_samples_and_a_tied_table_is_stored_once(kind, most, share):
    graph = language_model()
    before = str(graph)

    small = gi.quantize(graph, weights=kind)

    assert error(graph, small, texts(4)) < most
    assert rms_error(outputs(small, texts(4), ["cpu_simd"]), outputs(small, texts(4))) < 1e-3
    assert weight_bytes(small) < share * weight_bytes(graph)
    assert str(graph) == before


def test_four_bits_are_no_worse_than_each_blocks_own_range():
    w = np.random.default_rng(0).standard_t(5, (8, 64)).astype(np.float32)
    w[0], w[1] = 0, np.abs(w[1]) * 1e30
    codes, scales, zeros = rows_as_int4(w)
    steps = np.stack([codes & 15, codes >> 4], -1).reshape(8, 2, 32) - zeros[..., None].astype(int)
    blocks = w.reshape(8, 2, 32).astype(float)
    low, high = blocks.min(-1, initial=0)[..., None], blocks.max(-1, initial=0)[..., None]
    step = np.maximum(high - low, 1e-30) / 15
    zero = np.rint(-low / step)
    plain = np.rint(blocks / step).clip(-zero, 15 - zero) * step

    ours, theirs = (np.square(x - blocks).sum(-1) for x in (steps * scales[..., None], plain))

    assert (ours <= theirs * 1.0001).all() and ours[2:].sum() < 0.95 * theirs[2:].sum()


def test_a_transformer_and_half_precision():
    graph = language_model()
    assert error(graph, gi.quantize(graph, texts(16), **EVERY_LAYER), texts(4, seed=1)) < 0.05
    half = residual_network(dtype="float16")
    small = gi.quantize(half, images(8), **EVERY_LAYER)
    assert small.outputs["y"].info == half.outputs["y"].info and not in_float(small)
    assert error(half, small, images(4)) < 0.02


def test_a_dead_channel_keeps_its_bias_and_a_silent_input_stays_in_float():
    w = np.array([[1, 2], [1e-20, 0], [0, 0]], np.float32)
    graph, samples = dense(w, bias=np.array([0, 3, -2])), [{"x": np.ones((8, 2))}]
    assert error(graph, gi.quantize(graph, samples, **EVERY_LAYER), samples) < 0.01
    with pytest.warns(UserWarning, match="no layer was quantized"):
        assert in_float(gi.quantize(graph, [np.zeros((8, 2))])) == {"dense0"}


def test_progress_is_shown_when_it_is_asked_for(capsys):
    gi.quantize(language_model(), weights="int8")
    assert capsys.readouterr() == ("", "")
    gi.quantize(language_model(), weights="int8", progress=True)
    assert "Quantizing layers" in capsys.readouterr().err


GOOD = images(1)[0]["image"]


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (None, {}, r"no samples.*\['image'\]"),
        ([], {"weights": "int8"}, r"no samples.*\['image'\]"),
        ([{"image": GOOD}, {"picture": GOOD}], {}, "sample 1: input 'image' is missing"),
        ([{"image": GOOD, "mask": GOOD}], {}, "sample 0: there is no input 'mask'"),
        ([GOOD[0]], {}, r"sample 0: input 'image' has shape \(12, 12, 3\)"),
        ([GOOD.astype(np.uint8)], {}, "input 'image' has type uint8"),
        ([GOOD, GOOD * np.nan], {}, "sample 1: input 'image' holds NaN or infinity"),
        ([GOOD.astype(float) * 1e300], {}, "input 'image' holds NaN or infinity"),
        ([GOOD], {"keep_float": ["steam"]}, r"'steam'.*did you mean \['stem'"),
        ([GOOD], {"weights": "int3"}, "int3"),
        ([GOOD], {"max_error": float("nan")}, "max_error"),
    ],
)
def test_bad_arguments_are_named(samples, options, message):
    with pytest.raises(gi.InputError, match=message):
        gi.quantize(residual_network(), samples, **options)


def test_arrays_go_to_codes_and_back():
    info = gi.TensorInfo((None,), "int8", gi.Quantization(0.5, -3))
    codes = gi.quantize_array([0.25, 0.75, np.nan, np.inf, -1e9], info)
    assert codes.dtype == np.int8 and codes.tolist() == [-3, -1, -3, 127, -128]
    assert gi.dequantize_array(codes, info).tolist() == [0, 1, 0, 65, -62.5]
    by_row = gi.TensorInfo((2, 1), "uint8", gi.Quantization([1, 2], [0, 10], axis=0))
    assert gi.quantize_array([[4], [4]], by_row).tolist() == [[4], [12]]
    assert gi.quantize_array([1.5], gi.TensorInfo((1,), "float16")).dtype == np.float16
    for call, arguments in [
        (gi.quantize_array, ([1, 2, 3], by_row)),
        (gi.quantize_array, (["a"], info)),
        (gi.quantize_array, ([1.5], info.quantization)),
        (gi.dequantize_array, ([1.5], info)),
    ]:
        with pytest.raises(gi.InputError):
            call(*arguments)


def test_open_sizes_stay_open():
    graph = language_model(length=symbol("length"))
    samples = [sample for length in (3, 9, 20) for sample in texts(4, length=length)]

    for small in gi.quantize(graph, samples, **EVERY_LAYER), gi.quantize(graph, weights="int4"):
        assert gi.compile(small, ["ref"]).inputs["ids"].shape == (1, None)
        assert error(graph, small, texts(2, seed=1, length=13)) < 0.16


def test_a_files_open_batch_stays_open_and_branches_get_narrow_weights():
    rng = np.random.default_rng(0)
    text = """(float[N, 64] x, bool flag) => (y) {
        a = MatMul(x, first)
        y = If(flag) <
            then_branch = yes () => (p) { p = MatMul(a, second) },
            else_branch = no () => (q) { q = Neg(a) }
        >
    }"""
    graph = gi.load(parse(text, first=weights(rng, 64, 64), second=weights(rng, 64, 64)))
    samples = [{"x": rng.standard_normal((n, 64)), "flag": n > 8} for n in (5, 40, 30)]

    report = quantization_report(graph, gi.quantize(graph, samples, **EVERY_LAYER), samples)

    assert 0 < report.errors["y"] < 0.02 and not report.float_layers
    assert report.weight_bytes[1] < 0.3 * report.weight_bytes[0]
    assert len(quantization_report(graph, graph, backends=["ref"]).float_layers) == 2


@pytest.mark.parametrize("weights_only", [None, "int4"])
def test_a_recurrent_layers_weights_shrink(weights_only):
    rng, b = np.random.default_rng(0), gi.GraphBuilder()
    operands = np.zeros((1, 64)), weights(rng, 64, 64), weights(rng, 64, 64), np.zeros(64)
    b.output("y", b.layer(gi.layers.Rnn(), b.input("x", (5, 1, 64)), *operands)[0])
    graph, samples = b.build(), [{"x": x} for x in rng.standard_normal((4, 5, 1, 64))]

    small = gi.quantize(graph, samples, weights=weights_only)

    assert weight_bytes(small) < 0.28 * weight_bytes(graph)
    assert 0 < error(graph, small, samples) < 0.02
