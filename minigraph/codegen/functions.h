/* Elementary functions. scalar.h includes this once for each precision, having defined
 * `real`, `word` (an unsigned integer as wide), BY_TYPE(float's, double's) and LIBM(name).
 */
#define NAME(name) JOIN(name, real)
#define FMA(a, b, c) LIBM(fma)((real)(a), (real)(b), (real)(c))
#define POLYNOMIAL(type, terms, x) JOIN(horner, type)(terms, sizeof terms / sizeof *terms, x)

#define FRACTION_BITS BY_TYPE(23, 52)
#define EXPONENT_BIAS BY_TYPE(127, 1023)
/* Adding this rounds a small number to an integer, which is then the sum's lowest bits. */
#define ROUNDER BY_TYPE(0x1.8p23f, 0x1.8p52)
/* log(2) in two parts; an exponent times the first is exact. */
#define LN2_HIGH BY_TYPE(0x1.62e4p-1f, 0x1.62e42feep-1)
#define LN2_LOW BY_TYPE(0x1.7f7d1cp-20f, 0x1.a39ef35793c76p-33)

/* These are single instructions, and exact. */
INLINE real NAME(abs)(real x) { return LIBM(fabs)(x); }
INLINE real NAME(sqrt)(real x) { return LIBM(sqrt)(x); }
INLINE real NAME(floor)(real x) { return LIBM(floor)(x); }
INLINE real NAME(trunc)(real x) { return LIBM(trunc)(x); }

INLINE real NAME(horner)(const real *terms, int count, real x) {
    real sum = terms[0];
    UNROLLED_FOR (int i = 1; i < count; i++) sum = FMA(sum, x, terms[i]);
    return sum;
}

INLINE real NAME(clamp)(real x, real low, real high) { /* keeps a NaN */
    x = low > x ? low : x;
    return high < x ? high : x;
}

/* 2^(n + shift), given n + ROUNDER. */
INLINE real NAME(power_of_two)(word rounded, int shift) {
    return NAME(from_bits)((rounded + (word)(EXPONENT_BIAS + shift)) << FRACTION_BITS);
}

/* Split x into n * log(2) + r. Return expm1(r), and n + ROUNDER in `rounded`. */
INLINE real NAME(reduce_exponent)(real x, real *rounded) {
    const real terms[] = {NAME(EXP)};
    *rounded = FMA(x, 1.4426950408889634, ROUNDER);
    real n = *rounded - ROUNDER;
    real r = FMA(n, -LN2_LOW, FMA(n, -LN2_HIGH, x));
    return FMA(r * r, POLYNOMIAL(real, terms, r), r);
}

INLINE real NAME(exp)(real x) {
    real rounded;
    x = NAME(clamp)(x, BY_TYPE(-105, -746), BY_TYPE(89, 710));
    real rest = NAME(reduce_exponent)(x, &rounded);
    /* 2^n goes in as two halves, so that overflow and subnormal results round as they should. */
    word n = NAME(bits)(rounded), half = n >> 1;
    real first = NAME(power_of_two)(half, 0);
    return FMA(rest, first, first) * NAME(power_of_two)(n - half, 0);
}

/* exp(-x) for x >= 0, which cannot overflow. */
INLINE real NAME(decay)(real x) {
    const real limit = BY_TYPE(105, 746);
    real rounded, rest = NAME(reduce_exponent)(-(limit < x ? limit : x), &rounded);
    real raised = NAME(power_of_two)(NAME(bits)(rounded), 64);
    return FMA(rest, raised, raised) * (real)0x1p-64;
}

/* log(1 + exp(x)) = max(x, 0) + log(1 + exp(-|x|)) */
INLINE real NAME(softplus)(real x) {
    const real terms[] = {NAME(LOG1P)};
    real t = NAME(decay)(LIBM(fabs)(x));
    return (x > 0 ? x : 0) + FMA(t * t, POLYNOMIAL(real, terms, t), t);
}

INLINE real NAME(expm1)(real x) {
    real rounded;
    real rest = NAME(reduce_exponent)(NAME(clamp)(x, -40, BY_TYPE(89, 710)), &rounded);
    real half = NAME(power_of_two)(NAME(bits)(rounded), -1); /* 2^n itself may overflow */
    real result = 2 * FMA(rest, half, half - (real)0.5);
    return LIBM(fabs)(x) < BY_TYPE(0x1p-25f, 0x1p-54) ? x : result;
}

