/* The sample family. See sampling.h. */
#include "general.h"
#include "sampling.h"

GENERAL_KERNEL sample(const SampleArgs args, const ITEM *source, const i64 *rows,
                      const i64 *columns, const ITEM *row_weights, const ITEM *column_weights,
                      const ITEM *head, i32 *winners, ITEM *target, ITEM *other) {
    const SampleOperands x = {source, rows,    columns, row_weights, column_weights,
                              head,   winners, target,  other};
#ifdef SAMPLE_WEIGHTS
    const i64 channels = 1;
#else
    const i64 channels = args.inner;
#endif
    FOR_EACH_PACK (number, args.tiles * channels, 1)
        sample_tile(args, x, number / channels, number % channels, 1);
}
