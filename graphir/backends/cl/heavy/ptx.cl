// NVIDIA's asynchronous copies and tensor cores, from compute capability 8.0 on.

#define LOCAL_ADDRESS(pointer) ((uint)(size_t)(pointer))

// Starts to copy 16 bytes. If they are not there, it reads nothing and writes zeros.
// `is_due` is a predicate: a branch would keep the assembler from mixing copies with products.
#define COPY_ASYNC(level, is_due, to, from, is_there) \
    __asm__ volatile("{ .reg .pred due; setp.ne.s32 due, %3, 0; " \
                     "@due cp.async." level ".shared.global [%0], [%1], 16, %2; }" \
                     :: "r"(LOCAL_ADDRESS(to)), "l"(from), "r"((is_there) ? 16 : 0), \
                        "r"((int)(is_due)) : "memory")

#define END_COPY_GROUP() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPY_GROUPS_BUT(count) __asm__ volatile("cp.async.wait_group %0;" :: "n"(count) : "memory")

// A warp loads 16 x 16 halves. Lane i points at the chunk in row i % 16 and column i / 16.
static inline uint4 load_left_fragment(local const float4* chunk) {
    uint x, y, z, w;
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(LOCAL_ADDRESS(chunk)) : "memory");
    return (uint4)(x, y, z, w);
}

// The same for the right operand. Each half of the result is a fragment of eight columns.
static inline uint4 load_right_fragments(local const float4* chunk) {
    uint x, y, z, w;
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(LOCAL_ADDRESS(chunk)) : "memory");
    return (uint4)(x, y, z, w);
}

// Adds to 16 x 8 sums. Lane i has columns i % 4 * 2 and the next, of rows i / 4 and i / 4 + 8.
static inline float4 multiply_fragments(uint4 a, uint2 b, float4 sums) {
    float x = sums.x, y = sums.y, z = sums.z, w = sums.w;
    __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return (float4)(x, y, z, w);
}
