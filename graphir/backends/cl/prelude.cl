// What every kernel may use.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// Formulas round after each step. A kernel that wants a fused product calls fma.
#pragma OPENCL FP_CONTRACT OFF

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

#ifdef cl_khr_fp64
static inline double rounded_product64(double x, double y) {
#ifdef HAS_PTX
    asm("mul.rn.f64 %0, %0, %1;" : "+d"(x) : "d"(y));
    return x;
#else
    return x * y;
#endif
}
#endif

#ifdef DRIVER_ROUNDS
static inline float rounded_quotient(float x, float y) { return x / y; }
static inline float rounded_root(float x) { return sqrt(x); }
#else
// OpenCL lets `/` and sqrt be three last digits off, so that floor(41 / 41) may be 0. Its fma is
// exact, and gives the remainders that mend them. They work on mantissas, where none underflows.
static inline float rounded_quotient(float x, float y) {
    int above, below;
    const float a = frexp(fabs(x), &above), b = frexp(fabs(y), &below), inverse = 1 / b;
    const float guess = a * inverse, close = fma(fma(-guess, b, a), inverse, guess);
    const float rest = fma(-close, b, a), other = as_float(as_int(close) + (rest > 0 ? 1 : -1));
    const float nearest = fabs(fma(-other, b, a)) < fabs(rest) ? other : close;
    const float size = guess > 0 && guess < INFINITY ? ldexp(nearest, above - below) : guess;
    return copysign(size, as_float(as_int(x) ^ as_int(y)));
}

// Tuckerman's test: a rounded root times its two neighbours encloses the square.
static inline float rounded_root(float x) {
    int power;
    const float mantissa = frexp(x, &power), a = power & 1 ? 2 * mantissa : mantissa;
    const float guess = sqrt(a), close = fma(fma(-guess, guess, a), 0.5f / guess, guess);
    const float down = as_float(as_int(close) - 1), up = as_float(as_int(close) + 1);
    const float nearest = fma(close, up, -a) < 0 ? up : fma(close, down, -a) < 0 ? close : down;
    return x > 0 && x < INFINITY ? ldexp(nearest, power >> 1) : guess;
}
#endif

// NVIDIA's own conversions of halves move one element at a time.
#ifdef HAS_PTX
static inline float2 widen2(uint bits) {
    float x, y;
    asm("{ .reg .f16 x, y; mov.b32 {x, y}, %2; cvt.f32.f16 %0, x; cvt.f32.f16 %1, y; }"
        : "=f"(x), "=f"(y) : "r"(bits));
    return (float2)(x, y);
}
static inline uint narrow2(float2 v) {
    uint bits;
    asm("{ .reg .f16 x, y; cvt.rn.f16.f32 x, %1; cvt.rn.f16.f32 y, %2; mov.b32 %0, {x, y}; }"
        : "=r"(bits) : "f"(v.x), "f"(v.y));
    return bits;
}
static inline float4 widen4(uint2 bits) { return (float4)(widen2(bits.lo), widen2(bits.hi)); }
static inline float8 widen8(uint4 bits) { return (float8)(widen4(bits.lo), widen4(bits.hi)); }
static inline uint2 narrow4(float4 v) { return (uint2)(narrow2(v.lo), narrow2(v.hi)); }
static inline uint4 narrow8(float8 v) { return (uint4)(narrow4(v.lo), narrow4(v.hi)); }
static inline ushort float16_bits(float x) { return narrow2((float2)(x, 0)); }
static inline float float16_value(ushort x) { return widen2(x).x; }
#else
#define HALF_CONVERSIONS(n, words) \
    static inline float##n widen##n(words bits) { \
        return vload_half##n(0, (private const half*)&bits); \
    } \
    static inline words narrow##n(float##n v) { \
        words bits; \
        vstore_half##n##_rte(v, 0, (private half*)&bits); \
        return bits; \
    }
HALF_CONVERSIONS(2, uint)
HALF_CONVERSIONS(4, uint2)
HALF_CONVERSIONS(8, uint4)

static inline ushort float16_bits(float x) {
    ushort bits[1];
    vstore_half_rte(x, 0, (private half*)bits);
    return bits[0];
}

static inline float float16_value(ushort x) {
    const ushort bits[1] = {x};
    return vload_half(0, (private const half*)bits);
}
#endif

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

#ifdef HAS_PTX
static inline float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
static inline float quick_inverse(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
#else
static inline float quick_exp2(float x) { return exp2(x); }
static inline float quick_inverse(float x) { return 1 / x; }
#endif

static inline float quick_sigmoid(float x) { return quick_inverse(1 + quick_exp2(x * -M_LOG2E_F)); }

// Good to 3e-6. The polynomial is the tail's binary logarithm, and falls for ever.
static inline float quick_normal_cdf(float x) {
    const float a = fabs(x), high = fma(fma(-4.5023861e-4f, a, 6.9781464e-3f), a, -0.051731465f);
    const float tail = quick_exp2(fma(fma(fma(high, a, -0.45988497f), a, -1.1509345f), a, -1.0000061f));
    return x > 0 ? 1 - tail : tail;
}

// Adds the products of four pairs of signed bytes.
static inline int add_byte_products(int sum, uint x, uint y) {
#if defined(HAS_DP4A)
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(y));
    return sum;
#elif defined(HAS_ARM_DOT_ACCUMULATE)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
    return arm_dot_acc(as_char4(x), as_char4(y), sum);
#elif defined(HAS_ARM_DOT)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
    return sum + arm_dot(as_char4(x), as_char4(y));
#elif defined(HAS_KHR_DOT) && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
    return sum + dot_4x8packed_ss_int(x, y);
#else
    const int4 products = convert_int4(as_char4(x)) * convert_int4(as_char4(y));
    return sum + products.x + products.y + products.z + products.w;
#endif
}

// Reads only what is there. A branch would keep NVIDIA's compiler from starting loads together.
#ifdef HAS_PTX
#define LOAD_IF(number, load) "{ .reg .pred p; setp.ne.s32 p, %" #number ", 0; @p ld.global.nc." load "; }"
static inline ushort ushort_if(int is_there, global const ushort* from) {
    ushort x = 0;
    asm(LOAD_IF(2, "b16 %0, [%1]") : "+h"(x) : "l"(from), "r"(is_there));
    return x;
}
static inline uint uint_if(int is_there, global const uint* from) {
    uint x = 0;
    asm(LOAD_IF(2, "b32 %0, [%1]") : "+r"(x) : "l"(from), "r"(is_there));
    return x;
}
static inline uint2 uint2_if(int is_there, global const uint2* from) {
    uint x = 0, y = 0;
    asm(LOAD_IF(3, "v2.b32 {%0, %1}, [%2]") : "+r"(x), "+r"(y) : "l"(from), "r"(is_there));
    return (uint2)(x, y);
}
static inline uint4 uint4_if(int is_there, global const uint4* from) {
    uint x = 0, y = 0, z = 0, w = 0;
    asm(LOAD_IF(5, "v4.b32 {%0, %1, %2, %3}, [%4]")
        : "+r"(x), "+r"(y), "+r"(z), "+r"(w) : "l"(from), "r"(is_there));
    return (uint4)(x, y, z, w);
}
#else
#define LOAD_IF(kind) \
    static inline kind kind##_if(int is_there, global const kind* from) { \
        return is_there ? *from : (kind)0; \
    }
LOAD_IF(ushort)
LOAD_IF(uint)
LOAD_IF(uint2)
LOAD_IF(uint4)
#endif
