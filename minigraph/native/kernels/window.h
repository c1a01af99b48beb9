/* What the two layouts of pooling share: windows worked out side by side, in vector lanes.
 *
 * Every lane has the same list of taps, and a tap's values are contiguous across the lanes.
 * Define STRIDE (along the width), BACKWARD or not, and what pooling.h needs.
 */
#include "kernel.h"
#include "pooling.h"
#include "lanes.h"

enum { GROUP = MOST_VECTORS };

/* The layout of each plane that window_first.c stages: a tile, and the border that its windows
 * reach. Rows are `pitch` items apart, and `size` includes slack for the last group of vectors. */
typedef struct {
    i64 extra_rows, extra_columns, pitch, size;
} Planes;

typedef struct {
    Axis depth, height, width;
    i64 inner, count_padding, store, source_size;
    i64 tiles, tiles_per_chunk;
    i64 tile_rows, tile_columns;
    i64 taps_at;
    /* Backward, window_last.c keeps a list of taps, and its length, for each phase of the stride.
     */
    i64 taps_per_phase, counts_at;
    /* The rest is for window_first.c. */
    Planes planes;
    i64 first_output; /* the first output, perhaps negative, whose window could hold column 0 */
    i64 phases_at;    /* planes of the input, or of its gradient */
    i64 outputs_at, winners_at; /* planes of the output or its gradient, and of the winning taps */
    i64 per_column_at;
} WindowArgs;

typedef struct {
    i64 offset;
    Word number;
    Real scale;
} Tap;

INLINE Word tap_number(const WindowArgs *args, i64 d, i64 h, i64 w) {
    return (Word)((d * args->height.kernel + h) * args->width.kernel + w);
}

/* How many elements a window averages over its depth and height. */
INLINE Real averaged_area(const WindowArgs *args, i64 z, i64 y) {
    return (Real)(averaged(&args->depth, z, args->count_padding) *
                  averaged(&args->height, y, args->count_padding));
}

/* Copy the arguments, so that the compiler knows that no store can change them. */
INLINE WindowArgs read_args(const void *block, const void *result) {
    WindowArgs args = *(const WindowArgs *)block;
    if (args.store == STORE_STREAM && (uintptr_t)result % CACHE_LINE) args.store = STORE_WRITE;
    return args;
}

static const Real PADDING = KIND == POOL_MAX ? -INFINITY : 0;

/* Take one more tap into a running result. This is `beats`, for vectors. */
INLINE void pool_tap(Reals *result, Words *winner, Reals value, Word number) {
    if (KIND != POOL_MAX) {
        *result += value;
        return;
    }
#ifdef GCC_AVX512
    enum { EQUAL = 0, NOT_LESS_OR_EQUAL = 6, NO_ROUNDING = 4 };
    if (sizeof(Real) == 4) {
        typedef float Floats __attribute__((vector_size(64)));
        typedef int Ints __attribute__((vector_size(64)));
        const Floats best = (Floats)*result, item = (Floats)value;
        uint16_t wins = __builtin_ia32_cmpps512_mask(best, best, EQUAL, 0xffff, NO_ROUNDING);
        wins = __builtin_ia32_cmpps512_mask(item, best, NOT_LESS_OR_EQUAL, wins, NO_ROUNDING);
        *result = (Reals)__builtin_ia32_blendmps_512_mask(best, item, wins);
        *winner =
            (Words)__builtin_ia32_blendmd_512_mask((Ints)*winner, (int)number + (Ints){0}, wins);
        return;
    }
#endif
    Words loses = (value <= *result) | (*result != *result);
    *winner = choose_words(loses, *winner, number + (Words){0});
    *result = choose(loses, *result, value);
}

/* What an output's gradient gives to the input under one of its taps. */
INLINE Reals share_of(Reals head, Words winner, Word number) {
    if (KIND != POOL_MAX) return head;
    return (Reals)((Words)head & (winner == number));
}
