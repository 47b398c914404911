"""What `ptx` emits, by the PTX manual, for devices without it. Lanes swap through local memory."""

from pathlib import Path

from graphir.backends.cl import ptx
from graphir.backends.cl.emitter import Code, Pointer
from graphir.tensor import DType

_HELPERS = Path(__file__).with_suffix(".cl").read_text()
_TYPES = {DType.FLOAT16: 0, DType.INT8: 1, DType.UINT8: 2}


def _share(code, words, lane=0):
    """Gives the warp each lane's words. Returns where they are, and those of one lane."""
    code.uses(_HELPERS)
    if not hasattr(code, "exchange"):
        code.exchange = code.local("uint8", code.items, "exchange", 32)
    own = code.vector([*words, *[code.term(0, "uint")] * (8 - len(words))])
    theirs = code.let(code.call("uint8", "swapped", code.exchange, own, code.term(lane)))
    return code.exchange + code.item // 32 * 32, theirs


def shuffled(x, flipped):
    _, theirs = _share(x.code, [x.bits("uint")], (x.code.item % 32) ^ flipped)
    return theirs.lanes[0].bits("float")


def start_copy(to, source, size, is_there, is_due, is_cached):
    kind = {4: "uint", 8: "uint2", 16: "uint4"}[size]
    with to.code.when(is_due):
        to.cast(kind)[0].set(to.code.select(is_there, source.cast(kind)[0], 0))


def load_fragment(chunk, transposed=False):
    code = chunk.code
    warp, _ = _share(code, chunk[0].lanes)
    words = code.call("uint4", "matrices", warp, code.item % 32, code.term(int(transposed)))
    return code.let(words).lanes


def multiply_fragments(sums, left, right, dtype):
    code = sums[0].code
    warp, _ = _share(code, [*left, *right])
    for at, total in enumerate(sums):
        numbers = map(code.term, (code.item % 32, at, _TYPES[dtype]))
        total.set(total + code.call("float", "fragment_product", warp, *numbers).cast(total.kind))


def start_warpgroup_product(sums, left, right, pitch, dtype):
    code = left.code
    code.uses(_HELPERS)
    base = Pointer(code, "local", "uint4", str(left).lstrip("(").split()[0].rstrip(")"))
    for at, total in enumerate(sums):
        numbers = map(code.term, (code.item, at, pitch, _TYPES[dtype]))
        product = code.call("float", "warpgroup_product", base, left, right, *numbers)
        total.set(total + product.cast(total.kind))


def emulate(monkeypatch):
    for each in (shuffled, start_copy, load_fragment, multiply_fragments, start_warpgroup_product):
        monkeypatch.setattr(ptx, each.__name__, each)
    # PoCL aligns no further than this, and the emulated swizzle counts from the array's start.
    local = Code.local
    monkeypatch.setattr(Code, "local", lambda *arguments: local(*arguments[:4], 128))
    # What is left only orders things, and here nothing is ever under way.
    monkeypatch.setattr(ptx, "_emit", lambda *_, **__: None)
