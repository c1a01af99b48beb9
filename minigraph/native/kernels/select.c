/* The first `count` items of each row in sorted order, and their positions. Define ITEM, and
 * ASCENDING as 0 or 1. Equal values keep their order, and NaN is largest. */
#include "kernel.h"

/* Most blocks hold nothing that beats the last item chosen so far, which vectors find quickly. */
enum { BLOCK = 32 };

typedef struct {
    i64 rows, size, count, rows_per_chunk;
} SelectArgs;

INLINE bool beats(ITEM item, ITEM other) {
    return ASCENDING ? !(item >= other) & (item == item) : !(item <= other) & (other == other);
}

/* Put an item in its place among the first `last + 1`. The one at `last` is dropped. */
INLINE void insert(ITEM *values, i64 *positions, i64 last, ITEM item, i64 position) {
    for (; last > 0 && beats(item, values[last - 1]); last--)
        values[last] = values[last - 1], positions[last] = positions[last - 1];
    values[last] = item, positions[last] = position;
}

static void select_row(const ITEM *row, i64 size, i64 count, ITEM *values, i64 *positions) {
    for (i64 i = 0; i < count; i++) insert(values, positions, i, row[i], i);
    for (i64 first = count; first < size; first += BLOCK) {
        uint32_t candidates = 0;
        if (first + BLOCK <= size)
            ROLLED_FOR (int i = 0; i < BLOCK; i++)
                candidates |= (uint32_t)beats(row[first + i], values[count - 1]) << i;
        else
            candidates = (1u << (size - first)) - 1;
        for (; candidates; candidates &= candidates - 1) {
            const i64 i = first + __builtin_ctz(candidates);
            if (beats(row[i], values[count - 1])) insert(values, positions, count - 1, row[i], i);
        }
    }
}

void select_rows(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const SelectArgs *args = block;
    const Span rows = take_span(&chunk, args->rows, args->rows_per_chunk);
    (void)scratch;
    for (i64 r = rows.first; r < rows.first + rows.count; r++)
        select_row((const ITEM *)operands[0] + r * args->size, args->size, args->count,
                   (ITEM *)operands[1] + r * args->count, (i64 *)operands[2] + r * args->count);
}
