/* The gradient of a convolution's weights: over all pixels, each patch of the data times the
 * output's gradient there.
 *
 * A chunk sums some pixels, for one block of filters and one stretch of the patch. The result is
 * (parts, filters, channels, taps), where the parts are the runs of pixels, to be summed later.
 */
#include "tile.h"

enum { STRETCH = 96, BATCH = 64 }; /* items of a patch, and pixels, that are in scratch at once */

/* Items of a patch that lie together in memory: they start `skip` items into tap (d, h, w). */
typedef struct {
    i64 d, h, w, skip, length;
} Run;

static i64 list_runs(const ConvolveArgs *args, i64 first, i64 end, Run *runs) {
    const bool rows_are_dense = args->groups == 1 && args->width.dilation == 1;
    i64 count = 0;
    while (first < end) {
        i64 d = first, skip = take_digit(&d, args->channels),
            w = take_digit(&d, args->width.kernel);
        i64 h = take_digit(&d, args->height.kernel),
            taps = rows_are_dense ? args->width.kernel - w : 1;
        runs[count] = (Run){d, h, w, skip, least(taps * args->channels - skip, end - first)};
        first += runs[count++].length;
    }
    return count;
}

INLINE void copy_patch(const ConvolveArgs *args, const ITEM *data, const Pixel *pixel,
                       const Run *runs, i64 count, ITEM *to) {
    const Axis *width = &args->width;
    for (const Run *run = runs; run < runs + count; to += run++->length) {
        const i64 row = input_row(args, pixel, run->d, run->h);
        const i64 x = pixel->x * width->stride + run->w * width->dilation - width->pad;
        const i64 at = x * args->pixel_stride + run->skip;
        const i64 size = row < 0 ? 0 : width->size * args->pixel_stride;
        const i64 begin = most(-at, 0), end = least(size - at, run->length);
        if (end - begin < run->length) memset(to, 0, run->length * sizeof *to);
        if (begin < end)
            memcpy(to + begin, data + row * args->pixel_stride + at + begin,
                   (end - begin) * sizeof *to);
    }
}

INLINE void multiply(const ITEM *patches, const Vector *heads, i64 pixels, i64 length,
                     Vector *totals, const int rows, const int vectors) {
    for (i64 first = 0; first < length; first += rows, totals += rows * vectors) {
        Vector sums[MAX_ROWS][MAX_VECTORS];
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int v = 0; v < vectors; v++) sums[r][v] = (Vector){0};
        for (i64 p = 0; p < pixels; p++)
            UNROLLED_FOR (int r = 0; r < rows; r++)
                UNROLLED_FOR (int v = 0; v < vectors; v++)
                    sums[r][v] += heads[p * vectors + v] * patches[p * STRETCH + first + r];
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int v = 0; v < vectors; v++) totals[r * vectors + v] += sums[r][v];
    }
}

#define MULTIPLY(n) multiply(patches, (Vector *)heads, pixels, length, (Vector *)totals, ROWS(n), n)

/* The operands are the data, the output's gradient, and the result. */
void convolve_weight(const void *arguments, void *const *operands, i64 chunk, void *scratch) {
    const ConvolveArgs *args = arguments;
    const i64 width = args->vectors * LANES, stride = args->groups * args->filters;
    const i64 taps = args->depth.kernel * args->height.kernel * args->width.kernel;
    const i64 patch = taps * args->channels;
    const i64 first_item = take_digit(&chunk, divide_up(patch, STRETCH)) * STRETCH;
    const i64 first_filter = take_digit(&chunk, divide_up(args->filters, width)) * width;
    const i64 group = take_digit(&chunk, args->groups), part = chunk;
    const i64 length = least(STRETCH, patch - first_item),
              kept = least(width, args->filters - first_filter);
    const i64 filter = group * args->filters + first_filter;
    const ITEM *data = (const ITEM *)operands[0] + group * args->channels;

    ITEM *totals = scratch, *heads = totals + STRETCH * width, *patches = heads + BATCH * width;
    memset(scratch, 0, ((STRETCH + BATCH) * width + BATCH * STRETCH) * sizeof(ITEM));
    Run runs[STRETCH];
    const i64 count = list_runs(args, first_item, first_item + length, runs);

    const i64 begin = part * args->pixels_per_chunk,
              end = least(begin + args->pixels_per_chunk, args->pixels);
    Pixel pixel = pixel_at(args, begin);
    for (i64 first = begin; first < end; first += BATCH) {
        const i64 pixels = least(BATCH, end - first);
        for (i64 p = 0; p < pixels; p++, advance(args, &pixel)) {
            const ITEM *head = (const ITEM *)operands[1] + (first + p) * stride + filter;
            memcpy(heads + p * width, head, kept * sizeof(ITEM));
            copy_patch(args, data, &pixel, runs, count, patches + p * STRETCH);
        }
        WITH_CONSTANT(args->vectors, MULTIPLY);
    }

    i64 places[STRETCH];
    for (i64 i = 0; i < length; i++)
        places[i] = (first_item + i) % args->channels * taps + (first_item + i) / args->channels;
    ITEM *result = (ITEM *)operands[2] + (part * stride + filter) * patch;
    for (i64 f = 0; f < kept; f++, result += patch)
        for (i64 i = 0; i < length; i++) result[places[i]] = totals[i * width + f];
}
