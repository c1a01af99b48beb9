/* The rules of pooling, for every back end. Define ITEM (a type of float), WINNER (u8 or i32) and
 * KIND (POOL_MAX, POOL_SUM or POOL_AVG).
 *
 * A window's taps are numbered, and visited, in row-major order: forward for each output, and
 * backward for each input. Sums start from +0.
 */
#include "indexing.h"

#define POOL_MAX 0
#define POOL_SUM 1
#define POOL_AVG 2

#define REAL_f16 f32
#define REAL_bf16 f32
#define REAL_f32 f32
#define REAL_f64 f64
typedef JOIN(REAL, ITEM) Real;

#define widen JOIN(widen, ITEM)
#define narrow JOIN(narrow, ITEM)

/* The first NaN wins, or else the first maximum. */
INLINE bool beats(Real value, Real best) { return !(value <= best) & (best == best); }

/* How many elements a window averages along one axis; at least 1, so that an empty one gives 0. */
INLINE i64 averaged(const Axis *axis, i64 output, bool count_padding) {
    i64 start = output * axis->stride - axis->pad, margin = count_padding ? axis->pad : 0;
    return most(least(start + axis->kernel, axis->size + margin) - most(start, -margin), 1);
}

/* The first tap of a window that is not before the input. */
INLINE i64 first_tap(const Axis *axis, i64 output) {
    return most(axis->pad - output * axis->stride, 0);
}
