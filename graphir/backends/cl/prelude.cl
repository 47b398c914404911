// What every kernel may use.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// The lowest number wins, so the error names the first layer that went wrong.
#define RAISE_FAULT atomic_min(fault_word, fault_number)

// NVIDIA's assembler fuses a product with a later sum, unless it is told how to round.
static inline float rounded_product(float x, float y) {
#ifdef HAS_PTX
    asm("mul.rn.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
#else
    return x * y;
#endif
}

static inline ushort float16_bits(float x) {
    ushort bits[1];
    vstore_half_rte(x, 0, (private half*)bits);
    return bits[0];
}

static inline float float16_value(ushort x) {
    const ushort bits[1] = {x};
    return vload_half(0, (private const half*)bits);
}

static inline ushort bfloat16_bits(float x) {
    const uint bits = as_uint(x);
    return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline float bfloat16_value(ushort x) {
    return as_float((uint)x << 16);
}

// The built-in ldexp is slow on most devices. This takes n in two halves, since 2**n may be
// beyond a float when the result is not; adding 1.5 * 2**23 puts n in the low bits.
static inline float scale_by_power(float x, float n) {
    const int whole = as_int(as_uint(n + 12582912.0f) - 0x4b400000), first = whole >> 1;
    return x * as_float((first + 127 & 255) << 23) * as_float((whole - first + 127 & 255) << 23);
}
