/* Fused multiply-add for x86 processors that have no such instruction. scalar.h includes this.
 *
 * The C library's fma is a slow call there. These inline and vectorise, and round as the
 * instruction does, so results keep their bits. The method is Boldo and Melquiond's: a sum that is
 * first rounded to odd can be rounded again without the error of double rounding.
 */

/* What rounding lost in sum = a + b, exactly (Knuth's two-sum). */
INLINE f64 error_of_sum(f64 a, f64 b, f64 sum) {
    const f64 part = sum - a;
    return (a - (sum - part)) + (b - part);
}

/* a + b if that is exact, and otherwise its neighbour whose last bit is 1. */
INLINE f64 add_to_odd(f64 a, f64 b) {
    const f64 sum = a + b, error = error_of_sum(a, b, sum);
    const uint64_t truncated = bits_f64(sum) - ((bits_f64(sum) ^ bits_f64(error)) >> 63);
    return fabs(error) > 0 ? from_bits_f64(truncated | 1) : sum;
}

/* The product of two floats is exact as a double. */
INLINE f32 software_fma_f32(f32 a, f32 b, f32 c) { return (f32)add_to_odd((f64)a * b, c); }

/* x rounded to 26 bits. The rest fits in 26 bits too, so products of the halves are exact. */
INLINE f64 upper_half(f64 x) {
    const uint64_t last_place = (uint64_t)1 << 27;
    return from_bits_f64((bits_f64(x) + last_place / 2) & -last_place);
}

/* This rounds correctly unless a * b overflows, or both it and the result are below about 1e-290.
 */
INLINE f64 software_fma_f64(f64 a, f64 b, f64 c) {
    const f64 a_high = upper_half(a), a_low = a - a_high, b_high = upper_half(b),
              b_low = b - b_high;
    const f64 product = a * b, sum = c + product;
    const f64 lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
    const f64 rest = add_to_odd(error_of_sum(c, product, sum), lost);
    return fabs(rest) > 0 ? sum + rest : sum; /* the test keeps infinities, and the sign of zero */
}

#define fmaf software_fma_f32
#define fma software_fma_f64
