/* Index arithmetic for every compiled back end. */
#ifndef MINIGRAPH_INDEXING_H
#define MINIGRAPH_INDEXING_H

#include "scalar.h"

/* Output o and tap t read the input at o * stride + t * dilation - pad, if that exists. */
typedef struct {
    i64 size, outputs, kernel, stride, pad, dilation;
} Axis;

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 most(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 divide_up(i64 a, i64 b) { return (a + b - 1) / b; }
INLINE i64 clipped(i64 position, i64 size) { return most(least(position, size - 1), 0); }
INLINE bool within(i64 position, i64 size) { return (uint64_t)position < (uint64_t)size; }

/* Take the lowest digit, in base `base`, off a number. */
INLINE i64 take_digit(i64 *number, i64 base) {
    i64 digit = *number % base;
    *number /= base;
    return digit;
}

#endif
