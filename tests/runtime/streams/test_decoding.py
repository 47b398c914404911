"""A stream's steps give what ONNX Runtime gives for the whole text at once."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import graphir as gi
from tests.runtime.streams.decoders import CACHES, CONTEXT, at_once, concatenating, grouped, tokens

FILES = {"concatenating": concatenating(), "grouped": grouped()}


@cache
def compiled(style, backend="cpu_simd"):
    return gi.compile(FILES[style], [backend], threads=2)


@pytest.fixture(params=FILES)
def style(request):
    return request.param


def logits(stream, ids, **others):
    (y,) = stream.run({"input_ids": ids, **others}).values()
    return y


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("backend", ["ref", "cpu_simd"])
def test_steps_of_any_length_fill_a_cache_that_grows(style, backend):
    ids, stream = tokens(140), compiled(style, backend).stream()
    found = [logits(stream, part) for part in np.split(ids, [5, 6, 7, 62, 63, 64, 65, 139], 1)]
    assert_close(np.concatenate(found, 1), at_once(FILES[style], ids)[0])
    assert stream.length == 140


def test_a_cache_is_returned_when_asked_for_and_can_be_fed(style):
    ids, model = tokens(9), compiled(style)
    expected, names = at_once(FILES[style], ids), [f"present.{x}" for x in CACHES]
    kept = model.stream().run({"input_ids": ids[:, :8]}, outputs=names)
    assert list(kept) == names
    assert_close(kept[names[3]], expected[4][:, :, :8])
    past = {f"past_key_values.{x}": kept[f"present.{x}"] for x in CACHES}
    stream = model.stream()
    assert_close(logits(stream, ids[:, 8:], **past), expected[0][:, 8:])
    assert stream.length == 9


def test_truncating_copying_and_resetting(style):
    ids, stream = tokens(12), compiled(style).stream()
    expected = at_once(FILES[style], ids)[0]
    logits(stream, np.concatenate([ids[:, :7], tokens(3)], 1))
    stream.truncate(7)
    twin = stream.copy()
    first = logits(stream, ids[:, 7:10])
    logits(twin, tokens(4))
    assert_close(np.concatenate([first, logits(stream, ids[:, 10:])], 1), expected[:, 7:])
    twin.truncate(0)
    assert_close(logits(twin, ids), expected)
    stream.reset()
    assert_close(logits(stream, tokens(4, batch=3)), at_once(FILES[style], tokens(4, batch=3))[0])


@pytest.mark.parametrize("length", [-1, 4, 1.5])
def test_truncating_beyond_the_cache_is_refused(style, length):
    logits(stream := compiled(style).stream(), tokens(3))
    with pytest.raises(gi.InputError, match="length is 3"):
        stream.truncate(length)


def test_padding_is_remembered():
    ids, stream = tokens(6, batch=2), compiled("concatenating").stream()
    mask = np.int64([[1] * 6, [0, 0, 1, 1, 1, 1]])
    logits(stream, ids[:, :4], attention_mask=mask[:, :4])
    fifth = logits(stream, ids[:, 4:5], attention_mask=mask[:, :5], position_ids=[[4], [2]])
    found = np.concatenate([fifth, logits(stream, ids[:, 5:])], 1)
    assert_close(found, at_once(FILES["concatenating"], ids, mask)[0][:, 4:])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"attention_mask": [[1]]}, r"holds 5 tokens and 1 are new, so it must be \(1, 6\)"),
        ({"attention_mask": [[1] * 7]}, "holds 5 tokens"),
        ({"attention_mask": [[3] * 6], "position_ids": [[0]]}, "position_ids"),
        ({"input_ids": [[999]]}, "out of range"),
        ({"input_ids": tokens(CONTEXT)}, "after 5 in the stream.*out of range"),
        ({"input_ids": [[1], [2]]}, "after 5 in the stream"),
        ({"input_ids": None}, "missing input 'input_ids'"),
    ],
)
def test_a_failed_step_changes_nothing(style, feeds, message):
    ids, stream = tokens(6), compiled(style).stream()
    logits(stream, ids[:, :5])
    expected = logits(stream.copy(), ids[:, 5:])
    with pytest.raises(gi.GraphirError, match=message):
        stream.run({"input_ids": [[1]], **feeds})
    np.testing.assert_array_equal(logits(stream, ids[:, 5:]), expected)


def test_a_mask_that_points_beyond_the_cache_writes_over_no_row():
    ids, stream = tokens(6), compiled("grouped").stream()
    logits(stream, ids[:, :5])
    with pytest.raises(gi.InputError, match="out of range"):
        logits(stream, [[1]], attention_mask=[[3] * 6])
    assert_close(logits(stream, ids[:, 5:]), at_once(FILES["grouped"], ids)[0][:, 5:])


def test_an_interrupted_step_changes_nothing(style, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    ids, stream = tokens(6), compiled(style).stream()
    logits(stream, ids[:, :5])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("graphir.runtime.streams.stream._Moment", interrupt)
        logits(stream, tokens(3))
    assert_close(logits(stream, ids[:, 5:]), at_once(FILES[style], ids)[0][:, 5:])


def test_streams_on_threads_give_the_bits_that_they_give_alone(style):
    def decode(count):
        stream = compiled(style).stream()
        return np.concatenate([logits(stream, x) for x in np.split(tokens(count), count, 1)], 1)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(decode, range(67, 71)))
    for count, found in enumerate(together, 67):
        np.testing.assert_array_equal(found, decode(count))


def test_a_step_allocates_no_cache(style):
    ids, stream = tokens(1, batch=16), compiled(style).stream()
    logits(stream, tokens(130, batch=16))
    logits(stream, ids)
    tracemalloc.start()
    try:
        logits(stream, ids)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    one_cache = 16 * 2 * 130 * 16 * 4
    assert peak < one_cache / 2


def test_a_sliding_cache_starts_empty_and_cannot_go_back():
    ids, stream = tokens(14), gi.compile(grouped(sliding="cache"), ["cpu_simd"]).stream()
    found = [logits(stream, part) for part in np.split(ids, [2, 3, 10, 11], 1)]
    assert_close(np.concatenate(found, 1), at_once(grouped(sliding="mask"), ids)[0])
    with pytest.raises(gi.InputError, match=r"'past_key_values\.0\.key' keeps no row"):
        stream.truncate(3)


def test_a_closed_model_has_no_streams():
    stream = (model := gi.compile(FILES["grouped"], ["ref"])).stream()
    model.close()
    with pytest.raises(gi.InputError, match="closed"):
        logits(stream, tokens(2))
