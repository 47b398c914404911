"""Attention in plain OpenCL. Work-items pass scores to each other in local memory."""

import math
from collections.abc import Sequence
from functools import partial, reduce

from graphir.backends.cl.device import Device
from graphir.backends.cl.emitter import Code, Index, Pointer, Term, all_of, dividing, vector_width
from graphir.backends.cl.heavy.attention.heads import Block, Heads
from graphir.backends.cl.launch import Launch
from graphir.kernel.views import View
from graphir.sizes import is_open, typical
from graphir.sizes.multiples import ceil_div

_DOWN = _ACROSS = 8
_KEYS = 4 * _ACROSS
_MOST_SUMS = 64


def fits(depth: int, features: int, device: Device) -> bool:
    return device.largest_group >= _DOWN * _ACROSS and bool(_heights(depth, features, device))


def launch(heads: Heads, device: Device) -> Launch:
    def groups(high: int) -> int:
        known = math.prod(size for size in heads.batch if not is_open(size))
        return known * ceil_div(typical(heads.queries), high * _DOWN)

    heights = _heights(heads.depth, heads.features, device)
    high = max((n for n in heights if groups(n) >= 4 * device.compute_units), default=1)
    code, pitch = Code(_DOWN * _ACROSS, device.has_ptx), _pitch(heads.depth, heads.features)
    block = Block(code, heads, high * _DOWN, _KEYS)
    queries = code.local("float4", high * _DOWN * pitch, "queries")
    tile = code.local("float4", _KEYS * pitch, "tile")
    shares = code.local("float", high * _DOWN * (_KEYS + 1), "shares")
    partials = code.local("float", high * _DOWN * (_ACROSS + 1), "partials")
    down, across = code.fixed(code.item // _ACROSS), code.fixed(code.item % _ACROSS)
    rows, keys = [down + i * _DOWN for i in range(high)], [across + j * _ACROSS for j in range(4)]
    columns = [across + j * _ACROSS for j in range(_wide(heads.features))]
    highest = [code.variable("float", -math.inf, "highest") for _ in rows]
    totals = [code.variable("float", 0, "total") for _ in rows]
    sums = [[code.variable("float4", 0, "sum") for _ in columns] for _ in rows]

    def of_all(row: Term) -> list[Term]:
        return [partials[row * (_ACROSS + 1) + other] for other in range(_ACROSS)]

    highest_of = partial(reduce, partial(code.apply, "fmax"))
    _stage(heads.q, block.head, block.top, heads.queries, queries, high * _DOWN, pitch)
    for first in code.loop(block.first, block.stop, _KEYS):
        code.barrier()
        _stage(heads.k, block.shared_head, first, block.stop, tile, _KEYS, pitch)
        code.barrier()
        scores = [[code.variable("float", 0, "score") for _ in keys] for _ in rows]
        for d in code.loop(0, ceil_div(heads.depth, 4), unroll=4 if device.is_gpu else 1):
            right = [code.let(tile[key * pitch + d]) for key in keys]
            for row, own in zip(rows, scores, strict=True):
                left = code.let(queries[row * pitch + d])
                for score, key in zip(own, right, strict=True):
                    for a, b in zip(left.lanes, key.lanes, strict=True):
                        score.set(code.apply("fma", a, b, score))
        for row, own in zip(rows, scores, strict=True):
            for score, key in zip(own, keys, strict=True):
                score.set(block.scorer(block.row(row), first + key)(score))
            partials[row * (_ACROSS + 1) + across].set(highest_of(own))
        code.barrier()
        _stage(heads.v, block.shared_head, first, block.stop, tile, _KEYS, pitch)
        for i, row in enumerate(rows):
            risen = code.let(highest_of([highest[i], *of_all(row)]), "risen")
            shift = block.rise(highest[i], risen, [totals[i], *sums[i]])
            for score, key in zip(scores[i], keys, strict=True):
                shares[row * (_KEYS + 1) + key].set(share := block.power(score, shift))
                totals[i].set(totals[i] + share)
        code.barrier()
        for key in code.loop(0, _KEYS, unroll=4 if device.is_gpu else 1):
            values = [code.let(tile[key * pitch + column]) for column in columns]
            for row, own in zip(rows, sums, strict=True):
                share = code.let(shares[row * (_KEYS + 1) + key].cast("float4"))
                for total, value in zip(own, values, strict=True):
                    total.set(code.apply("fma", share, value, total))

    for row, total in zip(rows, totals, strict=True):
        partials[row * (_ACROSS + 1) + across].set(total)
    code.barrier()
    width = dividing(4, heads.features)
    for row, own in zip(rows, sums, strict=True):
        runs = [
            (column * 4 + lane, total.parts[lane : lane + width])
            for column, total in zip(columns, own, strict=True)
            for lane in range(0, 4, width)
        ]
        block.store(row, code.let(reduce(Term.__add__, of_all(row))), runs)
    return code.launch("attention", block.groups)


def _stage(
    x: View, head: Sequence[Term], top: Term, stop: Index, home: Pointer, rows: int, pitch: int
) -> None:
    """Copies rows from `top` on as floats, with zeros past their ends and from row `stop` on."""
    code, length = home.code, x.shape[-1]
    tensor, width = code.read(x, "x"), vector_width(x, 4)
    runs = 4 * _ACROSS * _wide(length) // width
    for turn in code.loop(0, rows * runs // code.items, unroll=4):
        row, run = code.unravel(turn * code.items + code.item, [rows, runs])
        is_there = all_of([top + row < stop, run * width < length])
        values = code.vector(tensor.run_or_zeros([*head, top + row, run * width], width, is_there))
        (home + row * pitch).cast(values.kind)[run].set(values)


def _wide(columns: int) -> int:
    """How many vectors of a row each work-item has."""
    return ceil_div(columns, 4 * _ACROSS)


def _pitch(depth: int, features: int) -> int:
    """Vectors from one row in local memory to the next. It is odd, to avoid bank conflicts."""
    return _ACROSS * _wide(max(depth, features)) + 1


def _heights(depth: int, features: int, device: Device) -> list[int]:
    """How many queries a work-item can take."""

    def local_bytes(rows: int) -> int:
        return (rows + _KEYS) * _pitch(depth, features) * 16 + rows * (_KEYS + _ACROSS + 2) * 4

    return [
        high
        for high in (1, 2, 4)
        if high * _wide(features) * 4 <= _MOST_SUMS
        and local_bytes(high * _DOWN) <= device.local_bytes
    ]
