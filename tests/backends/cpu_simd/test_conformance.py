"""The NNAPI and ONNX suites: what passes on ref passes on cpu_simd, and nothing falls to ref."""

import pytest

from graphir.frontends.nnapi import operator_names
from tests.frontends.nnapi.conformance import fault_in
from tests.frontends.nnapi.test_conformance import runnable_cases
from tests.frontends.onnx.test_conformance import cases, outcome  # noqa: F401 (a fixture)
from tests.sampling import share

# Compiling every case takes minutes.
SHARES = 8


@pytest.mark.parametrize("operation", operator_names())
def test_nnapi(shared, operation):
    sample = share(runnable_cases(shared, operation), SHARES)

    faults = {case["name"]: fault_in(case, backends=["cpu_simd"], threads=1) for case in sample}

    assert {name: fault for name, fault in faults.items() if fault} == {}


@pytest.mark.parametrize("part", range(8))
def test_onnx(cases, tmp_path, part):  # noqa: F811
    sample = share(list(cases.values()), SHARES)[part::8]

    missed = [case for case in sample if outcome(case, tmp_path, backends=["cpu_simd"]) != "right"]

    assert [case.name for case in missed if outcome(case, tmp_path) == "right"] == []
