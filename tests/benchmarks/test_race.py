import numpy as np
import onnx
import pytest

import graphir as gi
from benchmarks.architectures import mobilenet_v2, odd_sizes, resnet18
from benchmarks.cases import Case, cases_in, group_of
from benchmarks.files import build
from benchmarks.race import Result, error, operations, race
from graphir.tools.subject import graph_and_inputs


def saved(architecture, folder):
    onnx.save(build(architecture), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize(("network", "products"), [(resnet18, 1.81e9), (mobilenet_v2, 0.3e9)])
def test_operations_are_the_published_counts(tmp_path, network, products):
    assert operations(gi.load(saved(network, tmp_path))) == pytest.approx(2 * products, rel=0.01)


@pytest.mark.parametrize(
    ("found", "share"), [([5, 15], 0), ([5, 16], 0.1), ([5, np.nan], np.inf), ([[5, 15]], np.inf)]
)
def test_an_error_is_a_share_of_the_range(found, share):
    assert error([np.array(found)], [np.array([5.0, 15.0])], coarse=False) == share


def test_scores_near_zero_may_differ_by_the_steps_of_a_coarse_sigmoid():
    assert error([np.array([0, 1.1e-6])], [np.array([6e-8, 1e-6])], coarse=False) == 0


@pytest.mark.parametrize(
    ("name", "group"),
    [
        ("onnx/silero_vad_opset18.onnx", "recurrent"),
        ("tflite/dtln_lstm_int8.tflite", "recurrent"),
        ("tflite/dtln_stage2_dynamic_range.tflite", "recurrent"),
        ("tflite/mlperf_kws_dynamic_range.tflite", "quantized"),
        ("onnx/yunet_s_dynamic_opset11.onnx", "float32 convolutional"),
    ],
)
def test_a_model_is_grouped_by_its_structure(shared, name, group):
    (case,) = cases_in(shared / "models" / name)
    inputs = case.inputs(gi.compile(case.path, backends=["ref"]).inputs)

    assert group_of(graph_and_inputs(case.path, inputs)[0]) == group


def test_the_ratio_is_the_median_over_rounds_against_the_fastest_peer():
    rounds = {"graphir": [1, 2, 4], "slow": [1, 9, 9], "fast": [3, 4, 4]}

    assert Result("model", "group", 1, 0, rounds, needs_ref=False, faults={}).ratio == 2


def test_every_engine_that_reads_a_file_races(tmp_path):
    result = race(Case(saved(odd_sizes, tmp_path)), threads=1, seconds=0)

    assert (list(result.rounds), result.faults) == (["graphir", "ONNX Runtime", "OpenVINO"], {})
