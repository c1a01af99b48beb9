/* 3x3 convolution at stride 1, by Winograd's method.
 *
 * A chunk is a run of tiles by a run of blocks of filters. Weights are packed as for convolve.c,
 * and transformed here. Storing them transformed would take four times the memory, and deep layers
 * would be limited by reading it.
 */
#include "rows.h"
#include "winograd.h"

typedef struct {
    ConvolveArgs shape; /* its pixels count tiles */
    Multiply *multiply;
    i64 blocks_per_chunk;
    i64 panel_depth; /* the channels in a panel */
    PlaneSpace data, sums;
    Matrix panels; /* transformed weights, for one row of points */
    i64 staged_at; /* outputs on their way to the epilogue */
    i64 rows_at;   /* a pointer for each tile */
    i64 zeros_at;  /* one pixel of padding */
    Rows epilogue;
} WinogradArgs;

/* One row of the points of `count` weights, as a panel for each. */
INLINE void transform_weights(const ITEM *weights, i64 tap_pitch, i64 count, ITEM *panels,
                              i64 pitch, const int row) {
    for (i64 at = 0; at < count; at += LANES) {
        Vector across[3], points[SIDE];
        UNROLLED_FOR (int j = 0; j < 3; j++) {
            Vector down[3];
            UNROLLED_FOR (int i = 0; i < 3; i++)
                down[i] = load(weights + (i * 3 + j) * tap_pitch + at);
            weights_to_points(down, points);
            across[j] = points[row];
        }
        weights_to_points(across, points);
        UNROLLED_FOR (int j = 0; j < SIDE; j++) store(panels + j * pitch + at, points[j]);
    }
}

/* Multiply the data by one block of weights, at every point. */
static void multiply_block(const WinogradArgs *own, Product product, const ITEM *weights,
                           Planes data, Planes sums, ITEM *panels) {
    const i64 channels = own->shape.channels, width = product.panel_pitch;
    const i64 depth = own->panel_depth;
    const i64 pitch = own->panels.pitch, tap_pitch = channels * width;
    for (i64 c = 0; c < channels; c += depth) {
        product.depth = least(depth, channels - c);
        product.mode = c ? ADD : START;
        /* Each product prefetches a quarter of one tap of the weights that come next. */
        const i64 next = c + depth < channels ? (c + depth) * width : 9 * tap_pitch;
        const i64 quarter = depth * width / 4;
        product.ahead = spread_over(&product, NULL, quarter * sizeof(ITEM));
        UNROLLED_FOR (int row = 0; row < SIDE; row++) {
            transform_weights(weights + c * width, tap_pitch, product.depth * width, panels, pitch,
                              row);
            for (i64 j = 0, point = row * SIDE; j < SIDE; j++, point++) {
                product.skip = point * data.point_pitch + c;
                product.panel = panels + j * pitch;
                product.sums = sums.start + point * sums.point_pitch;
                product.ahead.start =
                    beyond(weights, next + point / 4 * tap_pitch + point % 4 * quarter);
                own->multiply(&product);
            }
        }
    }
}

/* Transform sums into outputs and run the epilogue, on one row of tiles at a time. */
static void store_block(const WinogradArgs *own, Span tiles, Span filters, Planes sums,
                        ITEM *staged, void *const *operands) {
    const i64 height = own->shape.height.outputs, length = own->shape.width.outputs;
    const i64 width = sums.tile_pitch;
    for (i64 done = 0, count; done < tiles.count; done += count) {
        const Pixel at = tile_at(&own->shape, tiles.first + done);
        count = least(tiles.count - done, divide_up(length - at.x, OUTPUTS));
        const i64 pitch = count * OUTPUTS * width;
        for (i64 t = 0; t < count; t++)
            for (i64 f = 0; f < filters.count; f += LANES) {
                const ITEM *sum = sums.start + (done + t) * width + f;
                ITEM *to = staged + t * OUTPUTS * width + f;
                BOTH_WAYS(points_to_outputs, SIDE, OUTPUTS,
                          load(sum + (i * SIDE + j) * sums.point_pitch),
                          store(to + i * pitch + j * width, value));
            }
        for (i64 i = 0; i < least(OUTPUTS, height - at.y); i++) {
            const i64 first = (at.image * height + at.y + i) * length + at.x;
            const Box box = {first, least(count * OUTPUTS, length - at.x), filters.first,
                             filters.count};
            run_epilogue(&own->epilogue, staged + i * pitch, width, operands, box);
        }
    }
}

/* The operands are the data, the packed weights, and the epilogue's. */
void winograd(const void *arguments, void *const *operands, i64 chunk, void *scratch) {
    const WinogradArgs *own = arguments;
    const ConvolveArgs *args = &own->shape;
    const i64 channels = args->channels, width = args->vectors * LANES;
    const Span filters = take_span(&chunk, args->filters, own->blocks_per_chunk * width);
    const Span tiles = take_span(&chunk, args->pixels, args->pixels_per_chunk);

    const Planes data = planes_in(scratch, own->data), sums = planes_in(scratch, own->sums);
    ITEM *panels = piece(scratch, own->panels.at), *staged = piece(scratch, own->staged_at);
    const ITEM **rows = piece(scratch, own->rows_at);
    for (i64 t = 0; t < tiles.count; t++) rows[t] = data.start + t * data.tile_pitch;

    const Images images = {operands[0],       zeros_in(scratch, own->zeros_at, channels),
                           args->height.size, args->width.size,
                           channels,          channels};
    transform_data(args, images, tiles, data);
    Product product = {.rows = rows, .count = tiles.count, .taps = 1, .step = 1};
    product.panel_pitch = product.sums_pitch = width;
    for (i64 done = 0; done < filters.count; done += width) {
        const Span block = {filters.first + done, least(width, filters.count - done)};
        product.vectors = divide_up(block.count, LANES);
        const ITEM *weights = (const ITEM *)operands[1] + block.first * channels * 9;
        multiply_block(own, product, weights, data, sums, panels);
        store_block(own, tiles, block, sums, staged, operands + 2);
    }
}
