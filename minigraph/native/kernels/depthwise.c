/* Convolution with one filter for each channel, and its weights' gradient. The lanes are channels,
 * which a tile across filters could not use. Weights are packed as [tap][channel]. There are at
 * least LANES channels, so the last vector can overlap the one before.
 */
#include "rows.h"
#include "taps.h"

enum { PIXELS = 4, VECTORS = 2 }; /* enough sums at once to hide the latency of their additions */

typedef struct {
    ConvolveArgs shape;
    i64 batch; /* pixels that are in scratch at once */
    i64 sums_at;
    TapSpace taps;
    Rows epilogue;
} DepthwiseArgs;

typedef struct {
    ConvolveArgs shape;
    i64 batch;     /* pixels that are summed in registers */
    Matrix totals; /* [tap][channel] */
    TapSpace taps;
} DepthwiseWeightArgs;

INLINE void filter(const Taps *taps, i64 pixels, i64 first, i64 c, const ITEM *weights, ITEM *sums,
                   const int rows, const int vectors) {
    const i64 channels = taps->depth;
    Vector tile[PIXELS][VECTORS];
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++) tile[r][v] = (Vector){0};
    const DATA *const *reads = taps->reads + first;
    for (i64 tap = 0; tap < taps->count; tap++, reads += pixels, weights += channels)
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                tile[r][v] += load_data(reads[r] + c + v * LANES) * load(weights + c + v * LANES);
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            store(sums + (first + r) * channels + c + v * LANES, tile[r][v]);
}

INLINE void filter_pixels(const Taps *taps, i64 pixels, i64 first, const ITEM *weights, ITEM *sums,
                          const int rows) {
    i64 c = 0;
    for (; c + VECTORS * LANES <= taps->depth; c += VECTORS * LANES)
        filter(taps, pixels, first, c, weights, sums, rows, VECTORS);
    for (; c < taps->depth; c += LANES)
        filter(taps, pixels, first, least(c, taps->depth - LANES), weights, sums, rows, 1);
}

/* The operands are the data, the packed weights, and the epilogue's. */
void depthwise(const void *arguments, void *const *operands, i64 chunk, void *scratch) {
    const DepthwiseArgs *own = arguments;
    const ConvolveArgs *args = &own->shape;
    const Span pixels = take_span(&chunk, args->pixels, args->pixels_per_chunk);
    ITEM *sums = piece(scratch, own->sums_at);
    const Taps taps = new_taps(args, &own->taps, args->groups, scratch);

    for (i64 done = 0; done < pixels.count; done += own->batch) {
        const i64 first = pixels.first + done, count = least(own->batch, pixels.count - done);
        point(&taps, operands[0], first, count);
        i64 p = 0;
        for (; p + PIXELS <= count; p += PIXELS)
            filter_pixels(&taps, count, p, operands[1], sums, PIXELS);
        for (; p < count; p++) filter_pixels(&taps, count, p, operands[1], sums, 1);
        run_epilogue(&own->epilogue, sums, args->groups, operands + 2,
                     (Box){first, count, 0, args->groups});
    }
}

/* Add to the totals of `rows` taps, which start at `tap`, and of some vectors of channels. */
INLINE void correlate(const Taps *taps, i64 pixels, i64 tap, i64 c, const ITEM *head, ITEM *totals,
                      i64 pitch, const int rows, const int vectors) {
    const i64 channels = taps->depth, at = least(c, channels - LANES);
    Vector tile[PIXELS][VECTORS];
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++) tile[r][v] = (Vector){0};
    const DATA *const *reads = taps->reads + tap * pixels;
    for (i64 p = 0; p < pixels; p++, head += channels)
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                tile[r][v] +=
                    load_data(reads[r * pixels + p] + at + v * LANES) * load(head + at + v * LANES);
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            *(Vector *)(totals + (tap + r) * pitch + c + v * LANES) += tile[r][v];
}

INLINE void correlate_taps(const Taps *taps, i64 pixels, i64 c, const ITEM *head, ITEM *totals,
                           i64 pitch, const int vectors) {
    i64 tap = 0;
    for (; tap + 3 <= taps->count; tap += 3)
        correlate(taps, pixels, tap, c, head, totals, pitch, 3, vectors);
    for (; tap < taps->count; tap++)
        correlate(taps, pixels, tap, c, head, totals, pitch, 1, vectors);
}

/* The operands are the data, the output's gradient, and the result: (parts, channels, taps). */
void depthwise_weight(const void *arguments, void *const *operands, i64 chunk, void *scratch) {
    const DepthwiseWeightArgs *own = arguments;
    const ConvolveArgs *args = &own->shape;
    const i64 channels = args->groups, size = count_taps(args), pitch = own->totals.pitch;
    ITEM *result = (ITEM *)operands[2] + chunk * channels * size;
    const Span pixels = take_span(&chunk, args->pixels, args->pixels_per_chunk);
    ITEM *totals = piece(scratch, own->totals.at);
    const Taps taps = new_taps(args, &own->taps, channels, scratch);
    memset(totals, 0, size * pitch * sizeof(ITEM));

    for (i64 done = 0; done < pixels.count; done += own->batch) {
        const i64 first = pixels.first + done, count = least(own->batch, pixels.count - done);
        const ITEM *head = (const ITEM *)operands[1] + first * channels;
        point(&taps, operands[0], first, count);
        i64 c = 0;
        for (; c + VECTORS * LANES <= channels; c += VECTORS * LANES)
            correlate_taps(&taps, count, c, head, totals, pitch, VECTORS);
        for (; c < channels; c += LANES) correlate_taps(&taps, count, c, head, totals, pitch, 1);
    }
    /* The totals of an overlapping last vector lie after those of the whole vectors. */
    const i64 whole = channels / LANES * LANES, moved = whole + LANES - channels;
    for (i64 c = 0; c < channels; c++)
        for (i64 tap = 0; tap < size; tap++)
            result[c * size + tap] = totals[tap * pitch + (c < whole ? c : c + moved)];
}
