"""Loads and stores whose lanes lie at any fixed offsets: tails, edges, strides and small rows.

Nothing outside the span of the offsets is read, and nothing but the offsets is written, so
tensors need no slack and neighbours can be written side by side.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from graphir.backends.cpu_simd.native.emitter import Pointer, Reg, mangle, vector_type

Offsets: TypeAlias = Sequence[int | None]
"""An element offset for each lane, from the first on. None is a lane that is not used."""


def load_lanes(at: Pointer, offsets: Offsets, fill: float | None = None) -> Reg:
    """A whole vector. Unused lanes hold `fill`, or without it anything."""
    code, width = at.code, at.code.target.lanes
    used = {lane: offset for lane, offset in enumerate(offsets) if offset is not None}
    filler = code.constant(vector_type(width, at.element), fill or 0)
    if not used:
        return filler
    if len({offset - lane for lane, offset in used.items()}) == 1:
        first, last = min(used), max(used)
        vector = _load_run(at + (used[first] - first), range(first, last + 1), filler)
        if len(used) == last + 1 - first:
            return vector
    elif len(set(used.values())) == 1:
        vector = code.splat((at + used[min(used)]).load())
    else:
        vector = filler
        for low, high in _windows(sorted(set(used.values())), width):
            part = _load_run(at + low, range(high + 1 - low), filler, padded=False)
            picks = [
                width + used[lane] - low if low <= used.get(lane, low - 1) <= high else lane
                for lane in range(width)
            ]
            vector = code.shuffle(vector, part, picks)
        return vector
    if fill is None or len(used) == width:
        return vector
    return code.select(code.mask([lane in used for lane in range(width)]), vector, filler)


def store_lanes(at: Pointer, offsets: Offsets, vector: Reg) -> None:
    code, width = at.code, at.code.target.lanes
    lanes = {offset: lane for lane, offset in enumerate(offsets) if offset is not None}
    masked = code.target.masked_stores
    for low, high in _windows(sorted(lanes), width, gaps=masked):
        picks = [lanes.get(offset) for offset in range(low, high + 1)]
        if None not in picks and (not masked or _is_power_of_two(len(picks))):
            (at + low).store(code.shuffle(vector, None, picks))
            continue
        picks += [None] * (_fitting_width(len(picks)) - len(picks))
        part = code.shuffle(vector, None, picks)
        name = f"llvm.masked.store.{mangle(part.type)}.p0"
        mask = code.mask([pick is not None for pick in picks])
        code.call("void", name, part, (at + low).address, code.constant("i32", 1), mask)


def joined(parts: Sequence[Reg]) -> Reg:
    """The vectors end to end. Their number is a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [low.code.shuffle(low, high, range(2 * low.lanes)) for low, high in pairs]
    return parts[0]


def reduced(operation: str, vector: Reg) -> Reg:
    """All the lanes of integers combined, by LLVM's name for the operation."""
    name = f"llvm.vector.reduce.{operation}.{mangle(vector.type)}"
    return vector.code.call(vector.element, name, vector)


def transposed(square: list[Reg]) -> list[Reg]:
    """Interleaving the upper half's rows with the lower half's, log2(n) times, transposes."""
    code, size, half = square[0].code, len(square), len(square) // 2
    low = [lane // 2 + lane % 2 * size for lane in range(size)]
    for _ in range(half.bit_length()):
        square = [
            code.shuffle(upper, lower, picks)
            for upper, lower in zip(square[:half], square[half:], strict=True)
            for picks in (low, [pick + half for pick in low])
        ]
    return square


def _load_run(at: Pointer, lanes: range, filler: Reg, padded: bool = True) -> Reg:
    """Consecutive elements, each in the lane of its offset; with `padded`, amid the filler."""
    code, width = at.code, at.code.target.lanes
    if len(lanes) == width:
        return at.load(width)
    whole = lanes.start == 0 and _is_power_of_two(len(lanes))
    maskable = at.element not in ("i8", "i16") or code.target.has("avx512bw")
    if code.target.masked_loads and maskable and not whole:
        name = f"llvm.masked.load.{mangle(filler.type)}.p0"
        mask = code.mask([lane in lanes for lane in range(width)])
        return code.call(filler.type, name, at.address, code.constant("i32", 1), mask, filler)
    picks = [lane - lanes.start if lane in lanes else None for lane in range(width)]
    vector = code.shuffle((at + lanes.start).load(len(lanes)), None, picks)
    if not padded:
        return vector
    return code.shuffle(vector, filler, [n if n in lanes else width + n for n in range(width)])


def _windows(offsets: Sequence[int], width: int, gaps: bool = True) -> Iterator[tuple[int, int]]:
    """Cuts sorted offsets into (lowest, highest) spans that each fit in a vector."""
    low = high = offsets[0]
    for offset in offsets[1:]:
        if offset - low >= width or (offset > high + 1 and not gaps):
            yield low, high
            low = offset
        high = offset
    yield low, high


def _is_power_of_two(count: int) -> bool:
    return count & (count - 1) == 0


def _fitting_width(count: int) -> int:
    return max(4, 1 << (count - 1).bit_length())
