"""The operators of decoders against ONNX Runtime, over their attributes and optional inputs."""

import numpy as np
import pytest
from onnx import helper

import graphir as gi
from tests.frontends.onnx.files import assert_agree, noise, parse, runtime_session

GQA, MHA = "com.microsoft.GroupQueryAttention", "com.microsoft.MultiHeadAttention"
ANGLES = noise(20, 8) * 3
TABLES = np.cos(ANGLES), np.sin(ANGLES)


def model_of(operator, inputs, outputs=("y",), opset=23, **attributes):
    """A model of one operator whose inputs are all fed, and its feeds."""
    domain, _, name = operator.rpartition(".")
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    model = parse("() => () {}", opset)
    model.graph.node.append(helper.make_node(name, names, outputs, domain=domain, **attributes))
    for name, x in feeds.items():
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, code, x.shape))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, filter(None, outputs)))
    return model.SerializeToString(), feeds


def both(operator, inputs, outputs=("y",), **attributes):
    model, feeds = model_of(operator, inputs, outputs, **attributes)
    return gi.compile(model, ["ref"]).run(feeds), runtime_session(model).run(None, feeds)


def check(operator, inputs, outputs=("y",), **attributes):
    assert_agree(*both(operator, inputs, outputs, **attributes))


def grouped(lengths, new, past, packed=False):
    """The first seven inputs, for 6 heads of queries and 2 of keys."""
    batch = len(lengths)
    qkv = noise(batch, new, 160)
    parts = [qkv, None, None] if packed else np.split(qkv, [96, 128], axis=2)
    caches = [None, None] if past is None else noise(2, batch, 2, past, 16)
    return [*parts, *caches, np.int32(lengths) - 1, np.int32(max(lengths))]


