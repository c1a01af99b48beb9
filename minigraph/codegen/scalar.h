/* Scalar arithmetic for every compiled back end.
 *
 * No floating-point function branches or calls libm, so loops over them vectorise, and every
 * multiply-add is an explicit fma. With contraction and fast-math off, any compiler and device
 * gives the same bits.
 */
#ifndef MINIGRAPH_SCALAR_H
#define MINIGRAPH_SCALAR_H

#include <assert.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "polynomials.h"

#ifdef __CUDACC__
#define INLINE static __device__ __forceinline__
#define UNROLLED_FOR _Pragma("unroll") for
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED_FOR _Pragma("clang loop unroll(full)") for
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED_FOR _Pragma("GCC unroll 32") for
#endif

#define JOIN_(a, b) a##_##b
#define JOIN(a, b) JOIN_(a, b)

typedef uint16_t f16; /* storage only: its bits */
typedef uint16_t bf16;
typedef float f32;
typedef double f64;
typedef uint8_t u8;
typedef int8_t i8;
typedef int32_t i32;
typedef int64_t i64;

#define REINTERPRET(name, From, To) \
    INLINE To name(From x) {        \
        To y;                       \
        memcpy(&y, &x, sizeof y);   \
        return y;                   \
    }
REINTERPRET(bits_f32, f32, uint32_t)
REINTERPRET(bits_f64, f64, uint64_t)
REINTERPRET(from_bits_f32, uint32_t, f32)
REINTERPRET(from_bits_f64, uint64_t, f64)

#if defined(__x86_64__) && !defined(__FMA__) && !defined(__FP_FAST_FMA) && !defined(__cplusplus)
#include "software_fma.h"
#endif

/* widen_T gives the value that arithmetic uses, and narrow_T the value that is stored. A GPU's own
 * conversions give the same bits as the portable ones, apart from NaN payloads. */
#ifdef __CUDA_FP16_H__
INLINE f32 widen_f16(f16 half) { return __half2float(__ushort_as_half(half)); }
INLINE f16 narrow_f16(f32 x) { return __half_as_ushort(__float2half_rn(x)); }
#else
INLINE f32 widen_f16(f16 half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
    uint32_t normal = (rest << 13) + (rest >= 0x7c00 ? 224u << 23 : 112u << 23);
    uint32_t subnormal = bits_f32((f32)(int32_t)rest * 0x1p-24f);
    return from_bits_f32(sign | (rest < 0x400 ? subnormal : normal));
}