/* With |x| = n * log(2) / 2 + h, this is the rule for the tanh of a sum. The first part's tanh is
 * (2^n - 1) / (2^n + 1). */
INLINE real NAME(tanh)(real x) {
    const real terms[] = {NAME(TANH)}, biased = ROUNDER + EXPONENT_BIAS;
    real size = 20 < LIBM(fabs)(x) ? 20 : LIBM(fabs)(x);
    real rounded = FMA(size, 2 * 1.4426950408889634, biased);
    real h = FMA(rounded - biased, -0.6931471805599453 / 2, size), square = h * h;
    real rest = FMA(square * h, POLYNOMIAL(real, terms, square), h);
    real power = NAME(from_bits)(NAME(bits)(rounded) << FRACTION_BITS);
    /* The divisor is made from the dividend, so that their errors cancel near 1. */
    real dividend = FMA(power + 1, rest, power - 1);
    real result = dividend / (dividend + FMA(rest, -2, 2));
    return NAME(from_bits)(NAME(bits)(result) | (NAME(bits)(x) & NAME(bits)((real)-0.0)));
}

/* 1 / (1 + exp(-x)), with both halved. At the lower limit the power is infinite, which gives 0. */
INLINE real NAME(sigmoid)(real x) {
    const real terms[] = {NAME(EXP), 1, 1}, biased = ROUNDER + (EXPONENT_BIAS - 1);
    x = NAME(clamp)(x, BY_TYPE(-89.5f, -710.5), 50);
    real rounded = FMA(x, -1.4426950408889634, biased), n = rounded - biased;
    real r = FMA(n, -LN2_LOW, FMA(n, -LN2_HIGH, -x));
    real half = NAME(from_bits)(NAME(bits)(rounded) << FRACTION_BITS);
    return (real)0.5 / FMA(POLYNOMIAL(real, terms, r), half, 0.5);
}

/* log(x) + extra - shift * log(2), for a positive normal x and a tiny `extra`. */
INLINE real NAME(log_normal)(real x, real extra, real shift) {
    const real terms[] = {NAME(LOG)};
    /* x = (1 + f) * 2^n, with 1 + f between the square roots of a half and of two. */
    word lowest = NAME(bits)((real)0.7071067811865476);
    word moved = NAME(bits)(x) + (NAME(bits)(1) - lowest);
    real f = NAME(from_bits)((moved & (((word)1 << FRACTION_BITS) - 1)) + lowest) - 1;
    real biased = NAME(from_bits)(NAME(bits)(ROUNDER) + (moved >> FRACTION_BITS));
    real n = biased - (ROUNDER + EXPONENT_BIAS) - shift;
    /* log(1 + f) = 2 atanh(s) = f - s * (f - s^2 * P(s^2)) */
    real s = f / (2 + f), square = s * s;
    real small = FMA(s, FMA(square, POLYNOMIAL(real, terms, square), -f), FMA(n, LN2_LOW, extra));
    return FMA(n, LN2_HIGH, f + small);
}

INLINE real NAME(log_limits)(real x, real otherwise) {
    real below = x == 0 ? -(real)INFINITY : (real)NAN;
    real above = x < (real)INFINITY ? otherwise : x;
    return x <= 0 ? below : above;
}

INLINE real NAME(log)(real x) {
    bool subnormal = x < BY_TYPE(0x1p-126f, 0x1p-1022);
    real scaled = x * (subnormal ? (real)0x1p54 : 1);
    return NAME(log_limits)(x, NAME(log_normal)(scaled, 0, subnormal ? (real)54 : 0));
}

INLINE real NAME(log1p)(real x) {
    real sum = 1 + x, lost = x - (sum - 1);
    real result = NAME(log_limits)(sum, NAME(log_normal)(sum, lost / sum, 0));
    return x == 0 ? x : result;
}

INLINE real NAME(cbrt)(real x) {
    real size = LIBM(fabs)(x), guess = NAME(exp)(NAME(log)(size) * (real)(1.0 / 3));
    real root = FMA(size / (guess * guess) - guess, 1.0 / 3, guess); /* one step of Newton's */
    bool ordinary = (size > 0) & (size < (real)INFINITY);
    return ordinary ? LIBM(copysign)(root, x) : x;
}

#undef real
#undef word
#undef BY_TYPE
#undef LIBM