STEPS = {
    "prompt": ([5, 5], 5, 0),
    "no_cache": ([5, 5], 5, None),
    "step": ([8, 8], 1, 7),
    "chunk": ([10], 3, 7),
    "ragged_step": ([8, 4], 1, 7),
    "room_to_spare": ([6, 4], 1, 12),
    "padded_prompt": ([5, 3], 5, 0),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize(
    ("rest", "attributes"),
    [
        ((), {}),
        ((), {"causal": 0}),
        ((), {"local_window_size": 3, "softcap": 2.0, "scale": 0.7}),
        (TABLES, {"do_rotary": 1}),
        (TABLES, {"do_rotary": 1, "rotary_interleaved": 1}),
        ((*TABLES, "positions", "bias"), {"do_rotary": 1}),
    ],
)
def test_group_query_attention(step, rest, attributes):
    lengths, new, _ = step
    made = {
        "positions": np.arange(len(lengths) * new).reshape(-1, new) * 7 % 11 + 2,
        "bias": noise(1, 6, new, max(lengths)),
    }
    rest = [made[x] if isinstance(x, str) else x for x in rest]
    inputs = [*grouped(*step, packed=bool(rest)), *rest]
    ours, theirs = both(GQA, inputs, "ykv", num_heads=6, kv_num_heads=2, **attributes)
    for at, length in enumerate(lengths):
        # What lies beyond a sequence's length is not specified.
        found = {name: y[at, ..., :length, :] for name, y in ours.items()}
        assert_agree(found, [y[at, ..., :length, :] for y in theirs])
    assert [y.shape for y in ours.values()] == [y.shape for y in theirs]


@pytest.mark.parametrize("capacity", [4, 6])
@pytest.mark.parametrize(
    ("lengths", "new"), [([3], 3), ([9], 9), ([7, 5], 1), ([12, 8], 1), ([15], 3)]
)
def test_a_sliding_cache_keeps_the_rows_that_onnx_runtime_keeps(lengths, new, capacity):
    attributes = {"sliding_window_cache": 1, "local_window_size": 4, "do_rotary": 1}
    inputs = [*grouped(lengths, new, capacity), *TABLES]
    ours, theirs = both(GQA, inputs, "ykv", num_heads=6, kv_num_heads=2, **attributes)
    assert_agree({"y": ours.pop("y")}, theirs[:1])
    for at, length in enumerate(lengths):
        while length > capacity:
            length -= capacity - 3
        assert_agree(
            {n: y[at, :, :length] for n, y in ours.items()}, [y[at, :, :length] for y in theirs[1:]]
        )
    assert ours["k"].shape == theirs[1].shape


def test_a_total_length_that_disagrees_with_the_cache_is_an_error():
    model, feeds = model_of(GQA, grouped([9], 1, 7), "ykv", num_heads=6, kv_num_heads=2)
    with pytest.raises(gi.GraphirError, match=r"\b9\b.*\b7\b"):
        gi.compile(model, ["ref"]).run(feeds)


@pytest.mark.parametrize(
    ("name", "rest", "attributes"),
    [
        ("head_sink", [None] * 4 + [noise(6)], {}),
        ("smooth_softmax", [], {"smooth_softmax": 1}),
        ("k_quant_type", [], {"k_quant_type": "PER_TENSOR"}),
    ],
)
def test_what_is_not_handled_is_refused_by_name(name, rest, attributes):
    inputs = [*grouped([8], 1, 7), *rest]
    model, feeds = model_of(GQA, inputs, "ykv", num_heads=6, kv_num_heads=2, **attributes)
    with pytest.raises(gi.UnsupportedError, match=name):
        gi.compile(model, ["ref"]).run(feeds)


QKV = noise(2, 3, 32), noise(2, 5, 32), noise(2, 5, 16)
SELF, PAST = noise(3, 2, 3, 32), noise(2, 2, 4, 6, 8)


@pytest.mark.parametrize("attributes", [{}, {"unidirectional": 1, "scale": 0.6}])
@pytest.mark.parametrize(
    "inputs",
    [
        QKV,
        (noise(2, 1, 32), *QKV[1:]),
        (*QKV, noise(80), np.int32([4, 2])),
        (*QKV, None, np.int32(noise(2, 5) > 0), noise(1, 4, 3, 5)),
        (*QKV, None, np.int32(noise(2, 3, 5) > -1)),
        (QKV[0], *PAST, noise(96)),
        (*SELF, noise(96), np.int32(noise(2, 9) > -1), None, *PAST),
    ],
    ids=["plain", "one_query", "lengths", "padding", "mask", "heads", "past"],
)
def test_multi_head_attention(inputs, attributes):
    outputs = "ykv" if len(inputs) == 8 else "y"
    check(MHA, inputs, outputs, num_heads=4, mask_filter_value=-30.0, **attributes)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.int64([4]), np.int64([[3, 0, 19], [7, 7, 1]])])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 48), {}),
        ((2, 5, 3, 16), {}),
        ((2, 3, 48), {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(shape, attributes, positions, interleaved):
    inputs = noise(*shape), positions, *TABLES
    check("com.microsoft.RotaryEmbedding", inputs, interleaved=interleaved, **attributes)


@pytest.mark.parametrize("bias", [[], [noise(1, 24)[0]]])
def test_skip_and_rms_norm(bias):
    inputs = *noise(2, 2, 3, 24), noise(24), *bias
    check("com.microsoft.SkipSimplifiedLayerNormalization", inputs, ["y", "", "", "z"], epsilon=0.1)
    check("SimplifiedLayerNormalization", inputs[::2][:2], opset=18, epsilon=0.1)


HEADS = noise(2, 6, 3, 8), *noise(2, 2, 2, 3, 8)


@pytest.mark.parametrize("attributes", [{}, {"is_causal": 1}, {"softcap": 1.0, "scale": 0.8}])
@pytest.mark.parametrize(
    "inputs",
    [
        HEADS,
        (HEADS[0], *noise(2, 2, 2, 7, 8), noise(3, 7)),
        (*HEADS, noise(2, 1, 3, 9) > -1, *noise(2, 2, 2, 6, 8)),
        (HEADS[0], *noise(2, 2, 2, 7, 8), None, None, None, np.int64([7, 4])),
    ],
    ids=["plain", "cross", "past", "lengths"],
)
def test_the_standard_attention_is_one_layer(inputs, attributes):
    outputs = "ykv" if len(inputs) == 6 else "y"
    check("Attention", inputs, outputs, opset=24, **attributes)
    model, _ = model_of("Attention", inputs, outputs, opset=24, **attributes)
    kinds = {node.layer.kind for node in gi.load(model)}
    assert "Attention" in kinds
    assert "Softmax" not in kinds


@pytest.mark.parametrize("name", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_the_sum_of_a_skip_may_be_too_large_for_float16(name):
    x = np.float16([[[60_000, -60_000] * 4]])
    model, feeds = model_of(f"com.microsoft.{name}", (x, x, np.ones(8, np.float16)))

    (y,) = gi.compile(model).run(feeds).values()

    np.testing.assert_array_equal(y, np.sign(x))
