/* How values combine in a reduction. Define ITEM (f32, f64 or i64) and one of REDUCE_SUM,
 * REDUCE_WIDE_SUM, REDUCE_SUM_OF_SQUARES, REDUCE_PROD, REDUCE_MAX, REDUCE_MIN, REDUCE_ARGMAX and
 * REDUCE_ARGMIN.
 *
 * The order is the same on every back end. Along a strided axis, items combine in turn. Along a
 * contiguous one, item i goes to lane i % REDUCTION_LANES, and then the upper half of the lanes is
 * combined with the lower until one is left.
 */
#include "scalar.h"

enum { REDUCTION_LANES = 32 };

#define TOTAL_f32 f64
#define TOTAL_f64 f64
#define TOTAL_i64 uint64_t
#define HIGHEST_f32 INFINITY
#define HIGHEST_f64 INFINITY
#define HIGHEST_i64 INT64_MAX
#define LOWEST_f32 (-INFINITY)
#define LOWEST_f64 (-INFINITY)
#define LOWEST_i64 INT64_MIN

#if defined(REDUCE_SUM) || defined(REDUCE_WIDE_SUM) || defined(REDUCE_SUM_OF_SQUARES)
typedef JOIN(TOTAL, ITEM) Total;
#define IDENTITY 0
INLINE Total combine(Total total, Total item) { return total + item; }

#elif defined(REDUCE_PROD)
typedef JOIN(TOTAL, ITEM) Total;
#define IDENTITY 1
INLINE Total combine(Total total, Total item) { return total * item; }

#else
typedef ITEM Total;
#if defined(REDUCE_MAX) || defined(REDUCE_ARGMAX)
#define IDENTITY JOIN(LOWEST, ITEM)
INLINE bool beats(Total item, Total best) { return !(item <= best) & (best == best); }
#else
#define IDENTITY JOIN(HIGHEST, ITEM)
INLINE bool beats(Total item, Total best) { return !(item >= best) & (best == best); }
#endif
INLINE Total combine(Total best, Total item) { return beats(item, best) ? item : best; }
#endif

/* What one item brings to a total. */
#ifdef REDUCE_SUM_OF_SQUARES
INLINE Total term(ITEM item) { return (Total)item * item; }
#else
INLINE Total term(ITEM item) { return item; }
#endif

#if defined(REDUCE_ARGMAX) || defined(REDUCE_ARGMIN)
#define GIVES_POSITION 1
typedef i64 Result;
#elif defined(REDUCE_WIDE_SUM) || defined(REDUCE_SUM_OF_SQUARES)
typedef Total Result;
#else
typedef ITEM Result;
#endif
