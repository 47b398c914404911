"""The NNAPI and ONNX suites: what passes on ref passes on cpu_simd, and nothing falls to ref."""

import os

import pytest

from graphir.frontends.nnapi import operator_names
from tests.frontends.nnapi.conformance import fault_in
from tests.frontends.nnapi.test_conformance import runnable_cases
from tests.frontends.onnx.test_conformance import cases, outcome  # noqa: F401 (a fixture)

# Compiling every case takes minutes. GRAPHIR_WHOLE_SUITES=1 does it.
STEP = 1 if os.environ.get("GRAPHIR_WHOLE_SUITES") else 8


@pytest.mark.parametrize("operation", operator_names())
def test_nnapi(shared, operation):
    sample = runnable_cases(shared, operation)[::STEP]

    faults = {case["name"]: fault_in(case, backends=["cpu_simd"], threads=1) for case in sample}

    assert {name: fault for name, fault in faults.items() if fault} == {}


@pytest.mark.parametrize("part", range(8))
def test_onnx(cases, tmp_path, part):  # noqa: F811
    sample = list(cases.values())[part * STEP :: 8 * STEP]

    missed = [case for case in sample if outcome(case, tmp_path, backends=["cpu_simd"]) != "right"]

    assert [case.name for case in missed if outcome(case, tmp_path) == "right"] == []
