/* What the two layouts of pooling share: windows worked out side by side, in vector lanes.
 *
 * Every lane has the same list of taps, and a tap's values are contiguous across the lanes. Define
 * STRIDE (along the width), what pooling.h needs, and the types that the taps read: TapValue, with
 * TAP_VALUE(x) to make it Real, and TapWinner.
 */

enum { NARROW = VECTOR_BYTES / sizeof(Real), WIDE = 4 * NARROW };

typedef struct {
    Axis depth, height, width;
    i64 inner, count_padding, add;
    i64 tiles, tiles_per_chunk;
    i64 tile_rows, tile_columns;
} WindowArgs;

typedef struct {
    i64 offset;
    i32 number;
    Real scale; /* backward for an average, if the values are not scaled already */
} Tap;

INLINE i32 tap_number(const WindowArgs *args, i64 d, i64 h, i64 w) {
    return (i32)((d * args->height.kernel + h) * args->width.kernel + w);
}

/* Forward. A lane where nothing beats -inf has the winner `first`. */
INLINE void pool_lanes(const int lanes, const TapValue *base, const Tap *taps, i64 count, i32 first,
                       Real *restrict results, i32 *restrict winners) {
    Real result[WIDE];
    i32 winner[WIDE];
    for (int l = 0; l < lanes; l++) result[l] = KIND == POOL_MAX ? -INFINITY : 0, winner[l] = first;
    for (const Tap *tap = taps; tap < taps + count; tap++) {
        const TapValue *values = base + tap->offset;
        const i32 number = tap->number;
        VECTOR_LOOP for (int l = 0; l < lanes; l++) {
            Real value = TAP_VALUE(values[l]);
            bool wins = beats(value, result[l]);
            winner[l] = wins ? number : winner[l];
            result[l] = KIND != POOL_MAX ? result[l] + value : wins ? value : result[l];
        }
    }
    for (int l = 0; l < lanes; l++) results[l] = result[l];
    if (winners)
        for (int l = 0; l < lanes; l++) winners[l] = winner[l];
}

/* Backward. Each tap is an output whose window holds the lane's input. */
INLINE void unpool_lanes(const int lanes, const TapValue *base, const TapWinner *winners,
                         const Tap *taps, i64 count, const bool scaled, Real *restrict results) {
    Real result[WIDE];
    for (int l = 0; l < lanes; l++) result[l] = 0;
    for (const Tap *tap = taps; tap < taps + count; tap++) {
        const i64 offset = tap->offset;
        const i32 number = tap->number;
        const Real scale = scaled ? tap->scale : 1;
        VECTOR_LOOP for (int l = 0; l < lanes; l++) {
            Real share = TAP_VALUE(base[offset + l]) * scale;
            result[l] += KIND != POOL_MAX || winners[offset + l] == number ? share : 0;
        }
    }
    for (int l = 0; l < lanes; l++) results[l] = result[l];
}
