"""Renders a formula of the kernel language on vector registers."""

from collections.abc import Sequence

from graphir.backends.cpu_simd.native.emitter import Emitter, Reg
from graphir.kernel.formula import Formula, Statement
from graphir.tensor import DType


def element_type(dtype: DType) -> str:
    """Only float32 is computed with; any other type is moved as an integer of its size."""
    return "float" if dtype is DType.FLOAT32 else f"i{8 * dtype.itemsize}"


def render(code: Emitter, formula: Formula, operands: Sequence[Reg]) -> Reg:
    """The formula's value. A bool is a byte in the operands and the result, as in memory."""

    def step(statement: Statement, arguments: list[Reg]) -> Reg:
        if statement.operation == "cast":
            source = formula.statements[statement.arguments[0]].dtype
            return _cast(arguments[0], source, statement.dtype)
        if statement.dtype is DType.BOOL:
            return _predicate(code, statement, arguments).convert("zext", "i8")
        return _number(code, statement, arguments)

    return formula.evaluate(operands, step)


def _predicate(code: Emitter, statement: Statement, arguments: list[Reg]) -> Reg:
    match statement.operation, *arguments:
        case "less", Reg() as x, Reg() as y:
            return x < y
        case "less_equal", Reg() as x, Reg() as y:
            return x <= y
        case "equal", Reg() as x, Reg() as y:
            return x.equals(y)
    x, *others = map(_truth, arguments)
    if statement.operation == "select":
        return code.select(x, *others)
    return ~x if statement.operation == "not" else x.binary(statement.operation, *others)


def _number(code: Emitter, statement: Statement, arguments: list[Reg]) -> Reg:
    if statement.operation == "constant":
        return code.vector(float(statement.number))
    x, *others = arguments
    match statement.operation:
        case "add" | "sub" | "mul" | "div" as name:
            return x.binary(f"f{name}", *others)
        case "sqrt" | "copysign" as name:
            return code.intrinsic(name, x, *others)
        case "abs":
            return code.intrinsic("fabs", x)
        case "neg":
            return code.emit(x.type, f"fneg {x}")
        case "multiply_add":
            return code.multiply_add(x, *others)
        case "select":
            return code.select(_truth(x), *others)
        case "ldexp":
            return _ldexp(code, x, *others)
        case "exponent":
            return (((x.convert("bitcast", "i32") >> 23) & 255) - 127).convert("sitofp", "float")
    raise AssertionError(f"{statement} is not an operation on numbers")


def _truth(byte: Reg) -> Reg:
    return ~byte.equals(0)


def _cast(x: Reg, source: DType, to: DType) -> Reg:
    if to is not DType.FLOAT32:
        return x.convert("fptosi", element_type(to))
    return x.convert("sitofp" if source.startswith("int") else "uitofp", "float")


def _ldexp(code: Emitter, x: Reg, n: Reg) -> Reg:
    if code.target.name == "avx512":
        everywhere, usual_rounding = code.constant("i16", -1), code.constant("i32", 4)
        name = "llvm.x86.avx512.mask.scalef.ps.512"
        return code.call(x.type, name, x, n, x, everywhere, usual_rounding)
    # Adding this puts the integer in the low bits, and unlike fptosi is defined for NaN.
    whole = (n + 1.5 * 2**23).convert("bitcast", "i32") - 0x4B400000
    # In two halves, since 2**n itself may be beyond float32 when the result is not.
    half = whole >> 1
    for exponent in (half, whole - half):
        x = x * (((exponent + 127) & 255) << 23).convert("bitcast", "float")
    return x
