"""The instructions of AMX, whose eight registers each hold up to 16 rows of 64 bytes.

Four registers are a square of sums, two hold inputs and two hold weights. A row of weights has one
word for each of 16 columns, with that column's next two bfloat16 or four bytes.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import attrs

from graphir.backends.cpu_simd.native.emitter import Emitter, Int, Pointer, Reg
from graphir.backends.cpu_simd.target import Target
from graphir.tensor import DType

ROWS, ROW_BYTES = 16, 64
SIDE = 2 * ROWS
"""The rows and the columns of the square of sums."""

_INPUTS, _WEIGHTS = 4, 6
_INSTRUCTIONS = {DType.BFLOAT16: "tdpbf16ps", DType.INT8: "tdpbssd", DType.UINT8: "tdpbusd"}
# Positions in the 64 bytes that describe the registers.
_WIDTHS_AT, _HEIGHTS_AT = 16, 48


def has_amx(target: Target) -> bool:
    return target.has("amx-tile")


class Halves(NamedTuple):
    """Where two registers' contents lie, and the bytes from each of their rows to the next."""

    starts: Sequence[Pointer]
    pitch: Int
    is_passing: bool = False
    """Whether they should leave the nearest cache to the other operand."""


@attrs.frozen
class Square:
    """Sums of `vectors` times 16 columns. The lower 16 rows are worked out only if `is_tall`."""

    is_tall: Reg
    vectors: int = 2

    def clear(self) -> None:
        for number in range(4):
            self._do("tilezero", number)

    def load(self, sums: Pointer, pitch: int = SIDE) -> None:
        """With a pitch of 0, each row starts from the same numbers."""
        self._move("tileloadd64", sums, pitch)

    def store(self, sums: Pointer, pitch: int = SIDE) -> None:
        self._move("tilestored64", sums, pitch)

    def add_products(self, x_type: DType, x: Halves | None, w: Halves | None) -> None:
        """None keeps the last call's. Each load comes just before its first use."""
        for half in (0, 1):
            with self._if_there(half):
                if x:
                    load = "tileloaddt164" if x.is_passing else "tileloadd64"
                    self._load_or_store(load, _INPUTS + half, x.starts[half], x.pitch)
                for at in range(self.vectors):
                    if w and not half:
                        self._load_or_store("tileloadd64", _WEIGHTS + at, w.starts[at], w.pitch)
                    self._do(_INSTRUCTIONS[x_type], 2 * half + at, _INPUTS + half, _WEIGHTS + at)

    def _move(self, instruction: str, sums: Pointer, pitch: int) -> None:
        for half in (0, 1):
            with self._if_there(half):
                for at in range(self.vectors):
                    place = sums + (half * pitch + at) * ROWS
                    self._load_or_store(instruction, 2 * half + at, place, 4 * pitch)

    def _if_there(self, half: int) -> AbstractContextManager[None]:
        return self.is_tall.code.when(self.is_tall) if half else nullcontext()

    def _load_or_store(self, instruction: str, number: int, at: Pointer, pitch: Int) -> None:
        code = at.code
        step = pitch if isinstance(pitch, Reg) else code.constant("i64", pitch)
        code.call("void", f"llvm.x86.{instruction}", code.constant("i8", number), at.address, step)

    def _do(self, instruction: str, *numbers: int) -> None:
        code = self.is_tall.code
        code.call("void", f"llvm.x86.{instruction}", *(code.constant("i8", n) for n in numbers))


@contextmanager
def configured(code: Emitter, rows: Int = ROWS, words: int = ROWS) -> Iterator[None]:
    """Each half of the square has `rows`, and a product takes `words` of each.

    The caller's shapes are restored, since llama.cpp sets its own once and then relies on them.
    """
    shapes, saved = (code.stack("i8", ROW_BYTES) for _ in range(2))
    code.call("void", "llvm.x86.sttilecfg", saved.address)
    shapes.store(code.constant(f"<{ROW_BYTES} x i8>", 0))
    shapes.store(code.constant("i8", 1))
    height = rows.convert("trunc", "i8") if isinstance(rows, Reg) else code.constant("i8", rows)
    for number in range(8):
        width = 4 * words if _INPUTS <= number < _WEIGHTS else ROW_BYTES
        (shapes + (_WIDTHS_AT + 2 * number)).store(code.constant("i16", width))
        (shapes + (_HEIGHTS_AT + number)).store(
            height.like(words) if number >= _WEIGHTS else height
        )
    code.call("void", "llvm.x86.ldtilecfg", shapes.address)
    yield
    code.call("void", "llvm.x86.ldtilecfg", saved.address)
