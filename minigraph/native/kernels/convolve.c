/* Channels-last convolution, dense layers, and the steps of a scan.
 *
 * A chunk is a run of pixels by a run of blocks of filters. Its sums accumulate in scratch, and the
 * epilogue writes them out. Weights are packed as [group][gate][block][tap][channel][filter]. They
 * are taken a panel at a time, which stays in the first-level cache.
 *
 * A long sum is divided into spans of its terms. Each is summed from zero, and added to a total in
 * float64. The spans follow from the shapes, and the panels within one do not change its order.
 */
#include "rows.h"
#include "taps.h"

typedef struct {
    ConvolveArgs shape;
    Multiply *multiply;
    i64 gates; /* the sets of weights. Each gives the epilogue one input. */
    i64 blocks_per_chunk;
    i64 panel_steps; /* the most rows of weights in a panel */
    /* The length of a row of weights. If it is less than a vector, the spare lanes read the rows
     * that follow, and their sums are ignored. */
    i64 weights_pitch;
    i64 span_taps, span_depth; /* the pointers in a span, and the items that it takes from each */
    i64 totals_at;             /* laid out as the sums are, if there are several spans */
    Matrix sums;               /* [pixel][gate][filter] */
    TapSpace taps;
    Rows epilogue;
    /* The chunk that starts at pixel p first reads about `lead + p * bytes_per_pixel` bytes into
     * the last operand. That is the data, or the input of a kernel that makes the data. */
    f64 bytes_per_pixel;
    i64 lead;
} DirectArgs;

typedef struct {
    Taps taps;
    const ITEM *weights, *next; /* `next` is what this thread is likely to multiply by afterwards */
    ITEM *sums;
    i64 pixels, filters;
    Prefetch *prefetch;
} Chunk;

INLINE i64 count_block_items(const DirectArgs *direct) {
    return count_taps(&direct->shape) * direct->shape.channels * direct->weights_pitch;
}

/* Set the chunk's sums to those over some pointers, and over some items behind each. */
static void sum_span(const DirectArgs *direct, const Chunk *chunk, Span pointers, Span items) {
    const i64 width = direct->shape.vectors * LANES, pitch = direct->weights_pitch;
    const i64 block_size = count_block_items(direct), filters = chunk->filters;
    const i64 depth = divide_up(items.count, divide_up(items.count, direct->panel_steps));
    const i64 together = depth < items.count ? 1 : direct->panel_steps / depth;
    Product product = {
        .count = chunk->pixels, .step = 1, .panel_pitch = pitch, .sums_pitch = direct->sums.pitch};
    product.prefetch = chunk->prefetch;
    for (i64 t = 0; t < pointers.count; t += together)
        for (i64 k = 0; k < items.count; k += depth) {
            const i64 tap = pointers.first + t;
            product.rows = chunk->taps.reads + tap * chunk->pixels;
            product.taps = least(together, pointers.count - t);
            product.skip = items.first + k;
            product.depth = least(depth, items.count - k);
            product.mode = t || k ? RESUME : START;
            const ITEM *panels = chunk->weights + (tap * chunk->taps.depth + product.skip) * pitch;
            const i64 size = product.taps * product.depth * pitch;
            const bool is_last = tap + product.taps == chunk->taps.count &&
                                 product.skip + product.depth == chunk->taps.depth;
            const ITEM *following = is_last ? chunk->next : panels + size;
            product.ahead = spread_over(&product, NULL, size * sizeof(ITEM));
            for (i64 filter = 0; filter < filters; filter += width) {
                product.panel = panels + filter / width * block_size;
                product.vectors = divide_up(least(width, filters - filter), LANES);
                product.sums = chunk->sums + filter;
                product.ahead.start =
                    filter + width < filters ? product.panel + block_size : following;
                direct->multiply(&product);
            }
        }
}

