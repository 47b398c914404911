"""Renders a formula as OpenCL C."""

from collections.abc import Sequence

from graphir.backends.cl.syntax import literal, value_type
from graphir.kernel.formula import HALVES, Formula, Statement
from graphir.kernel.views import View
from graphir.tensor import DType

_TEMPLATES = {
    "select": "{0} ? {1} : {2}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "multiply_add": "fma({0}, {1}, {2})",
    "abs": "fabs({0})",
    "sqrt": "sqrt({0})",
    "copysign": "copysign({0}, {1})",
    "ldexp": "scale_by_power({0}, {1})",
    "exponent": "(as_int({0}) >> 23 & 255) - 127",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "shift_left": "{0} << {1}",
    "shift_right": "{0} >> {1}",
}
# C leaves the overflow of signed integers undefined, so these are done without a sign.
_WRAPPING = ("add", "sub", "mul", "neg", "shift_left")


def render(formula: Formula, operands: Sequence[str], result: str) -> list[str]:
    """Statements that declare the variable `result`, as the formula of these C expressions.

    The kernel must read the formula's `tables`. A float16 result is rounded by its store.
    """
    statements, lines = formula.statements, []
    names: list[str] = []
    for at, statement in enumerate(statements):
        dtype = statement.dtype
        arguments = [names[each] for each in statement.arguments]
        if statement.operation == "operand":
            text = operands[int(statement.number)]
            text = f"{text} != 0" if dtype is DType.BOOL else text
        elif statement.operation == "constant":
            text = literal(statement.value, dtype)
        elif statement.operation == "table":
            text = f"table{at}[{arguments[0]}]"
        elif statement.operation == "cast" and at == len(statements) - 1:
            (text,) = arguments
        else:
            text = _operation(statement, statements[statement.arguments[0]].dtype, *arguments)
        names.append(result if at == len(statements) - 1 else f"{result}_{at}")
        lines.append(f"const {value_type(dtype)} {names[-1]} = {text};")
    return lines


def tables(formula: Formula) -> dict[str, View]:
    """They are arguments: constant memory is small, and slow when neighbours read apart."""
    statements = enumerate(formula.statements)
    return {f"table{at}": View.of(s.table) for at, s in statements if s.operation == "table"}


def quotient(x: str, y: str, dtype: DType) -> str:
    """x / y, correctly rounded on every device. OpenCL promises that only for float64."""
    return f"rounded_quotient({x}, {y})" if value_type(dtype) == "float" else f"{x} / {y}"


def _operation(statement: Statement, source: DType, x: str, *others: str) -> str:
    dtype = statement.dtype
    match statement.operation:
        case "cast":
            return f"float16_value(float16_bits({x}))" if dtype is DType.FLOAT16 else x
        case "bitcast":
            bits = f"{source}_bits({x})" if source in HALVES else x
            if dtype in HALVES:
                return f"{dtype}_value(as_ushort({bits}))"
            return f"as_{value_type(dtype)}({bits})"
        case "not" if dtype is DType.BOOL:
            return f"!{x}"
        case "mul" if dtype.is_float:
            return f"rounded_product{'64' * (dtype is DType.FLOAT64)}({x}, {others[0]})"
        case "div":
            return quotient(x, others[0], dtype)
        case "sqrt" if dtype is not DType.FLOAT64:
            return f"rounded_root({x})"
        case name if name in _WRAPPING and dtype.is_integer:
            unsigned = "(ulong)" if dtype.itemsize == 8 else "(uint)"
            return _TEMPLATES[name].format(*(unsigned + each for each in (x, *others)))
    return _TEMPLATES[statement.operation].format(x, *others)