INLINE f16 narrow_f16(f32 x) {
    uint32_t sign = bits_f32(x) >> 16 & 0x8000, rest = bits_f32(x) & 0x7fffffff;
    /* Both round to even. Beside 0.5, a float's last place is float16's smallest step. */
    uint32_t normal = (rest - (112u << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
    uint32_t subnormal = bits_f32(from_bits_f32(rest) + 0.5f) - bits_f32(0.5f);
    uint32_t finite = rest < 113u << 23 ? subnormal : normal;
    uint32_t special = rest > 0x7f800000 ? 0x7e00 : 0x7c00;
    return (f16)(sign | (rest >= 143u << 23 ? special : finite));
}
#endif

/* bfloat16 is the upper half of a float32, rounded to even. Rounding could carry out of a NaN. */
INLINE f32 widen_bf16(bf16 half) { return from_bits_f32((uint32_t)half << 16); }
INLINE bf16 narrow_bf16(f32 x) {
    const uint32_t rounded = bits_f32(x) + 0x7fff + (bits_f32(x) >> 16 & 1);
    return (bf16)((x == x ? rounded : 0x7fc00000) >> 16);
}

INLINE f32 widen_f32(f32 x) { return x; }
INLINE f32 narrow_f32(f32 x) { return x; }
INLINE f64 widen_f64(f64 x) { return x; }
INLINE f64 narrow_f64(f64 x) { return x; }

/* C leaves this conversion undefined out of range, and processors differ. */
INLINE i64 saturate(f64 x) {
    const f64 limit = 0x1p63 - 1024;
    return (i64)(x != x ? 0 : x > limit ? limit : x < -0x1p63 ? -limit : x);
}

INLINE uint64_t split_mix(uint64_t state, i64 steps) {
    uint64_t bits = state + ((uint64_t)steps + 1) * 0x9E3779B97F4A7C15u;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return bits ^ bits >> 31;
}

/* A draw from [0, 1) that depends on its arguments alone. */
INLINE f32 uniform_f32(i64 key, i64 stream, i64 index) {
    return (f32)(int32_t)(split_mix(split_mix((uint64_t)key, stream), index) >> 40) * 0x1p-24f;
}

/* Integers wrap round, which C promises only of unsigned ones. */
INLINE i64 add_i64(i64 a, i64 b) { return (i64)((uint64_t)a + (uint64_t)b); }
INLINE i64 subtract_i64(i64 a, i64 b) { return (i64)((uint64_t)a - (uint64_t)b); }
INLINE i64 multiply_i64(i64 a, i64 b) { return (i64)((uint64_t)a * (uint64_t)b); }
INLINE i64 negative_i64(i64 x) { return subtract_i64(0, x); }
INLINE i64 abs_i64(i64 x) { return x < 0 ? negative_i64(x) : x; }
INLINE i64 floor_i64(i64 x) { return x; }
INLINE i64 trunc_i64(i64 x) { return x; }

/* A processor traps on a divisor of 0, and on the lowest integer divided by -1. Those quotients
 * saturate, and their remainders are 0. */
INLINE i64 divide_i64(i64 a, i64 b) {
    const bool fits = (b != 0) & ((b != -1) | (a != INT64_MIN));
    return fits ? a / b : saturate((f64)a / (f64)b);
}

INLINE i64 fmod_i64(i64 a, i64 b) { return a % ((b == 0) | (b == -1) ? 1 : b); }

/* A negative power is a power of the truncated reciprocal, for which only the parity matters. */
INLINE i64 pow_i64(i64 base, i64 exponent) {
    if (exponent < 0) return exponent & 1 ? divide_i64(1, base) : abs_i64(divide_i64(1, base));
    i64 result = 1;
    for (; exponent; exponent >>= 1, base = multiply_i64(base, base))
        result = multiply_i64(result, exponent & 1 ? base : 1);
    return result;
}

#define real f32
#define word uint32_t
#define BY_TYPE(single, twice) (single)
#define LIBM(name) name##f
#include "functions.h"

#define real f64
#define word uint64_t
#define BY_TYPE(single, twice) (twice)
#define LIBM(name) name
#include "functions.h"

/* Near zero, an odd polynomial; further out, one minus the tail. Past the clamp, that is one. */
INLINE f32 erf_f32(f32 x) {
    const f32 near[] = {ERF_NEAR_f32}, log_tail[] = {ERF_LOG_TAIL_f32};
    f32 size = fabsf(x) > 4 ? 4 : fabsf(x);
    f32 small = fmaf(size, POLYNOMIAL(f32, near, size * size), size);
    f32 large = 1 - decay_f32(-POLYNOMIAL(f32, log_tail, size - 1));
    return copysignf(size < 1 ? small : large, x);
}

INLINE f64 erf_f64(f64 x) {
    const f64 near[] = {ERF_NEAR_f64}, scaled_tail[] = {ERF_SCALED_TAIL_f64};
    f64 size = fabs(x) > 6 ? 6 : fabs(x);
    f64 small = fma(size, POLYNOMIAL(f64, near, size * size), size);
    f64 scaled = POLYNOMIAL(f64, scaled_tail, (size - 2) / (size + 2));
    return copysign(size < 1 ? small : fma(-scaled, decay_f64(size * size), 1.0), x);
}

/* The standard normal distribution. In float32, one fit of the tail's logarithm serves all x. */
INLINE f32 normal_cdf_f32(f32 x) {
    const f32 log_tail[] = {NORMAL_LOG_TAIL_f32}, power[] = {EXP2_f32};
    f32 size = fabsf(x), exponent = size * POLYNOMIAL(f32, log_tail, size);
    f32 rounded = exponent + 0x1.8p23f, half = power_of_two_f32(bits_f32(rounded), -1);
    f32 rest = exponent - (rounded - 0x1.8p23f);
    f32 tail = size > 6 ? 0 : fmaf(rest * half, POLYNOMIAL(f32, power, rest), half);
    return x > 0 ? 1 - tail : tail;
}

INLINE f64 normal_cdf_f64(f64 x) { return fma(erf_f64(x * 0.70710678118654752), 0.5, 0.5); }

#endif
