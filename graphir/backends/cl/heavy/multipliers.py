"""The two ways to multiply tiles in local memory: by work-items, or by warps on tensor cores.

Either is a worker that holds HIGH x WIDE blocks of sums. The DOWN x ACROSS workers of a slice
take turns along the tile's rows and columns, and the slices take turns along its depth.
"""

import attrs

from graphir.backends.cl.heavy.matrices import Sum
from graphir.tensor import DType


@attrs.frozen(kw_only=True)
class Multiplier:
    name: str
    held: DType
    """The type of the tiles' elements."""
    items: int
    """The work-items of a worker."""
    block: tuple[int, int, int]
    """The rows, columns and depth that a worker multiplies at once."""
    declare: str
    """Defines `down`, `across`, `slice`, `sums`, and the blocks `left` and `right`."""
    a_chunk: tuple[Sum, Sum]
    b_chunk: tuple[Sum, Sum]
    """The row and column of the chunks that `read` calls `$a` and `$b`."""
    read: str
    """Reads block `k + slice` along the depth into `left` and `right`."""
    multiply: str
    """Adds their products to the sums."""
    spill: str
    """Writes block (i, j) of the sums. That of the slice's first worker goes to `corner`."""


ITEMS = Multiplier(
    name="items",
    held=DType.FLOAT32,
    items=1,
    block=(1, 4, 4),
    declare="""
    // Neighbours in pairs read the same chunk of b, which halves the cost of that load.
    enum { PAIR = DOWN > 1 ? 2 : 1 };
    const int down = item % PAIR + item / (PAIR * ACROSS) % (DOWN / PAIR) * PAIR;
    const int across = item / PAIR % ACROSS, slice = item / (DOWN * ACROSS) % SLICES;
    float4 sums[HIGH][WIDE] = {{(float4)0}}, right[4][WIDE];
    float left[HIGH][4];""",
    a_chunk=(Sum("down", "i * DOWN"), Sum("slice", "k")),
    b_chunk=(Sum("slice * 4", "k * 4 + lane"), Sum("across", "j * ACROSS")),
    read="""
    #pragma unroll
    for (int i = 0; i < HIGH; i++) {
        const float4 chunk = *$a;
        left[i][0] = chunk.x, left[i][1] = chunk.y, left[i][2] = chunk.z, left[i][3] = chunk.w;
    }
    #pragma unroll
    for (int lane = 0; lane < 4; lane++)
        #pragma unroll
        for (int j = 0; j < WIDE; j++) right[lane][j] = *$b;""",
    multiply="""
    #pragma unroll
    for (int lane = 0; lane < 4; lane++)
        #pragma unroll
        for (int j = 0; j < WIDE; j++)
            #pragma unroll
            for (int i = 0; i < HIGH; i++)
                sums[i][j] = fma((float4)left[i][lane], right[lane][j], sums[i][j]);""",
    spill="*(local float4*)(corner + (down * PITCH + across * 4)) = sums[i][j];",
)

WARPS = Multiplier(
    name="warps",
    held=DType.FLOAT16,
    items=32,
    block=(16, 16, 16),
    declare="""
    const int lane = item % 32, warp = item / 32;
    const int across = warp % ACROSS, down = warp / ACROSS % DOWN;
    const int slice = warp / (DOWN * ACROSS) % SLICES;
    float8 sums[HIGH][WIDE] = {{(float8)0}};
    uint4 left[HIGH], right[WIDE];""",
    a_chunk=(Sum("down * 16 + lane % 16", "i * DOWN * 16"), Sum("slice * 2 + lane / 16", "k * 2")),
    b_chunk=(
        Sum("slice * 16 + lane % 16", "k * 16"),
        Sum("across * 2 + lane / 16", "j * ACROSS * 2"),
    ),
    read="""
    #pragma unroll
    for (int i = 0; i < HIGH; i++) left[i] = load_left_fragment($a);
    #pragma unroll
    for (int j = 0; j < WIDE; j++) right[j] = load_right_fragments($b);""",
    multiply="""
    #pragma unroll
    for (int i = 0; i < HIGH; i++)
        #pragma unroll
        for (int j = 0; j < WIDE; j++) {
            sums[i][j].lo = multiply_fragments(left[i], right[j].lo, sums[i][j].lo);
            sums[i][j].hi = multiply_fragments(left[i], right[j].hi, sums[i][j].hi);
        }""",
    spill="""
    const int own = (down * 16 + lane / 4) * PITCH + across * 16 + lane % 4 * 2;
    local float2* pairs = (local float2*)(corner + own);
    pairs[0] = sums[i][j].s01, pairs[4 * PITCH] = sums[i][j].s23;
    pairs[4] = sums[i][j].s45, pairs[4 * PITCH + 4] = sums[i][j].s67;""",
)
