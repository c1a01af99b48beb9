/* Taking rows of (outer, count, inner) by number, and adding them back. Define ITEM. */
#include "general.h"

struct GatherArgs {
    i64 count, taken, inner, threads;
};

GENERAL_KERNEL gather(const GatherArgs args, const ITEM *source, const i64 *positions,
                      ITEM *target) {
    FOR_EACH_PACK (number, args.threads, 1) {
        i64 outer = number;
        const i64 column = take_digit(&outer, args.inner), row = take_digit(&outer, args.taken);
        target[number] =
            source[(outer * args.count + clipped(positions[row], args.count)) * args.inner +
                   column];
    }
}

/* A thread has one column of all the rows, so the sums need no atomics and keep their order. */
GENERAL_KERNEL scatter(const GatherArgs args, const ITEM *source, const i64 *positions,
                       ITEM *target) {
    FOR_EACH_PACK (number, args.threads, 1) {
        i64 outer = number;
        const i64 column = take_digit(&outer, args.inner);
        const ITEM *from = source + outer * args.taken * args.inner + column;
        ITEM *to = target + outer * args.count * args.inner + column;
        for (i64 row = 0; row < args.count; row++) to[row * args.inner] = 0;
        for (i64 row = 0; row < args.taken; row++)
            to[clipped(positions[row], args.count) * args.inner] += from[row * args.inner];
    }
}
