/* Convolution with one filter for each channel, and its weights' gradient. The lanes are channels,
 * which a tile across filters could not use. Weights are packed as [tap][channel].
 */
#include "tile.h"

typedef struct {
    const ITEM *data;
    i64 weights; /* where its weights start */
} Tap;

/* List the taps of an output pixel. Those over the padding read zeros. */
INLINE i64 list_taps(const ConvolveArgs *args, const ITEM *data, const Pixel *pixel,
                     const ITEM *zeros, Tap *taps) {
    const Axis *width = &args->width;
    i64 count = 0;
    for (i64 d = 0; d < args->depth.kernel; d++)
        for (i64 h = 0; h < args->height.kernel; h++) {
            const i64 row = input_row(args, pixel, d, h), size = row < 0 ? 0 : width->size;
            i64 x = pixel->x * width->stride - width->pad;
            for (i64 w = 0; w < width->kernel; w++, x += width->dilation, count++)
                taps[count] = (Tap){within(x, size) ? data + (row + x) * args->groups : zeros,
                                    count * args->groups};
        }
    return count;
}

INLINE void filter(const Tap *taps, i64 count, const ITEM *weights, const ITEM *bias, ITEM *output,
                   i64 c, const int vectors) {
    Vector sums[MAX_VECTORS];
    UNROLLED_FOR (int v = 0; v < vectors; v++) sums[v] = (Vector){0};
    for (const Tap *tap = taps; tap < taps + count; tap++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            sums[v] += ((const Vector *)(tap->data + c))[v] *
                       ((const Vector *)(weights + tap->weights + c))[v];
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        ((Vector *)(output + c))[v] = sums[v] + ((const Vector *)(bias + c))[v];
}

/* The operands are the data, the packed weights, the bias or NULL, and the output. There are at
 * least LANES channels, so the last vector can move back to fit. */
void depthwise(const void *arguments, void *const *operands, i64 chunk, void *scratch) {
    const ConvolveArgs args = *(const ConvolveArgs *)arguments;
    const i64 channels = args.groups, first = chunk * args.pixels_per_chunk;
    ITEM *zeros = memset(scratch, 0, channels * sizeof(ITEM));
    Tap *taps = (Tap *)(zeros + divide_up(channels, 2) * 2);
    const ITEM *weights = operands[1], *bias = operands[2] ? operands[2] : zeros;

    Pixel pixel = pixel_at(&args, first);
    for (i64 p = first; p < least(first + args.pixels_per_chunk, args.pixels);
         p++, advance(&args, &pixel)) {
        const i64 count = list_taps(&args, operands[0], &pixel, zeros, taps);
        ITEM *output = (ITEM *)operands[3] + p * channels;
        i64 c = 0;
        for (; c + MAX_VECTORS * LANES <= channels; c += MAX_VECTORS * LANES)
            filter(taps, count, weights, bias, output, c, MAX_VECTORS);
        for (; c < channels; c += LANES)
            filter(taps, count, weights, bias, output, least(c, channels - LANES), 1);
    }
}

/* The operands are the data, the output's gradient, and the result: (parts, channels, taps). */
void depthwise_weight(const void *arguments, void *const *operands, i64 part, void *scratch) {
    const ConvolveArgs args = *(const ConvolveArgs *)arguments;
    const i64 count = args.depth.kernel * args.height.kernel * args.width.kernel;
    const i64 channels = args.groups, first = part * args.pixels_per_chunk;
    ITEM *totals = memset(scratch, 0, (count + 1) * channels * sizeof(ITEM));
    const ITEM *zeros = totals + count * channels;
    Tap *taps = (Tap *)(totals + divide_up((count + 1) * channels, 2) * 2);

    Pixel pixel = pixel_at(&args, first);
    for (i64 p = first; p < least(first + args.pixels_per_chunk, args.pixels);
         p++, advance(&args, &pixel)) {
        list_taps(&args, operands[0], &pixel, zeros, taps);
        const ITEM *head = (const ITEM *)operands[1] + p * channels;
        for (const Tap *tap = taps; tap < taps + count; tap++) {
            ITEM *total = totals + tap->weights;
            const ITEM *data = tap->data;
            i64 c = 0;
            for (; c + LANES <= channels; c += LANES)
                *(Vector *)(total + c) += *(const Vector *)(data + c) * *(const Vector *)(head + c);
            for (; c < channels; c++) total[c] += data[c] * head[c];
        }
    }
    ITEM *result = (ITEM *)operands[2] + part * channels * count;
    for (i64 c = 0; c < channels; c++)
        for (i64 tap = 0; tap < count; tap++) result[c * count + tap] = totals[tap * channels + c];
}
