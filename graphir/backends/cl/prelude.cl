// What every kernel may use.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// The lowest number wins, so the error names the first layer that went wrong.
#define RAISE_FAULT atomic_min(fault_word, fault_number)

static inline float round_to_float16(float x) {
    ushort bits;
    vstore_half_rte(x, 0, (half*)&bits);
    return vload_half(0, (const half*)&bits);
}

static inline ushort bfloat16_bits(float x) {
    const uint bits = as_uint(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline float round_to_bfloat16(float x) {
    return as_float((uint)bfloat16_bits(x) << 16);
}
