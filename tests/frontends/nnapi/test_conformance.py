"""Android's conformance cases, on `ref`, at Android's tolerances."""

import json

import numpy as np
import pytest

from graphir.frontends.nnapi import OperandCode, OperationCode, operator_names
from tests.frontends.nnapi.conformance import build, cases_of, fault_in, operations_in

SUPPORTED = set(operator_names())
BOX_MAKERS = {"BOX_WITH_NMS_LIMIT", "ROI_ALIGN"}


def runnable_cases(shared, operation):
    cases = [case for case in cases_of(shared, operation) if operations_in(case) <= SUPPORTED]
    assert cases
    return cases


def faults_in(cases, **options):
    faults = {
        case["name"]: fault_in(case, backends=["ref"], threads=1, **options) for case in cases
    }
    return {name: fault for name, fault in faults.items() if fault}


@pytest.mark.parametrize("operation", operator_names())
def test_every_case_passes(shared, operation):
    cases = runnable_cases(shared, operation)

    assert faults_in(cases) == {}

    # Android runs them again with sizes left unknown. A sample does for that, and for the query.
    sample = [case for case in cases if not case["expect_failure"]][::40]
    assert faults_in(sample, unknown_sizes=("input", "temporary", "output")) == {}
    assert all(all(build(case).supported_operations(["ref"])) for case in sample)


def test_empty_tensors_pass_through(shared):
    """Android makes empty tensors by finding no boxes. Here they are fed instead."""
    cases = [
        with_boxes_fed(case)
        for operation in SUPPORTED
        for case in cases_of(shared, operation, mentioning="zero_sized")
        if operations_in(case) - SUPPORTED == BOX_MAKERS
    ]

    assert len(cases) > 200
    assert faults_in(cases) == {}


def with_boxes_fed(case):
    operations = case["operations"]
    (empty,) = next(op["outputs"] for op in operations if op["type"] == "ROI_ALIGN")
    case["operands"][empty].update(lifetime="input", data=[])
    kept = [op for op in operations if op["type"] not in BOX_MAKERS]
    outputs = operations[-1]["outputs"]
    return case | {"operations": kept, "inputs": [empty, *case["inputs"]], "outputs": outputs}


def test_every_operation_of_arm_nns_driver_is_supported(shared):
    assert set((shared / "nnapi/in_scope.txt").read_text().split()) <= SUPPORTED


def test_codes_are_those_of_the_header(shared):
    codes = json.loads((shared / "nnapi/codes.json").read_text())

    assert {code.name: code.value for code in OperationCode} == codes["operations"]
    assert {code.name: code.value for code in OperandCode} == codes["operand_types"]


def test_the_harness_notices_a_wrong_answer(shared):
    case = next(cases_of(shared, "FLOOR"))
    expected = case["operands"][case["outputs"][0]]
    expected["data"] = list(np.add(expected["data"], 0.01))

    assert " for " in fault_in(case, backends=["ref"])
    assert fault_in(case | {"expect_failure": True}, backends=["ref"]) == "was not refused"
