"""Reads Android's conformance cases, and runs one as Android's test harness does."""

import gzip
import json
from collections import defaultdict
from functools import cache

import numpy as np

import graphir as gi
from graphir.frontends.nnapi import Model, OperandCode, OperationCode

FLOAT32_TOLERANCE = {"atol": 1e-5, "rtol": 5 * 2**-23}
FLOAT16_TOLERANCE = {"atol": 5 * 2**-10, "rtol": 5 * 2**-10}

# The first word that a type's name contains decides.
DTYPES = {
    "FLOAT32": np.float32,
    "FLOAT16": np.float16,
    "UINT32": np.uint32,
    "INT32": np.int32,
    "BOOL": np.bool_,
    "QUANT8_ASYMM_SIGNED": np.int8,
    "QUANT8_ASYMM": np.uint8,
    "QUANT8_SYMM": np.int8,
    "QUANT16_ASYMM": np.uint16,
    "QUANT16_SYMM": np.int16,
}


@cache
def _lines_by_operation(shared):
    """Cases stay text until they are run: as objects, they are many times larger."""
    decoder, key = json.JSONDecoder(), '"operations":'
    lines = defaultdict(list)
    for path in sorted((shared / "nnapi/cases").glob("*.jsonl.gz")):
        with gzip.open(path, "rt") as file:
            for line in file:
                operations, _ = decoder.raw_decode(line.rpartition(key)[2].lstrip())
                lines[operations[-1]["type"]].append(line)
    return lines


def cases_of(shared, operation, mentioning=""):
    """The cases that end in that operation."""
    lines = _lines_by_operation(shared)[operation]
    return (json.loads(line) for line in lines if mentioning in line)


def operations_in(case):
    return {operation["type"] for operation in case["operations"]}


def array_of(operand):
    """None for an operand that is omitted."""
    if operand["data"] is None or len(operand["data"]) != np.prod(operand["dims"]):
        return None
    dtype = next(dtype for word, dtype in DTYPES.items() if word in operand["type"])
    return np.array(operand["data"], dtype).reshape(operand["dims"])


def build(case, unknown_sizes=()):
    """The case's model. Operands whose lifetime is in `unknown_sizes` are declared with zeros."""
    model = Model()
    for operand in case["operands"]:
        dims = operand["dims"]
        if operand["lifetime"] in unknown_sizes and not operand["channel_scales"]:
            dims = [0] * len(dims)
        code = OperandCode[operand["type"]]
        index = model.add_operand(code.value, dims, operand["scale"], operand["zero_point"])
        if scales := operand["channel_scales"]:
            model.set_operand_symm_per_channel_quant_params(index, operand["channel_dim"], scales)
        if operand["lifetime"] in ("constant", "no_value"):
            model.set_operand_value(index, array_of(operand))
    for operation in case["operations"]:
        code = OperationCode[operation["type"]]
        model.add_operation(code.value, operation["inputs"], operation["outputs"])
    model.identify_inputs_and_outputs(case["inputs"], case["outputs"])
    model.relax_computation_float32_to_float16(case["relaxed"])
    model.finish()
    return model


def fault_in(case, unknown_sizes=(), **options):
    """None if the case passes with those options of `compile`; else what went wrong."""
    operands = case["operands"]
    try:
        model = gi.compile(build(case, unknown_sizes), **options)
        results = model(*(array_of(operands[index]) for index in case["inputs"]))
    except gi.GraphirError as error:
        return None if case["expect_failure"] else str(error)
    if case["expect_failure"]:
        return "was not refused"
    half = case["relaxed"] or any(operand["type"] == "TENSOR_FLOAT16" for operand in operands)
    results = results if isinstance(results, tuple) else [results]
    for index, actual in zip(case["outputs"], results, strict=True):
        operand = operands[index]
        if not operand["ignored"] and (fault := _difference(actual, array_of(operand), half)):
            return f"operand {index} {fault}"
    return None


def _difference(actual, expected, half):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    if expected.dtype.kind == "f":
        tolerance = FLOAT16_TOLERANCE if half else FLOAT32_TOLERANCE
    else:
        tolerance = {"atol": 0 if expected.dtype == bool else 1, "rtol": 0}
    wrong = ~np.isclose(actual.astype(np.float64), expected.astype(np.float64), **tolerance)
    if wrong.any():
        return f"has {actual[wrong][:4]} for {expected[wrong][:4]}, in {wrong.sum()} places"
    return None
