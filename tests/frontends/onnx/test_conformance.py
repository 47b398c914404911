"""The standard's own node tests: each one passes or is refused."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import graphir as gi
from tests.frontends.onnx.files import assert_matches_runtime, on_ref, runtime_session, save

# Cases whose stored result cannot be met. The tests below hold them to better answers.
COUNTS_THE_OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
HOLD_ROUNDING_NOISE = ("test_dft_inverse", "test_dft_inverse_opset19")
ROUNDS_EACH_STEP = "test_attention_4d_causal_fp16_expanded"
NEVER_REFUSED = re.compile("test_(loop|scan|sequence|split_to_seq|unique|nonmax|nonzero|compress)")


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def as_array(x):
    if isinstance(x, list):
        return list(map(as_array, x))
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


def feeds(case, data_set=0):
    inputs, _ = case.data_sets[data_set]
    return {x.name: as_array(v) for x, v in zip(case.model.graph.input, inputs, strict=True)}


def is_right(y, expected, case):
    if isinstance(expected, list):
        return len(y) == len(expected) and all(map(is_right, y, expected, [case] * len(y)))
    expected = np.asarray(expected)
    if (y.shape, y.dtype) != (expected.shape, expected.dtype):
        return False
    if not gi.DType.of(y.dtype).is_float:
        return np.array_equal(y, expected)
    # The suite's own runner allows bfloat16 two of its steps.
    rtol = max(case.rtol, 2**-6) if y.dtype.name == "bfloat16" else case.rtol
    return np.allclose(y.astype(float), expected.astype(float), rtol, case.atol, equal_nan=True)


def outcome(case, folder, backends=("ref",), **options):
    try:
        model = gi.compile(save(folder, case.model), backends, **options)
        for at, (_, expected) in enumerate(case.data_sets):
            pairs = zip(model.run(feeds(case, at)).values(), expected, strict=True)
            if not all(is_right(y, as_array(wanted), case) for y, wanted in pairs):
                return "wrong"
    except gi.GraphirError:
        return "refused"
    return "right"


@pytest.mark.parametrize("options", [{}, {"passes": []}], ids=["default passes", "no passes"])
def test_each_node_test_passes_or_is_refused(cases, tmp_path, options):
    outcomes = {name: outcome(case, tmp_path, **options) for name, case in cases.items()}
    # Their stored results are one draw of numpy's generator. test_random.py checks the odds.
    assert "refused" not in [outcomes.pop(name) for name in cases if "bernoulli" in name]
    wrong = {name for name, result in outcomes.items() if result == "wrong"}
    assert wrong <= {COUNTS_THE_OVERHANG, *HOLD_ROUNDING_NOISE, ROUNDS_EACH_STEP}
    refused = {name for name, result in outcomes.items() if result == "refused"}
    assert not set(filter(NEVER_REFUSED.match, refused))
    assert list(outcomes.values()).count("right") >= 1800


def test_the_pool_whose_stored_result_counts_the_overhang_matches_onnx_runtime(cases, tmp_path):
    case = cases[COUNTS_THE_OVERHANG]
    assert_matches_runtime(tmp_path, case.model, feeds(case))


@pytest.mark.parametrize("name", HOLD_ROUNDING_NOISE)
def test_the_transforms_that_store_noise_for_zero_match_the_exact_result(cases, tmp_path, name):
    inputs = feeds(cases[name])
    exact = np.fft.ifft(inputs["x"].astype(float) @ [1, 1j], axis=1)
    (y,) = on_ref(tmp_path, cases[name].model).run(inputs).values()
    np.testing.assert_allclose(y @ [1, 1j], exact, rtol=1e-6)


def test_attention_spelt_out_in_float16_is_within_one_step_of_onnx_runtime(cases, tmp_path):
    case = cases[ROUNDS_EACH_STEP]
    (expected,) = runtime_session(case.model.SerializeToString()).run(None, feeds(case))
    (y,) = on_ref(tmp_path, case.model).run(feeds(case)).values()
    np.testing.assert_allclose(y, expected, rtol=0, atol=np.spacing(expected.max()))
