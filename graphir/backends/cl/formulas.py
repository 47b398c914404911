"""Renders a formula as OpenCL C."""

from collections.abc import Sequence

from graphir.backends.cl.syntax import literal, value_type
from graphir.kernel.formula import Formula, Statement
from graphir.tensor import DType

_TEMPLATES = {
    "select": "{0} ? {1} : {2}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "multiply_add": "fma({0}, {1}, {2})",
    "neg": "-{0}",
    "abs": "fabs({0})",
    "sqrt": "sqrt({0})",
    "copysign": "copysign({0}, {1})",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "not": "!{0}",
    "ldexp": "ldexp({0}, (int){1})",
    "exponent": "logb({0})",
}


def render(formula: Formula, operands: Sequence[str], result: str) -> list[str]:
    """Statements that declare the variable `result`, as the formula of these C expressions."""
    lines = []

    def step(statement: Statement, arguments: list[str]) -> str:
        if statement.operation == "constant":
            return literal(float(statement.number), statement.dtype)
        name = f"{result}_{len(lines)}"
        if statement.operation == "cast":
            text = arguments[0]
        else:
            text = _TEMPLATES[statement.operation].format(*arguments)
        lines.append(f"const {value_type(statement.dtype)} {name} = {text};")
        return name

    last = formula.evaluate([f"({each})" for each in operands], step)
    return [*lines, f"const {value_type(result_type(formula))} {result} = {last};"]


def result_type(formula: Formula) -> DType:
    return formula.statements[-1].dtype
