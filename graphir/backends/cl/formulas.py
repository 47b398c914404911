"""Renders a formula as a function in OpenCL C."""

import hashlib
from functools import lru_cache

from graphir.backends.cl.emitter import Code, Pointer, Term
from graphir.backends.cl.syntax import literal, value_type
from graphir.kernel import functions
from graphir.kernel.formula import HALVES, Expr, Formula, Statement, operand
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
# The hardware has these in a few instructions, and a float16 result cannot tell.
_QUICK = {
    "quick_sigmoid": Formula.of(functions.sigmoid(operand(0))),
    "quick_normal_cdf": Formula.of(functions.normal_cdf(operand(0))),
}


def compute(code: Code, formula: Formula | Expr, *operands: Term) -> Term:
    """The formula of these operands. A float16 result is left for its store to round."""
    formula = formula if isinstance(formula, Formula) else Formula.of(formula)
    name, definition = _function(formula, code.has_ptx and formula.dtype is DType.FLOAT16)
    code.uses(definition)
    arguments: list[Term | Pointer] = []
    for each in formula.statements:
        code.needs_float64 |= each.dtype is DType.FLOAT64
        if each.operation == "operand":
            arguments.append(operands[int(each.number)].cast(value_type(each.dtype)))
        elif each.operation == "table":
            # Constant memory is small, and slow when neighbours read apart.
            arguments.append(code.table(each.table).start)
    return code.let(code.call(value_type(formula.dtype), name, *arguments), "y")


def quotient(x: Term, y: float) -> Term:
    """x / y, correctly rounded on every device."""
    dtype = DType.FLOAT64 if x.kind == "double" else DType.FLOAT32
    return compute(x.code, operand(0, dtype) / operand(1, dtype), x, x.code.term(y, x.kind))


@lru_cache(maxsize=1024)
def _function(formula: Formula, is_quick: bool) -> tuple[str, str]:
    """The name and the definition of a function of the formula's operands and tables."""
    statements, parameters, lines = formula.statements, [], []
    for at, statement in enumerate(statements):
        dtype, kind = statement.dtype, value_type(statement.dtype)
        arguments = [f"v{each}" for each in statement.arguments]
        if statement.operation == "operand":
            parameters.append(f"{kind} x{at}")
            text = f"x{at} != 0" if dtype is DType.BOOL else f"x{at}"
        elif statement.operation == "constant":
            text = literal(statement.value, dtype)
        elif statement.operation == "table":
            parameters.append(f"global const {kind}* table{at}")
            text = f"table{at}[{arguments[0]}]"
        elif statement.operation == "cast" and at == len(statements) - 1:
            (text,) = arguments
        else:
            text = _operation(statement, statements[statement.arguments[0]].dtype, *arguments)
        for name, pattern in _QUICK.items() if is_quick else ():
            if (argument := _argument_of(pattern, formula, at)) is not None:
                text = f"{name}(v{argument})"
        lines.append(f"const {kind} v{at} = {text};")
    body = "\n".join([*lines, f"return v{len(statements) - 1};"])
    rest = f"({', '.join(parameters) or 'void'}) {{\n{body}\n}}"
    name = f"formula_{hashlib.sha256(rest.encode()).hexdigest()[:16]}"
    return name, f"static inline {value_type(formula.dtype)} {name}{rest}"


def _argument_of(pattern: Formula, formula: Formula, result: int) -> int | None:
    """If statement `result` is `pattern` of one earlier statement: the position of that."""
    places, argument = {len(pattern.statements) - 1: result}, None
    for at, wanted in reversed([*enumerate(pattern.statements)]):
        found = formula.statements[places[at]]
        if wanted.operation == "operand":
            argument = places[at]
        elif wanted._replace(arguments=found.arguments) != found or any(
            places.setdefault(ours, theirs) != theirs
            for ours, theirs in zip(wanted.arguments, found.arguments, strict=True)
        ):
            return None
    return argument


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
            # OpenCL promises a correctly rounded quotient only for float64.
            is_single = value_type(dtype) == "float"
            return f"rounded_quotient({x}, {others[0]})" if is_single else f"{x} / {others[0]}"
        case "sqrt" if dtype is not DType.FLOAT64:
            return f"rounded_root({x})"
        case name if name in _WRAPPING and dtype.is_integer:
            unsigned = "(ulong)" if dtype.itemsize == 8 else "(uint)"
            return _TEMPLATES[name].format(*(unsigned + each for each in (x, *others)))
    return _TEMPLATES[statement.operation].format(x, *others)
