/* Channels-last convolution, and dense layers.
 *
 * A tile of pixels by vectors of filters stays in registers. There is no im2col: each pixel has a
 * pointer for each tap, which for padding points at zeros. Weights are packed as
 * [group][block of filters][tap][channel][filter], and padded with zeros to whole blocks.
 */
#include "tile.h"

typedef struct {
    const ITEM *data, *weights, *bias; /* of this group and block */
    ITEM *output;
    const ITEM *zeros, **reads;
    i64 taps, filters; /* the filters of this block that exist */
} Block;

/* Fill in reads[tap * rows] for an output pixel. */
INLINE void point(const ConvolveArgs *args, const Block *block, const Pixel *pixel,
                  const ITEM **reads, const int rows) {
    const Axis *width = &args->width;
    for (i64 d = 0; d < args->depth.kernel; d++)
        for (i64 h = 0; h < args->height.kernel; h++) {
            const i64 row = input_row(args, pixel, d, h), size = row < 0 ? 0 : width->size;
            i64 x = pixel->x * width->stride - width->pad;
            for (i64 w = 0; w < width->kernel; w++, x += width->dilation, reads += rows)
                *reads =
                    within(x, size) ? block->data + (row + x) * args->pixel_stride : block->zeros;
        }
}

INLINE void multiply(const ConvolveArgs *args, const Block *block, ITEM *output, i64 kept_rows,
                     const int rows, const int vectors) {
    Vector sums[MAX_ROWS][MAX_VECTORS];
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++) sums[r][v] = (Vector){0};

    const Vector *weights = (const Vector *)block->weights;
    for (i64 tap = 0, channels = args->channels; tap < block->taps; tap++) {
        const ITEM *reads[MAX_ROWS];
        UNROLLED_FOR (int r = 0; r < rows; r++) reads[r] = block->reads[tap * rows + r];
        for (i64 c = 0; c < channels; c++, weights += vectors)
            UNROLLED_FOR (int r = 0; r < rows; r++)
                UNROLLED_FOR (int v = 0; v < vectors; v++) sums[r][v] += weights[v] * reads[r][c];
    }

    const i64 stride = args->groups * args->filters;
    const bool whole = kept_rows == rows && block->filters == vectors * LANES;
    ITEM spare[MAX_ROWS * MAX_VECTORS * LANES];
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            ((Vector *)(whole ? output + r * stride : spare + r * vectors * LANES))[v] =
                sums[r][v] + ((const Vector *)block->bias)[v];
    for (i64 r = 0; !whole && r < kept_rows; r++)
        memcpy(output + r * stride, spare + r * vectors * LANES, block->filters * sizeof(ITEM));
}

INLINE void sweep(const ConvolveArgs *args, const Block *block, i64 first, i64 end, const int rows,
                  const int vectors) {
    Pixel pixel = pixel_at(args, first);
    for (; first < end; first += rows) {
        const i64 kept = least(rows, end - first);
        for (i64 r = 0; r < kept; r++, advance(args, &pixel))
            point(args, block, &pixel, block->reads + r, rows);
        for (i64 r = kept; r < rows; r++)
            for (i64 tap = 0; tap < block->taps; tap++) block->reads[tap * rows + r] = block->zeros;
        multiply(args, block, block->output + first * args->groups * args->filters, kept, rows,
                 vectors);
    }
}

/* One or two pixels, as in a dense layer on a small batch, get a tile of their own. */
#define SWEEP(vectors)                                                          \
    (args->pixels > 2 ? sweep(args, &block, first, end, ROWS(vectors), vectors) \
                      : sweep(args, &block, first, end, 2, vectors))

/* The operands are the data, the packed weights, the bias or NULL, and the output. */
void convolve(const void *arguments, void *const *operands, i64 chunk, void *scratch) {
    const ConvolveArgs *args = arguments;
    const i64 width = args->vectors * LANES, blocks = divide_up(args->filters, width);
    const i64 taps = args->depth.kernel * args->height.kernel * args->width.kernel;
    const i64 number = take_digit(&chunk, blocks), group = take_digit(&chunk, args->groups);
    const i64 first = chunk * args->pixels_per_chunk;
    const i64 end = least(first + args->pixels_per_chunk, args->pixels);
    const i64 filter = group * args->filters + number * width;

    ITEM *bias = scratch, *zeros = bias + width;
    memset(scratch, 0, (width + args->channels) * sizeof(ITEM));
    const Block block = {
        .data = (const ITEM *)operands[0] + group * args->channels,
        .weights =
            (const ITEM *)operands[1] + (group * blocks + number) * taps * args->channels * width,
        .bias = bias,
        .output = (ITEM *)operands[3] + filter,
        .zeros = zeros,
        .reads = (const ITEM **)(zeros + divide_up(args->channels, 2) * 2),
        .taps = taps,
        .filters = least(width, args->filters - number * width),
    };
    if (operands[2]) memcpy(bias, (const ITEM *)operands[2] + filter, block.filters * sizeof(ITEM));

    WITH_CONSTANT(args->vectors, SWEEP);
}
