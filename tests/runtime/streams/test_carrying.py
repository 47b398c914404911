"""Streams of models that are no language models."""

import numpy as np
import pytest

import graphir as gi
from tests.frontends.onnx.files import noise, parse


def compiled(text, opset=18, **weights):
    return gi.compile(parse(text, opset, **weights).SerializeToString(), ["cpu_simd"])


def test_each_stream_has_a_state_of_its_own():
    b = gi.GraphBuilder()
    total = b.state("total", np.float32([10]))
    b.update_state(total, later := total + b.input("x", (1,)))
    b.output("y", later)
    model = gi.compile(b.build())
    first, second = model.stream(), model.stream()
    assert [stream.run({"x": [1]})["y"][0] for stream in (first, first, second)] == [11, 12, 11]
    twin = first.copy()
    first.reset()
    assert [stream.run({"x": [1]})["y"][0] for stream in (twin, first)] == [13, 11]
    assert model.state["total"] == 10
    with pytest.raises(gi.InputError, match="'total' keeps no row"):
        first.truncate(0)


@pytest.mark.parametrize("rows", ["3", "n", "unnamed"])
def test_a_carried_state_starts_as_zeros(rows):
    model = compiled(
        f"(float[{'3' if rows == '3' else 'n'}, 2] x, float[{rows}, 2] h)"
        "=> (float[?, 2] y, float[?, 2] g) { g = Add(x, h)  y = Neg(g) }"
    )
    stream, x = model.stream({"h": "g"}), noise(3, 2)
    np.testing.assert_equal([stream.run({"x": x}) for _ in range(2)], [{"y": -x}, {"y": -2 * x}])
    np.testing.assert_equal(stream.run({"x": x, "h": -x}, outputs=["g"]), {"g": 0 * x})


def test_any_input_that_is_appended_to_is_a_cache():
    model = compiled(
        """(float[new, 3] x, float[old, 3] seen, float[3] gain)
        => (float[3] y, float[all, 3] more) {
        more = Concat<axis = 0>(seen, x)  top = ReduceMax<keepdims = 0>(more, first)
        y = Mul(top, gain) }""",
        first=np.int64([0]),
    )
    stream, x = model.stream({"seen": "more", "gain": None}), noise(9, 3)
    with pytest.raises(gi.InputError, match=r"missing input 'gain'.*first step"):
        stream.run({"x": x})
    stream.run({"x": x[:4], "gain": [1, 2, 3]})
    stream.truncate(3)
    np.testing.assert_equal(
        stream.run({"x": x[4:]})["y"], np.delete(x, 3, 0).max(0) * np.float32([1, 2, 3])
    )
    assert stream.length == 8


def test_a_cache_of_a_fixed_size_is_written_in_place():
    model = compiled(
        """(float[1, 2, 64] x, int64[1] at, float[1, 2048, 64] cache)
        => (float[1, 64] y, float[1, 2048, 64] later) {
        later = TensorScatter<axis = 1>(cache, x, at)
        y = ReduceMax<keepdims = 0>(later, rows) }""",
        opset=24,
        rows=np.int64([1]),
    )
    stream, x = model.stream({"cache": "later"}), np.abs(noise(3, 1, 2, 64))
    stream.run({"x": x[0], "at": [0]})
    with pytest.raises(gi.InputError, match="out of range"):
        stream.run({"x": x[1], "at": [2048]})
    found = stream.run({"x": x[2], "at": [2046]}, outputs=["y", "later"])
    np.testing.assert_equal(found["y"], x[::2].max((0, 2)))
    np.testing.assert_equal(found["later"][0, [0, 1, 2046, 2047]], x[::2].reshape(4, 64))


def test_a_merged_decoder_keeps_the_cache_that_its_first_step_made():
    """As optimum writes it: later steps give an empty batch for what they leave alone."""
    own, cross = '"past_key_values.0.decoder.key"', '"past_key_values.0.encoder.key"'
    model = compiled(
        f"""(int64[b, new] input_ids, float[b, 1, heard, 1] states, bool[1] use_cache_branch,
            float[b, 1, past, 1] {own}, float[b, 1, heard, 1] {cross})
        => (float y, float[b, 1, all, 1] "present.0.decoder.key",
            float[b, 1, heard, 1] "present.0.encoder.key") {{
        numbers = Cast<to = 1>(input_ids)  rows = Unsqueeze(numbers, odd)
        y, "present.0.decoder.key", "present.0.encoder.key" = If(use_cache_branch) <
            then_branch = later () => (total, joined, nothing) {{
                joined = Concat<axis = 2>({own}, rows)  both = Concat<axis = 2>(joined, {cross})
                total = ReduceSum<keepdims = 0>(both)  nothing = Identity(empty) }},
            else_branch = first () => (sum, kept, made) {{
                kept = Identity(rows)  made = Neg(states)  sum = ReduceSum<keepdims = 0>(rows) }}>
        }}""",
        odd=np.int64([1, 3]),
        empty=np.zeros((0, 1, 1, 1), np.float32),
    )
    stream = model.stream()

    def step(ids, state):
        return stream.run({"input_ids": [ids], "states": np.full((1, 1, 2, 1), state)})["y"]

    assert [step([1, 2], 50.0), step([4], 0.0), step([8], 0.0)] == [3, 7 - 100, 15 - 100]
    stream.truncate(1)
    assert step([16], 0.0) == 17 - 100
    assert set(model.placement.values()) == {"cpu_simd"}


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        ({"z": "y"}, "no input 'z'"),
        ({"x": "z"}, "no output 'z'"),
        (["x"], "is a dict"),
        ({"x": "y"}, "cannot carry"),
    ],
)
def test_wrong_pairs_are_refused(carry, message):
    model = compiled("(float[2] x) => (int32[2] y) { y = Cast<to = 6>(x) }")
    with pytest.raises(gi.InputError, match=message):
        model.stream(carry)
