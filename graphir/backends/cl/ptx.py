"""NVIDIA's own instructions, as inline PTX. They need compute capability 8.0, and `wgmma` 9.0.

Tiles in local memory are arrays of 16-byte chunks, and a fragment is four words of each lane.
"""

from collections.abc import Sequence

from graphir.backends.cl.emitter import Code, Pointer, Term, Test, Variable
from graphir.backends.cl.program import HOPPER_ONLY
from graphir.tensor import DType

WARP = 32
_CONSTRAINTS = {"float": "f", "int": "r", "uint": "r", "ulong": "l"}
# A product's depth, and the types of its sums and factors, by the type of its left factor.
_PRODUCTS = {
    DType.FLOAT16: (16, "f32.f16.f16"),
    DType.INT8: (32, "s32.s8.s8"),
    DType.UINT8: (32, "s32.u8.s8"),
}


def shuffled(x: Term, flipped: int) -> Term:
    """The float of the lane whose number differs in these bits."""
    other = x.code.variable("float", x, "other")
    _emit(x.code, f"shfl.sync.bfly.b32 %0, %0, {flipped}, 31, -1;", [other], touches_memory=False)
    return other


def start_copy(
    to: Pointer, source: Pointer, size: int, is_there: Test, is_due: Test, is_cached: bool
) -> None:
    """Of 4, 8 or 16 bytes. If they are not there, it reads nothing and writes zeros."""
    code, level = to.code, "ca" if is_cached or size < 16 else "cg"
    read, due = (code.select(test, code.term(size), 0) for test in (is_there, is_due))
    # A branch would keep the assembler from mixing copies with products.
    copy = f"@due cp.async.{level}.shared.global [%0], [%1], {size}, %2;"
    text = f"{{ .reg .pred due; setp.ne.s32 due, %3, 0; {copy} }}"
    _emit(code, text, [], [_address(to), _address(source), read, due])


def end_copy_group(code: Code) -> None:
    _emit(code, "cp.async.commit_group;")


def await_copy_groups(code: Code, but: int) -> None:
    _emit(code, f"cp.async.wait_group {but};")


def load_fragment(chunk: Pointer, transposed: bool = False) -> list[Term]:
    """Four matrices of 8 x 8 halves, whose rows the warp's lanes point at, one after another."""
    words = [chunk.code.variable("uint", 0, "word") for _ in range(4)]
    text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16 {_list(0, 4)}, [%4];"
    _emit(chunk.code, text, words, [_address(chunk)], access="=")
    return [*words]


def multiply_fragments(
    sums: Sequence[Variable], left: Sequence[Term], right: Sequence[Term], dtype: DType
) -> None:
    """Adds to 16 x 8 sums. Lane i has columns i % 4 * 2 and the next, of rows i / 4 and 8 more."""
    depth, types = _PRODUCTS[dtype]
    name = f"mma.sync.aligned.m16n8k{depth}.row.col.{types}.{types[:3]}"
    text = f"{name} {_list(0, 4)}, {_list(4, 4)}, {_list(8, 2)}, {_list(0, 4)};"
    _emit(sums[0].code, text, sums, [*left, *right], touches_memory=False)


def allow_registers(code: Code, groups: int) -> None:
    """As many as leave room for so many groups on a compute unit.

    Unasked, the assembler keeps to very few, and so waits for one load before it starts the next.
    """
    _emit(code, f"{HOPPER_ONLY}.minnctapersm {groups}")


def publish_to_warpgroups(code: Code) -> None:
    """Goes between a write to local memory and the barrier after which `wgmma` reads it."""
    _emit(code, f"{HOPPER_ONLY}fence.proxy.async.shared::cta;")


def begin_warpgroup_products(code: Code) -> None:
    _emit(code, f"{HOPPER_ONLY}wgmma.fence.sync.aligned;")


def start_warpgroup_product(
    sums: Sequence[Variable], left: Pointer, right: Pointer, pitch: int, dtype: DType
) -> None:
    """Four warps add 64 rows at `left` times rows at `right`, two chunks deep, to their sums.

    Those lie as in `multiply_fragments`, for one block of columns after another. Rows are `pitch`
    chunks apart, which is 4 or 8, and swizzled from a multiple of 1024 bytes on.
    """
    code, count, (depth, types) = left.code, len(sums), _PRODUCTS[dtype]
    # The kind of swizzle, and the distance between groups of eight rows.
    layout = code.term({8: 1, 4: 2}[pitch] << 30 | 8 * pitch, "uint")
    starts = ((_address(each) & 0x3FFFF) >> 4 | 1 << 16 for each in (left, right))
    descriptors = [code.vector([start, layout]).bits("ulong") for start in starts]
    name = f"wgmma.mma_async.sync.aligned.m64n{count * 2}k{depth}.{types}"
    flags = "1, 1, 1, 0, 0" if dtype is DType.FLOAT16 else "1"
    text = f"{HOPPER_ONLY}{name} {_list(0, count)}, %{count}, %{count + 1}, {flags};"
    _emit(code, text, sums, descriptors)


def end_warpgroup_products(code: Code) -> None:
    _emit(code, f"{HOPPER_ONLY}wgmma.commit_group.sync.aligned;")


def await_warpgroup_products(code: Code, but: int, sums: Sequence[Variable] = ()) -> None:
    """The `sums` may be read after it."""
    _emit(code, f"{HOPPER_ONLY}wgmma.wait_group.sync.aligned {but};", sums)


def _address(pointer: Pointer) -> Term:
    address = Term(pointer.code, "ulong", f"(ulong)(size_t){pointer}")
    return address.cast("uint") if pointer.space == "local" else address


def _list(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{at}" for at in range(first, first + count)) + "}"


def _emit(
    code: Code,
    text: str,
    outputs: Sequence[Variable] = (),
    inputs: Sequence[Term] = (),
    access: str = "+",
    touches_memory: bool = True,
) -> None:
    written = ", ".join(f'"{access}{_CONSTRAINTS[x.kind]}"({x})' for x in outputs)
    read = ", ".join(f'"{_CONSTRAINTS[x.kind]}"({x})' for x in inputs)
    clobbered = ' : "memory"' if touches_memory else ""
    code.line(f'__asm__ volatile("{text}" : {written} : {read}{clobbered});')