static void sum_all_spans(const DirectArgs *direct, const Chunk *chunk, f64 *restrict totals) {
    const i64 pitch = direct->sums.pitch, count = chunk->taps.count, depth = chunk->taps.depth;
    memset(totals, 0, chunk->pixels * pitch * sizeof *totals);
    for (i64 tap = 0; tap < count; tap += direct->span_taps)
        for (i64 item = 0; item < depth; item += direct->span_depth) {
            sum_span(direct, chunk, (Span){tap, least(direct->span_taps, count - tap)},
                     (Span){item, least(direct->span_depth, depth - item)});
            for (i64 row = 0; row < chunk->pixels * pitch; row += pitch)
                for (i64 f = 0; f < chunk->filters; f++) totals[row + f] += chunk->sums[row + f];
        }
    for (i64 row = 0; row < chunk->pixels * pitch; row += pitch)
        for (i64 f = 0; f < chunk->filters; f++) chunk->sums[row + f] = (ITEM)totals[row + f];
}

/* The operands are the data, the packed weights, the epilogue's, and what is to be prefetched. */
void convolve(const void *arguments, void *const *operands, i64 chunk, void *scratch) {
    const DirectArgs *direct = arguments;
    const ConvolveArgs *args = &direct->shape;
    const i64 width = args->vectors * LANES, blocks = divide_up(args->filters, width);
    const i64 each = direct->blocks_per_chunk;
    const i64 first_block = take_digit(&chunk, divide_up(blocks, each)) * each;
    const i64 group = take_digit(&chunk, args->groups), first = chunk * args->pixels_per_chunk;
    const i64 pixels = least(args->pixels_per_chunk, args->pixels - first);
    const i64 filters = least(each * width, args->filters - first_block * width);

    const i64 pitch = direct->sums.pitch;
    ITEM *sums = piece(scratch, direct->sums.at);
    const Taps taps = new_taps(args, &direct->taps, args->channels, scratch);
    point(&taps, (const ITEM *)operands[0] + group * args->channels, first, pixels);

    const Box box = {first, pixels, group * args->filters + first_block * width, filters};
    Prefetch prefetch;
    start_prefetch(&prefetch);
    prefetch_epilogue(&prefetch, &direct->epilogue, direct->gates, operands + 2, box);
    if (direct->bytes_per_pixel && !box.column) {
        const void *source = operands[2 + direct->epilogue.count - direct->gates];
        const i64 next = direct->lead + (i64)((first + pixels) * direct->bytes_per_pixel);
        const i64 bytes = (i64)(pixels * direct->bytes_per_pixel) + 1;
        add_block(&prefetch, (uintptr_t)source + next, 1, bytes, 0);
    }
    const i64 panels = divide_up(taps.count * taps.depth, direct->panel_steps);
    spread_prefetch(&prefetch, divide_up(pixels, TILE_ROWS) * divide_up(filters, width) * panels *
                                   direct->gates);

    void *gates[MAX_ROW_OPERANDS];
    const i64 block_items = count_block_items(direct), gate_items = blocks * block_items;
    const ITEM *all = (const ITEM *)operands[1] + group * direct->gates * gate_items;
    const ITEM *next_chunk =
        all + (first_block + each < blocks ? first_block + each : 0) * block_items;
    for (i64 gate = 0; gate < direct->gates; gate++) {
        const ITEM *weights = all + gate * gate_items + first_block * block_items;
        const ITEM *next = gate + 1 < direct->gates ? weights + gate_items : next_chunk;
        const Chunk own = {taps,   weights, next,     sums + gate * each * width,
                           pixels, filters, &prefetch};
        if (direct->span_taps < taps.count || direct->span_depth < taps.depth)
            sum_all_spans(direct, &own, piece(scratch, direct->totals_at));
        else
            sum_span(direct, &own, (Span){0, taps.count}, (Span){0, taps.depth});
        gates[gate] = own.sums;
    }
    run_gated_epilogue(&direct->epilogue, gates, direct->gates, pitch, operands + 2, box);
}
