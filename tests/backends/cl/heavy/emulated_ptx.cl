// What ptx.cl does, by the PTX manual, for devices without it. Lanes swap through `exchange`.

#define COPY_ASYNC(level, is_due, to, from, is_there) \
    if (is_due) *(to) = (is_there) ? *(global const float4*)(from) : (float4)0
#define END_COPY_GROUP()
#define AWAIT_COPY_GROUPS_BUT(count)
#define load_left_fragment(chunk) load_matrices(exchange, chunk, false)
#define load_right_fragments(chunk) load_matrices(exchange, chunk, true)
#define multiply_fragments(a, b, sums) multiply(exchange, a, b, sums)

// Four 8 x 8 matrices, whose rows the lanes point at.
static uint4 load_matrices(local uint8* exchange, local const float4* row, bool transposed) {
    const int item = get_local_id(0), lane = item % 32;
    exchange[item].lo = as_uint4(*row);
    barrier(CLK_LOCAL_MEM_FENCE);
    ushort halves[8];
    for (int at = 0; at < 8; at++) {
        const int i = lane / 4, j = lane % 4 * 2 + at % 2;
        local uint8* matrix = exchange + item - lane + at / 2 * 8;
        halves[at] = ((local ushort*)&matrix[transposed ? j : i])[transposed ? i : j];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return as_uint4(vload8(0, halves));
}

static float4 multiply(local uint8* exchange, uint4 a, uint2 b, float4 sums) {
    const int item = get_local_id(0), lane = item % 32;
    exchange[item] = (uint8)(a, b, 0, 0);
    barrier(CLK_LOCAL_MEM_FENCE);
    local uint8* warp = exchange + item - lane;
    float added[4] = {0};
    for (int at = 0; at < 4; at++)
        for (int k = 0; k < 16; k++) {
            const int row = lane / 4 + at / 2 * 8, column = lane % 4 * 2 + at % 2;
            local half* left = (local half*)&warp[row % 8 * 4 + k % 8 / 2];
            local half* right = (local half*)&warp[column * 4 + k % 8 / 2];
            added[at] += vload_half((row / 8 + k / 8 * 2) * 2 + k % 2, left)
                * vload_half((4 + k / 8) * 2 + k % 2, right);
        }
    barrier(CLK_LOCAL_MEM_FENCE);
    return sums + vload4(0, added);
}
