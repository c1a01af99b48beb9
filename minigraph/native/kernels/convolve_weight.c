/* The gradient of a convolution's weights: over all pixels, the output's gradient times the patch
 * of data there.
 *
 * A chunk sums one part of the pixels, for a run of filters and a run of channels. The result is
 * (parts, filters, channels, taps), and the parts are summed later. Both factors are copied to
 * scratch a batch of pixels at a time, since their own pitches would cause cache conflicts.
 * Factors in bfloat16 are paired on the way: an item of the copy holds two neighbouring pixels.
 */
#include "taps.h"

typedef struct {
    ConvolveArgs shape;
    Multiply *multiply;
    i64 channels_per_chunk, filters_per_chunk, batch;
    Matrix totals, patches; /* [filter][item] and [pixel][item], with the same pitch */
    Matrix heads;           /* [pixel][filter] */
    i64 rows_at;            /* a pointer for each filter */
    TapSpace taps;
} WeightArgs;

enum { PIXELS_PER_ITEM = sizeof(ITEM) / sizeof(DATA) };

/* Copy one pixel's run, or pair it with the next pixel's, which is NULL past the last. */
INLINE void copy_pixels(ITEM *restrict to, const DATA *from, const DATA *next, i64 count) {
    if (PIXELS_PER_ITEM == 1) return copy_items(to, (const ITEM *)from, count);
    uint32_t *restrict pairs = (uint32_t *)to;
    if (next)
        for (i64 i = 0; i < count; i++) pairs[i] = (uint32_t)from[i] | (uint32_t)next[i] << 16;
    else
        for (i64 i = 0; i < count; i++) pairs[i] = (uint32_t)from[i];
}

/* From [tap][channel] to [channel][tap]. */
static void store_filter(ITEM *to, const ITEM *from, i64 channels, i64 taps) {
    if (taps == 1) return copy_items(to, from, channels);
    for (i64 tap = 0; tap < taps; tap++)
        for (i64 c = 0; c < channels; c++) to[c * taps + tap] = from[tap * channels + c];
}

/* Prefetch a row of the next batch for each step of a product, spread over `turns` products. */
INLINE Ahead rows_ahead(const Product *product, const DATA *start, i64 length, i64 pitch, i64 turn,
                        i64 turns) {
    const i64 rows = divide_up(product->depth * PIXELS_PER_ITEM, turns);
    const i64 each = divide_up(rows, divide_up(product->count, TILE_ROWS));
    const i64 bytes = ((each - 1) * pitch + length) * sizeof(DATA);
    return (Ahead){beyond(start, turn * rows * pitch),
                   least(divide_up(bytes, product->depth), CACHE_LINE), each * pitch * sizeof(DATA),
                   divide_up(rows, each)};
}

/* The operands are the data, the output's gradient, and the result. */
void convolve_weight(const void *arguments, void *const *operands, i64 chunk, void *scratch) {
    const WeightArgs *own = arguments;
    const ConvolveArgs *args = &own->shape;
    const Span c = take_span(&chunk, args->channels, own->channels_per_chunk);
    const Span f = take_span(&chunk, args->filters, own->filters_per_chunk);
    const i64 group = take_digit(&chunk, args->groups), part = chunk;
    const Span pixels = take_span(&chunk, args->pixels, args->pixels_per_chunk);
    const i64 all_filters = args->groups * args->filters, filter = group * args->filters + f.first;
    const DATA *data = (const DATA *)operands[0] + group * args->channels + c.first;

    const i64 data_pitch = args->width.stride * args->pixel_stride;
    const i64 patch = count_taps(args) * c.count, width = args->vectors * LANES;
    const i64 pitch = own->patches.pitch, head_pitch = own->heads.pitch;
    ITEM *totals = piece(scratch, own->totals.at), *patches = piece(scratch, own->patches.at);
    ITEM *heads = piece(scratch, own->heads.at);
    const ITEM **rows = piece(scratch, own->rows_at);
    const Taps taps = new_taps(args, &own->taps, c.count, scratch);
    for (i64 r = 0; r < f.count; r++) rows[r] = heads + r;
    for (i64 p = 0; patch % LANES && p * PIXELS_PER_ITEM < own->batch; p++)
        store(patches + p * pitch + patch / LANES * LANES, (Vector){0});

    Product product = {.rows = rows, .count = f.count, .taps = 1, .step = head_pitch};
    product.panel_pitch = product.sums_pitch = pitch;
    for (i64 done = 0; done < pixels.count; done += own->batch) {
        const i64 first = pixels.first + done, count = least(own->batch, pixels.count - done);
        const DATA *head = (const DATA *)operands[1] + first * all_filters + filter;
        point(&taps, data, first, count);
        for (i64 p = 0, row = 0; p < count; p += PIXELS_PER_ITEM, row++) {
            const bool has_next = p + 1 < count;
            const DATA *from = head + p * all_filters, **reads = taps.reads + p;
            copy_pixels(heads + row * head_pitch, from, has_next ? from + all_filters : NULL,
                        f.count);
            for (i64 tap = 0; tap < taps.count; tap++, reads += count)
                copy_pixels(patches + row * pitch + tap * taps.depth, reads[0],
                            has_next ? reads[1] : NULL, taps.depth);
        }
        const DATA *next_head = beyond(head, count * all_filters);
        const DATA *next_data = taps.reads[taps.count * count - 1];
        const i64 panels = divide_up(patch, width), half = divide_up(panels, 2);
        product.depth = divide_up(count, PIXELS_PER_ITEM);
        product.mode = done ? ADD : START;
        for (i64 n = 0, item = 0; n < panels; n++, item += width) {
            product.panel = patches + item;
            product.vectors = divide_up(least(width, patch - item), LANES);
            product.sums = totals + item;
            product.ahead =
                n < half
                    ? rows_ahead(&product, next_head, f.count, all_filters, n, half)
                    : rows_ahead(&product, next_data, c.count, data_pitch, n - half, panels - half);
            own->multiply(&product);
        }
    }

    const i64 size = count_taps(args);
    for (i64 r = 0; r < f.count; r++) {
        const i64 at = ((part * all_filters + filter + r) * args->channels + c.first) * size;
        store_filter((ITEM *)operands[2] + at, totals + r * pitch, c.count, size);
    }
}
