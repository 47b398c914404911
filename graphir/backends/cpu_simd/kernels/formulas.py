"""Renders a formula of the kernel language on vector registers."""

from collections.abc import Sequence

from graphir.backends.cpu_simd.native.emitter import Emitter, Reg, vector_type
from graphir.backends.cpu_simd.native.tables import look_up, look_up_together
from graphir.kernel import casts
from graphir.kernel.formula import Formula, Statement, operand
from graphir.kernel.functions import ROUNDER, ROUNDER_BITS
from graphir.kernel.integers import is_signed
from graphir.tensor import DType

_FEWEST_STEPS_TO_INTERLEAVE = 14
_FLOATS = {DType.FLOAT32: "float", DType.FLOAT64: "double"}
_FROM_FLOAT16 = Formula.of(casts.float16_to_float32(operand(0, DType.FLOAT16)))
_TO_FLOAT16 = Formula.of(casts.float32_to_float16(operand(0)))
# The instruction for floats, for signed integers and for unsigned ones.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
}
_COMPARISONS = {
    "less": ("olt", "slt", "ult"),
    "less_equal": ("ole", "sle", "ule"),
    "equal": ("oeq", "eq", "eq"),
}


def element_type(dtype: DType) -> str:
    """A type that is not computed with is an integer of its size."""
    return _FLOATS.get(dtype) or f"i{8 * dtype.itemsize}"


def render(code: Emitter, formula: Formula, operands: Sequence[Reg]) -> Reg:
    """The formula's value. A bool is a byte in the operands and the result, as in memory."""
    return render_together(code, formula, [operands])[0]


def vectors_together(formula: Formula) -> int:
    """How many are worth rendering together. A core overlaps short formulas by itself."""
    is_long = formula.cost >= _FEWEST_STEPS_TO_INTERLEAVE
    return 4 if is_long or any(map(_looks_up_bytes, formula.statements)) else 1


def render_together(code: Emitter, formula: Formula, sets: Sequence[Sequence[Reg]]) -> list[Reg]:
    """Its value for each set of operands. They take turns, so no step waits for the one before."""
    lanes = sets[0][0].lanes if sets[0] else code.target.lanes
    if any(map(_can_trap, formula.statements)):
        # A lane that is not used must be one number throughout, or a guard would not cover it.
        sets = [[code.emit(x.type, f"freeze {x}") for x in operands] for operands in sets]

    def step(statement: Statement, arguments: list[Reg]) -> Reg:
        if statement.operation == "constant":
            return code.constant(vector_type(lanes, element_type(statement.dtype)), statement.value)
        types = [formula.statements[at].dtype for at in statement.arguments]
        pairs = zip(arguments, types, strict=True)
        arguments = [~x.equals(0) if dtype is DType.BOOL else x for x, dtype in pairs]
        result = _operation(code, statement, types[0], *arguments)
        return result.convert("zext", "i8") if statement.dtype is DType.BOOL else result

    def steps(statement: Statement, arguments: list[list[Reg]]) -> list[Reg]:
        if _looks_up_bytes(statement):
            return look_up_together(statement.table, arguments[0])
        return [step(statement, [each[at] for each in arguments]) for at in range(len(sets))]

    return formula.evaluate([list(each) for each in zip(*sets, strict=True)], steps)


def _operation(code: Emitter, statement: Statement, source: DType, x: Reg, *others: Reg) -> Reg:
    column = 0 if source.is_float else 1 if is_signed(source) else 2
    match statement.operation:
        case name if name in _INSTRUCTIONS:
            return x.binary(_INSTRUCTIONS[name][column], *others)
        case name if name in _COMPARISONS:
            return x.compare(_COMPARISONS[name][0], _COMPARISONS[name][column], *others)
        case "sqrt" | "copysign" as name:
            return code.intrinsic(name, x, *others)
        case "abs":
            return code.intrinsic("fabs", x)
        case "neg":
            return code.emit(x.type, f"fneg {x}") if x.is_float else 0 - x
        case "not":
            return ~x
        case "multiply_add":
            return code.multiply_add(x, *others)
        case "select":
            return code.select(x, *others)
        case "cast":
            return _cast(x, source, statement.dtype)
        case "bitcast":
            return x.convert("bitcast", element_type(statement.dtype))
        case "table":
            return look_up(statement.table, x)
        case "ldexp":
            return _ldexp(code, x, *others)
        case "exponent":
            return (((x.convert("bitcast", "i32") >> 23) & 255) - 127).convert("sitofp", "float")
    raise AssertionError(f"{statement} is not an operation")


def _looks_up_bytes(statement: Statement) -> bool:
    return statement.operation == "table" and statement.dtype in (DType.INT8, DType.UINT8)


def _can_trap(statement: Statement) -> bool:
    operation, dtype = statement.operation, statement.dtype
    return operation == "table" or (operation == "div" and dtype.is_integer)


def _cast(x: Reg, source: DType, to: DType) -> Reg:
    element = element_type(to)
    if DType.FLOAT16 in (source, to):
        return _cast_float16(x, to)
    if source.is_float and to.is_float:
        return x.convert("fpext" if to is DType.FLOAT64 else "fptrunc", element)
    if source.is_float:
        # Processors convert to int32; what is narrower is cut from that.
        if to.itemsize < 4:
            return x.convert("fptosi", "i32").convert("trunc", element)
        return x.convert("fptosi" if is_signed(to) else "fptoui", element)
    if to.is_float:
        return x.convert("sitofp" if is_signed(source) else "uitofp", element)
    if to.itemsize < source.itemsize:
        return x.convert("trunc", element)
    return x.convert("sext" if is_signed(source) else "zext", element)


def _cast_float16(x: Reg, to: DType) -> Reg:
    # Without the instructions, LLVM would call a library that is not there.
    if not x.code.target.has("avx2") and x.code.target.architecture != "aarch64":
        return render(x.code, _TO_FLOAT16 if to is DType.FLOAT16 else _FROM_FLOAT16, [x])
    if to is DType.FLOAT16:
        return x.convert("fptrunc", "half").convert("bitcast", "i16")
    return x.convert("bitcast", "half").convert("fpext", "float")


def _ldexp(code: Emitter, x: Reg, n: Reg) -> Reg:
    if code.target.has("avx512f") and x.lanes == 16:
        everywhere, usual_rounding = code.constant("i16", -1), code.constant("i32", 4)
        name = "llvm.x86.avx512.mask.scalef.ps.512"
        return code.call(x.type, name, x, n, x, everywhere, usual_rounding)
    # Adding this puts the integer in the low bits, and unlike fptosi is defined for NaN.
    whole = (n + ROUNDER).convert("bitcast", "i32") - ROUNDER_BITS
    # In two halves, since 2**n itself may be beyond float32 when the result is not.
    half = whole >> 1
    for exponent in (half, whole - half):
        x = x * (((exponent + 127) & 255) << 23).convert("bitcast", "float")
    return x
