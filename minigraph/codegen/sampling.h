/* The sample family, for every back end. Define ITEM (f32 or f64), and one of SAMPLE, SAMPLE_MAX,
 * UNSAMPLE, UNSAMPLE_MAX and SAMPLE_WEIGHTS.
 *
 * `sample_tile` does one tile's work for `count` channels from `first`: all of them on a CPU, and
 * one on a GPU. A tile is one result. For the table's gradient it is a band of the table's rows,
 * which looks through every window for its own taps. So the sums keep their order without atomics.
 */
#include "indexing.h"

typedef struct {
    i64 height, width, inner, grids, down, across, row_taps, column_taps;
    i64 band, tiles, tiles_per_chunk;
} SampleArgs;

/* A kernel gets NULL for what it does not have. */
typedef struct {
    const ITEM *source;
    const i64 *rows, *columns;
    const ITEM *row_weights, *column_weights, *head;
    i32 *winners;
    ITEM *target, *other;
} SampleOperands;

/* `at` indexes the positions and the weights of each tap in the list numbered `list`. */
#define FOR_EACH_TAP(at, positions, list, lists, taps, size)                                \
    for (i64 at = (list); at < (lists) * (taps) && (positions)[at] < (size); at += (lists)) \
        if ((positions)[at] >= 0)
#define FOR_EACH_ROW(at, list) \
    FOR_EACH_TAP (at, x.rows, list, (args.grids * args.down), args.row_taps, args.height)
#define FOR_EACH_COLUMN(at, list) \
    FOR_EACH_TAP (at, x.columns, list, (args.grids * args.across), args.column_taps, args.width)

/* The first NaN wins, or else the first maximum. */
INLINE bool beats(ITEM value, ITEM best) { return !(value <= best) & (best == best); }
INLINE i32 as_winner(i64 pixel) { return (i32)(pixel & INT32_MAX); }

#if defined(SAMPLE) || defined(SAMPLE_MAX)

INLINE void sample_tile(SampleArgs args, SampleOperands x, i64 tile, i64 first, i64 count) {
    const i64 row_list = tile / args.across;
    const i64 column_list = row_list / args.down * args.across + tile % args.across;
    ITEM *__restrict__ to = x.target + tile * args.inner + first;
    for (i64 c = 0; c < count; c++) to[c] = 0;
#ifdef SAMPLE_MAX
    i32 *__restrict__ winners = x.winners ? x.winners + tile * args.inner + first : NULL;
    for (i64 c = 0; winners && c < count; c++) winners[c] = -1;
    bool is_first = true;
#endif
    FOR_EACH_ROW (row, row_list)
        FOR_EACH_COLUMN (column, column_list) {
            const i64 pixel = x.rows[row] * args.width + x.columns[column];
            const ITEM *from = x.source + pixel * args.inner + first;
#ifdef SAMPLE_MAX
            if (is_first) {
                for (i64 c = 0; c < count; c++) to[c] = from[c];
                for (i64 c = 0; winners && c < count; c++) winners[c] = as_winner(pixel);
            } else if (winners) {
                for (i64 c = 0; c < count; c++) {
                    const ITEM value = from[c], best = to[c];
                    const i32 winner = winners[c];
                    to[c] = beats(value, best) ? value : best;
                    winners[c] = beats(value, best) ? as_winner(pixel) : winner;
                }
            } else {
                for (i64 c = 0; c < count; c++) to[c] = beats(from[c], to[c]) ? from[c] : to[c];
            }
            is_first = false;
#else
            const ITEM weight = x.row_weights[row] * x.column_weights[column];
            for (i64 c = 0; c < count; c++) to[c] += weight * from[c];
#endif
        }
}

#elif defined(UNSAMPLE) || defined(UNSAMPLE_MAX)

INLINE void sample_tile(SampleArgs args, SampleOperands x, i64 tile, i64 first, i64 count) {
    const i64 top = tile * args.band, height = least(args.band, args.height - top);
    for (i64 pixel = top * args.width; pixel < (top + height) * args.width; pixel++)
        for (i64 c = 0; c < count; c++) x.target[pixel * args.inner + first + c] = 0;
    for (i64 grid = 0, list = 0; grid < args.grids; grid++)
        for (i64 y = 0; y < args.down; y++, list++)
            FOR_EACH_ROW (row, list)
                for (i64 i = 0; within(x.rows[row] - top, height) && i < args.across; i++)
                    FOR_EACH_COLUMN (column, grid * args.across + i) {
                        const i64 pixel = x.rows[row] * args.width + x.columns[column];
                        const i64 from = (list * args.across + i) * args.inner + first;
                        ITEM *__restrict__ to = x.target + pixel * args.inner + first;
#ifdef UNSAMPLE_MAX
                        for (i64 c = 0; c < count; c++) {
                            const ITEM share = x.source[from + c];
                            to[c] += x.winners[from + c] == as_winner(pixel) ? share : 0;
                        }
#else
                        const ITEM weight = x.row_weights[row] * x.column_weights[column];
                        for (i64 c = 0; c < count; c++) to[c] += weight * x.source[from + c];
#endif
                    }
}

#else

enum { DOT_LANES = 16 };

/* The lanes let a CPU use vectors, and still add in the same order as a GPU. */
INLINE ITEM dot(const ITEM *a, const ITEM *b, i64 count) {
    ITEM lanes[DOT_LANES] = {0}, total = 0;
    i64 c = 0;
    for (; c + DOT_LANES <= count; c += DOT_LANES)
        for (int lane = 0; lane < DOT_LANES; lane++) lanes[lane] += a[c + lane] * b[c + lane];
    if (c)
        for (int lane = 0; lane < DOT_LANES; lane++) total += lanes[lane];
    for (; c < count; c++) total += a[c] * b[c];
    return total;
}

/* This sums over the channels, so it always takes them all. Its tile is one grid. */
INLINE void sample_tile(SampleArgs args, SampleOperands x, i64 tile, i64 first, i64 count) {
    const i64 top = tile * args.down, left = tile * args.across;
    (void)first, (void)count;
    for (i64 tap = 0; tap < args.row_taps; tap++)
        for (i64 y = 0; y < args.down; y++) x.target[tap * args.grids * args.down + top + y] = 0;
    for (i64 tap = 0; tap < args.column_taps; tap++)
        for (i64 i = 0; i < args.across; i++)
            x.other[tap * args.grids * args.across + left + i] = 0;
    for (i64 y = top; y < top + args.down; y++)
        for (i64 i = 0; i < args.across; i++)
            FOR_EACH_ROW (row, y) {
                const ITEM *head = x.head + (y * args.across + i) * args.inner;
                ITEM total = x.target[row];
                FOR_EACH_COLUMN (column, left + i) {
                    const i64 pixel = x.rows[row] * args.width + x.columns[column];
                    const ITEM product = dot(head, x.source + pixel * args.inner, args.inner);
                    total += product * x.column_weights[column];
                    x.other[column] += product * x.row_weights[row];
                }
                x.target[row] = total;
            }
}

#endif
