import onnx
import pytest

from benchmarks.sweep.__main__ import Result, sweep
from benchmarks.sweep.cases import CASES


def test_every_case_is_a_model_that_the_standard_allows():
    for case in CASES:
        content, feeds = case.model(case.types[0], {})
        onnx.shape_inference.infer_shapes(content, check_type=True, strict_mode=True)
        assert feeds


def test_a_case_is_raced_in_each_type_and_with_each_dimension_grown(tmp_path):
    case = next(case for case in CASES if case.name == "BitwiseAnd")

    results = list(sweep(case, tmp_path, all_types=False))

    runs = ["int32", "int32 size=500000", "int64", "uint8"]
    assert [each.title for each in results] == [f"BitwiseAnd {run}" for run in runs]
    assert all(each.is_right for each in results)


@pytest.mark.parametrize(
    ("figures", "faults"),
    [((3, 1, 0.1, True), []), ((3.1, 1, 2, False), ["differs", "slow", "slow to compile"])],
)
def test_faults_are_named(figures, faults):
    assert Result("case", *figures).faults == faults
