"""Attention in one launch, which never stores the scores.

A work-group takes a few queries through all the keys, a tile at a time. It keeps each query's
highest score so far, and scales its sums down whenever that rises.
"""

import math
from collections.abc import Sequence

from graphir.backends.cl.device import Device
from graphir.backends.cl.epilogue import Epilogue
from graphir.backends.cl.heavy.text import constants, fill
from graphir.backends.cl.launch import Launch
from graphir.backends.cl.syntax import literal, load, offset, unravel
from graphir.kernel.views import View
from graphir.multiples import ceil_div

_DOWN = _ACROSS = 8
_KEYS = 4 * _ACROSS
_MOST_SUMS = 64

_KERNEL = """
$constants
enum { ITEMS = DOWN * ACROSS, ROWS = HIGH * DOWN };
local float4 queries[ROWS][PITCH], tile[KEYS][PITCH];
local float shares[ROWS][KEYS + 1], partial[ROWS][ACROSS + 1];
const int item = get_local_id(0), down = item / ACROSS, across = item % ACROSS;
const int batch = get_group_id(0) / $row_tiles, top = get_group_id(0) % $row_tiles * ROWS;
float highest[HIGH], total[HIGH] = {0};
float4 sums[HIGH][WIDE] = {{(float4)0}};
for (int i = 0; i < HIGH; i++) highest[i] = -INFINITY;
$load_queries

for (int first = 0; first < KEY_COUNT; first += KEYS) {
    barrier(CLK_LOCAL_MEM_FENCE);
    $load_keys
    barrier(CLK_LOCAL_MEM_FENCE);
    float scores[HIGH][4] = {{0}};
    for (int d = 0; d < DEPTH_VECTORS; d++)
        #pragma unroll
        for (int at = 0; at < HIGH * 4; at++) {
            const int i = at / 4, j = at % 4;
            const float4 a = queries[i * DOWN + down][d], b = tile[j * ACROSS + across][d];
            scores[i][j] = fma(a.x, b.x, fma(a.y, b.y, fma(a.z, b.z, fma(a.w, b.w, scores[i][j]))));
        }
    #pragma unroll
    for (int i = 0; i < HIGH; i++) {
        const int row = min(top + i * DOWN + down, QUERY_COUNT - 1);
        float own = -INFINITY;
        #pragma unroll
        for (int j = 0; j < 4; j++) {
            const int key = first + j * ACROSS + across;
            scores[i][j] = key < KEY_COUNT ? scores[i][j] * $scale + $mask : -INFINITY;
            own = fmax(own, scores[i][j]);
        }
        partial[i * DOWN + down][across] = own;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    $load_values
    #pragma unroll
    for (int i = 0; i < HIGH; i++) {
        float risen = highest[i];
        for (int other = 0; other < ACROSS; other++)
            risen = fmax(risen, partial[i * DOWN + down][other]);
        // While every key so far is masked, the shares must be 0 and not NaN.
        const float shift = risen == -INFINITY ? 0 : risen, fade = exp(highest[i] - shift);
        highest[i] = risen;
        total[i] *= fade;
        #pragma unroll
        for (int j = 0; j < WIDE; j++) sums[i][j] *= fade;
        #pragma unroll
        for (int j = 0; j < 4; j++)
            total[i] += shares[i * DOWN + down][j * ACROSS + across] = exp(scores[i][j] - shift);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int key = 0; key < KEYS; key++)
        #pragma unroll
        for (int at = 0; at < HIGH * WIDE; at++) {
            const int i = at / WIDE, j = at % WIDE;
            const float4 share = shares[i * DOWN + down][key];
            sums[i][j] = fma(share, tile[key][j * ACROSS + across], sums[i][j]);
        }
}

#pragma unroll
for (int i = 0; i < HIGH; i++) partial[i * DOWN + down][across] = total[i];
barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
for (int i = 0; i < HIGH; i++) {
    float whole = 0;
    for (int other = 0; other < ACROSS; other++) whole += partial[i * DOWN + down][other];
    #pragma unroll
    for (int j = 0; j < WIDE; j++)
        queries[i * DOWN + down][j * ACROSS + across] = sums[i][j] / whole;
}
barrier(CLK_LOCAL_MEM_FENCE);
for (int at = item; at < min((int)ROWS, QUERY_COUNT - top) * FEATURES; at += ITEMS) {
    const int row = top + at / FEATURES, column = at % FEATURES;
    const float result = ((local float*)queries[at / FEATURES])[column];
    $store
}"""

_LOAD = """
#pragma unroll 8
for (int turn = 0; turn < $rows * $columns / ITEMS; turn++) {
    const uint at = turn * ITEMS + item;
    const int row = $first + at / $columns, column = at % $columns;
    const bool is_there = (row < $row_count) & (column < $column_count);
    ((local float*)$home[at / $columns])[column] = is_there ? $element : 0;
}"""


def fits(depth: int, features: int, device: Device) -> bool:
    """Whether heads of these sizes fit in the device's registers and local memory."""
    return device.largest_group >= _DOWN * _ACROSS and bool(_heights(depth, features, device))


def attention_launch(scale: float, inputs: Sequence[View], to: Epilogue, device: Device) -> Launch:
    *batch, queries, features = to.output.shape
    keys, depth = inputs[1].shape[-2:]
    shapes = (queries, depth), (keys, depth), (keys, features), (queries, keys)
    reads = {
        name: view.broadcast((*batch, *shape))
        for name, view, shape in zip(("q", "k", "v", "mask"), inputs, shapes, strict=False)
    }
    matrix = unravel("batch", batch)

    def element(name: str, column: str) -> str:
        return load(name, offset([*matrix, "row", column], reads[name].strides), reads[name].dtype)

    def stage(name: str, home: str, first: str, rows: int) -> str:
        row_count, column_count = reads[name].shape[-2:]
        return fill(
            _LOAD,
            home=home,
            first=first,
            rows=rows,
            columns=4 * _ACROSS * _wide(column_count),
            row_count=row_count,
            column_count=column_count,
            element=element(name, "column"),
        )

    def groups(high: int) -> int:
        return math.prod(batch) * ceil_div(queries, high * _DOWN)

    heights = _heights(depth, features, device)
    high = max((n for n in heights if groups(n) >= 4 * device.compute_units), default=1)
    body = fill(
        _KERNEL,
        constants=constants(
            DOWN=_DOWN,
            ACROSS=_ACROSS,
            HIGH=high,
            WIDE=_wide(features),
            KEYS=_KEYS,
            PITCH=_pitch(depth, features),
            QUERY_COUNT=queries,
            KEY_COUNT=keys,
            DEPTH_VECTORS=ceil_div(depth, 4),
            FEATURES=features,
        ),
        row_tiles=ceil_div(queries, high * _DOWN),
        load_queries=stage("q", "queries", "top", high * _DOWN),
        load_keys=stage("k", "tile", "first", _KEYS),
        load_values=stage("v", "tile", "first", _KEYS),
        scale=literal(scale),
        mask=element("mask", "key") if "mask" in reads else "0",
        store=to.store(["result"], [*matrix, "row", "column"]),
    )
    return Launch(
        name="attention",
        body=body,
        reads={**reads, **to.reads},
        writes=to.writes,
        global_size=(groups(high) * _DOWN * _ACROSS,),
        local_size=(_DOWN * _ACROSS,),
    )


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
