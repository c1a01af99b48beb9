/* Reduce each span of the middle axis of (outer, count, inner). See reduction.h for the order. */
#include "columns.h"

typedef struct {
    i64 count, inner, span, tiles, tiles_per_chunk;
} ReduceArgs;

#ifdef GIVES_POSITION

static void reduce_tile(Result *restrict to, const ITEM *from, i64 count, i64 columns, i64 inner) {
    Total best[TILE_COLUMNS];
    for (i64 c = 0; c < columns; c++) best[c] = from[c], to[c] = 0;
    for (i64 i = 1; i < count; i++)
        for (i64 c = 0; c < columns; c++) {
            bool wins = beats(from[i * inner + c], best[c]);
            best[c] = wins ? from[i * inner + c] : best[c];
            to[c] = wins ? i : to[c];
        }
}

#else

INLINE Total reduce_row(const ITEM *from, i64 count) {
    Total lanes[REDUCTION_LANES];
    for (int lane = 0; lane < REDUCTION_LANES; lane++) lanes[lane] = IDENTITY;
    i64 i = 0;
#if defined(REDUCE_MAX) || defined(REDUCE_MIN)
    /* Extremes may be grouped in any way, and this way waits less for each comparison. */
    for (; i + 4 * REDUCTION_LANES <= count; i += 4 * REDUCTION_LANES) {
        Total group[REDUCTION_LANES];
        memcpy(group, from + i, sizeof group);
        UNROLLED_FOR (int n = 1; n < 4; n++)
            ROLLED_FOR (int lane = 0; lane < REDUCTION_LANES; lane++)
                group[lane] = combine(group[lane], from[i + n * REDUCTION_LANES + lane]);
        ROLLED_FOR (int lane = 0; lane < REDUCTION_LANES; lane++)
            lanes[lane] = combine(lanes[lane], group[lane]);
    }
#endif
    for (; i + REDUCTION_LANES <= count; i += REDUCTION_LANES)
        for (int lane = 0; lane < REDUCTION_LANES; lane++)
            lanes[lane] = combine(lanes[lane], term(from[i + lane]));
    for (int lane = 0; lane < count - i; lane++)
        lanes[lane] = combine(lanes[lane], term(from[i + lane]));
    UNROLLED_FOR (int level = 1; level <= 5; level++)
        for (int lane = 0, half = REDUCTION_LANES >> level; lane < half; lane++)
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
    return lanes[0];
}

static void reduce_tile(Result *restrict to, const ITEM *from, i64 count, i64 columns, i64 inner) {
    if (inner == 1) {
        *to = (Result)reduce_row(from, count);
        return;
    }
    Total totals[TILE_COLUMNS];
    for (i64 c = 0; c < columns; c++) totals[c] = IDENTITY;
    combine_rows(totals, from, count, columns, inner);
    for (i64 c = 0; c < columns; c++) to[c] = (Result)totals[c];
}

#endif

void reduce(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const ReduceArgs *args = block;
    const i64 count = args->count, inner = args->inner, spans = divide_up(count, args->span);
    const i64 begin = chunk * args->tiles_per_chunk;
    (void)scratch;

    for (i64 tile = begin; tile < least(begin + args->tiles_per_chunk, args->tiles); tile++) {
        i64 outer = tile;
        i64 column = take_digit(&outer, divide_up(inner, TILE_COLUMNS)) * TILE_COLUMNS;
        i64 span = take_digit(&outer, spans), first = span * args->span;
        reduce_tile((Result *)operands[1] + (outer * spans + span) * inner + column,
                    (const ITEM *)operands[0] + (outer * count + first) * inner + column,
                    least(args->span, count - first), least(TILE_COLUMNS, inner - column), inner);
    }
}
