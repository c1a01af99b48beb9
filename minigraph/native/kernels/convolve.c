/* Channels-last convolution, and dense layers.
 *
 * A chunk is a run of pixels by a run of blocks of filters. Its sums accumulate in scratch, and
 * the epilogue writes them out. Weights are packed as [group][block][tap][channel][filter], and
 * padded with zeros to whole blocks. They are taken a panel at a time, which stays in the
 * first-level cache.
 */
#include "rows.h"
#include "taps.h"

typedef struct {
    ConvolveArgs shape;
    Multiply *multiply;
    i64 blocks_per_chunk;
    i64 panel_steps; /* the most rows of weights in a panel */
    Matrix sums;     /* [pixel][filter] */
    TapSpace taps;
    Rows epilogue;
} DirectArgs;

/* The operands are the data, the packed weights, and the epilogue's. */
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

    const i64 block_size = taps.count * taps.depth * width;
    const ITEM *weights = (const ITEM *)operands[1] + (group * blocks + first_block) * block_size;
    const i64 depth = divide_up(taps.depth, divide_up(taps.depth, direct->panel_steps));
    const i64 together = depth < taps.depth ? 1 : direct->panel_steps / depth;
    Product product = {.count = pixels, .step = 1, .panel_pitch = width, .sums_pitch = pitch};
    for (i64 tap = 0; tap < taps.count; tap += together)
        for (i64 skip = 0; skip < taps.depth; skip += depth) {
            product.rows = taps.reads + tap * pixels;
            product.taps = least(together, taps.count - tap);
            product.skip = skip;
            product.depth = least(depth, taps.depth - skip);
            product.mode = tap || skip ? RESUME : START;
            const ITEM *panels = weights + (tap * taps.depth + skip) * width;
            const i64 size = product.taps * product.depth * width;
            product.ahead = spread_over(&product, NULL, size * sizeof(ITEM));
            for (i64 filter = 0; filter < filters; filter += width) {
                product.panel = panels + filter / width * block_size;
                product.vectors = divide_up(least(width, filters - filter), LANES);
                product.sums = sums + filter;
                product.ahead.start =
                    filter + width < filters ? product.panel + block_size : panels + size;
                direct->multiply(&product);
            }
        }
    const Box box = {first, pixels, group * args->filters + first_block * width, filters};
    run_epilogue(&direct->epilogue, sums, pitch, operands + 2, box);
}
