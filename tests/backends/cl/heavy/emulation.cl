// The arithmetic of emulation.py.

// PoCL crashes if LLVM moves a local array into a static function that it does not inline.
#define APART __attribute__((noinline))

typedef local const uchar* Bytes;

// Types are 0 for a half, 1 for a signed byte and 2 for an unsigned one.
static float element(Bytes bytes, int type) {
    return type ? type == 1 ? (char)*bytes : *bytes : vload_half(0, (local const half*)bytes);
}

static float dot_word(Bytes a, Bytes b, int type) {
    float sum = 0;
    for (int at = 0; at < 4; at += type ? 1 : 2) sum += element(a + at, type) * element(b + at, !!type);
    return sum;
}

static uint8 swapped(local uint8* exchange, uint8 own, int lane) {
    const int item = get_local_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    exchange[item] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    return exchange[item / 32 * 32 + lane];
}

APART uint4 matrices(local const uint8* warp, int lane, int transposed) {
    ushort halves[8];
    for (int at = 0; at < 8; at++) {
        const int i = lane / 4, j = lane % 4 * 2 + at % 2;
        halves[at] = ((local const ushort*)&warp[at / 2 * 8 + (transposed ? j : i)])[transposed ? i : j];
    }
    return as_uint4(vload8(0, halves));
}

APART float fragment_product(local const uint8* warp, int lane, int at, int type) {
    const int row = lane / 4 + at / 2 * 8, column = lane % 4 * 2 + at % 2;
    float sum = 0;
    for (int word = 0; word < 8; word++)
        sum += dot_word((Bytes)&warp[row % 8 * 4 + word % 4] + (row / 8 + word / 4 * 2) * 4,
                        (Bytes)&warp[column * 4 + word % 4] + (4 + word / 4) * 4, type);
    return sum;
}

// The swizzle is of the address: bits 7 and up flip bits 4 and up.
static Bytes swizzled(Bytes base, local const uint4* corner, int row, int word, int pitch) {
    const int at = (Bytes)(corner + row * pitch) - base + word * 4;
    return base + (at ^ at / 128 % pitch * 16);
}

APART float warpgroup_product(local const uint4* base, local const uint4* a, local const uint4* b,
                               int item, int at, int pitch, int type) {
    const int row = item % 128 / 32 * 16 + item % 32 / 4 + at / 2 % 2 * 8;
    const int column = at / 4 * 8 + item % 4 * 2 + at % 2;
    float sum = 0;
    for (int word = 0; word < 8; word++)
        sum += dot_word(swizzled((Bytes)base, a, row, word, pitch),
                        swizzled((Bytes)base, b, column, word, pitch), type);
    return sum;
}
