/* Reducing down the columns of a block of rows. Define what reduction.h needs. */
#include "reduction.h"
#include "kernel.h"

/* Taking several rows at a time saves storing the totals for each, and keeps their order. */
INLINE void combine_rows(Total *restrict totals, const ITEM *from, i64 rows, i64 columns,
                         i64 pitch) {
    enum { AT_ONCE = 4 };
    for (; rows >= AT_ONCE; rows -= AT_ONCE, from += AT_ONCE * pitch)
        for (i64 c = 0; c < columns; c++) {
            Total total = totals[c];
            UNROLLED_FOR (int r = 0; r < AT_ONCE; r++)
                total = combine(total, term(from[r * pitch + c]));
            totals[c] = total;
        }
    for (; rows > 0; rows--, from += pitch)
        for (i64 c = 0; c < columns; c++) totals[c] = combine(totals[c], term(from[c]));
}
