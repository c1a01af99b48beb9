/* Reduce each span of the middle axis of (outer, count, inner), in the order of reduction.h.
 * Global pooling and softmax are built on these.
 */
#include "general.h"
#include "reduction.h"

static_assert((int)REDUCTION_LANES == (int)WARP, "a warp's threads are the lanes");

struct ReduceArgs {
    i64 count, inner, span, results;
};

/* What has been seen of a span. The position matters only to argmax and argmin. */
struct Partial {
    Total total;
    i64 position;
};

INLINE void absorb(Partial &partial, Total item, i64 position) {
#ifdef GIVES_POSITION
    const bool ties = !beats(partial.total, item);
    if (beats(item, partial.total) || (ties && position < partial.position))
        partial = {item, position};
#else
    partial = {combine(partial.total, item), position};
#endif
}

INLINE Result result_of(Partial partial) {
#ifdef GIVES_POSITION
    return partial.position;
#else
    return (Result)partial.total;
#endif
}

/* Take in every `step`th item of the span that gives one result, from item `start`. */
INLINE Partial reduce_span(const ReduceArgs &args, const ITEM *source, i64 result, int start,
                           int step) {
    const i64 column = take_digit(&result, args.inner);
    const i64 first = take_digit(&result, divide_up(args.count, args.span)) * args.span;
    source += (result * args.count + first) * args.inner + column;
    Partial partial = {IDENTITY, INT64_MAX};
    for (i64 i = start; i < least(args.span, args.count - first); i += step)
        absorb(partial, term(source[i * args.inner]), i);
    return partial;
}

/* Where the axis is contiguous, a warp makes each result. */
GENERAL_KERNEL reduce_rows(const ReduceArgs args, const ITEM *source, Result *target) {
    FOR_EACH_PACK (thread, args.results * WARP, 1) {
        Partial partial = reduce_span(args, source, thread / WARP, threadIdx.x % WARP, WARP);
        for (int half = WARP / 2; half; half /= 2) {
            const Total total = __shfl_down_sync(~0u, partial.total, half);
            absorb(partial, total, __shfl_down_sync(~0u, partial.position, half));
        }
        if (threadIdx.x % WARP == 0) target[thread / WARP] = result_of(partial);
    }
}

/* Otherwise a thread does, and its neighbours read the neighbouring columns. */
GENERAL_KERNEL reduce_columns(const ReduceArgs args, const ITEM *source, Result *target) {
    FOR_EACH_PACK (result, args.results, 1)
        target[result] = result_of(reduce_span(args, source, result, 0, 1));
}
