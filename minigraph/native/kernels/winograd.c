/* 3x3 convolution at stride 1, by Winograd's method.
 *
 * A chunk is a run of tiles by a run of blocks of filters. Weights are packed as for convolve.c,
 * and transformed here, unless they are kept transformed as [block][point][channel][filter]. With
 * PAIRS, two channels count as one, except in weights that are yet to be transformed.
 */
#include "rows.h"
#include "winograd.h"

typedef struct {
    ConvolveArgs shape; /* its pixels count tiles */
    Multiply *multiply;
    i64 blocks_per_chunk;
    i64 is_transformed;
    i64 panel_depth; /* the channels in a panel */
    PlaneSpace data, sums;
    Matrix panels; /* transformed weights, for one row of points */
    i64 staged_at; /* outputs on their way to the epilogue */
    i64 rows_at;   /* a pointer for each tile */
    i64 zeros_at;  /* one pixel of padding */
    Rows epilogue;
} WinogradArgs;

#ifdef PAIRS
enum { CHANNELS_PER_ITEM = 2 };
#else
enum { CHANNELS_PER_ITEM = 1 };
#endif

INLINE void weights_at_row(const ITEM *weights, i64 tap_pitch, Vector points[SIDE], const int row) {
    Vector across[3];
    UNROLLED_FOR (int j = 0; j < 3; j++) {
        Vector down[3];
        UNROLLED_FOR (int i = 0; i < 3; i++) down[i] = load(weights + (i * 3 + j) * tap_pitch);
        weights_to_points(down, points);
        across[j] = points[row];
    }
    weights_to_points(across, points);
}

/* One row of the points of `depth` channels of a block, as a panel for each. */
INLINE void transform_weights(const ITEM *weights, i64 tap_pitch, i64 depth, i64 width,
                              ITEM *panels, i64 pitch, const int row) {
    for (i64 c = 0; c < depth; c++, weights += CHANNELS_PER_ITEM * width, panels += width)
        for (i64 f = 0; f < width; f += LANES) {
            Vector points[SIDE];
            weights_at_row(weights + f, tap_pitch, points, row);
#ifdef PAIRS
            Vector seconds[SIDE];
            weights_at_row(weights + width + f, tap_pitch, seconds, row);
            UNROLLED_FOR (int j = 0; j < SIDE; j++) points[j] = pair_up(points[j], seconds[j]);
#endif
            UNROLLED_FOR (int j = 0; j < SIDE; j++) store(panels + j * pitch + f, points[j]);
        }
}

/* A chunk is a block. The operands are the packed weights, and the transformed ones. */
void winograd_transform(const void *arguments, void *const *operands, i64 block, void *scratch) {
    const ConvolveArgs *args = arguments;
    const i64 width = args->vectors * LANES, pitch = args->channels * width;
    const i64 tap_pitch = CHANNELS_PER_ITEM * pitch;
    (void)scratch;
    ROLLED_FOR (int row = 0; row < SIDE; row++)
        transform_weights((const ITEM *)operands[0] + block * 9 * tap_pitch, tap_pitch,
                          args->channels, width,
                          (ITEM *)operands[1] + (block * POINTS + row * SIDE) * pitch, pitch, row);
}

/* Multiply the data by one block of weights, at every point. */
static void multiply_block(const WinogradArgs *own, Product product, const ITEM *weights,
                           Planes data, Planes sums, ITEM *panels) {
    const i64 channels = own->shape.channels, width = product.panel_pitch;
    const i64 depth = own->panel_depth, channel_pitch = CHANNELS_PER_ITEM * width;
    const i64 pitch = own->panels.pitch, tap_pitch = channels * channel_pitch;
    for (i64 c = 0; c < channels; c += depth) {
        product.depth = least(depth, channels - c);
        product.mode = c ? ADD : START;
        /* Each product prefetches a part of one tap of the weights that come next. */
        const i64 next = c + depth < channels ? (c + depth) * channel_pitch : 9 * tap_pitch;
        const i64 parts = POINTS / 9, part = depth * channel_pitch / parts;
        product.ahead = spread_over(&product, NULL, part * sizeof(ITEM));
        UNROLLED_FOR (int row = 0; row < SIDE; row++) {
            transform_weights(weights + c * channel_pitch, tap_pitch, product.depth, width, panels,
                              pitch, row);
            for (i64 j = 0, point = row * SIDE; j < SIDE; j++, point++) {
                product.skip = point * data.point_pitch + c;
                product.panel = panels + j * pitch;
                product.sums = sums.start + point * sums.point_pitch;
                product.ahead.start =
                    beyond(weights, next + point / parts * tap_pitch + point % parts * part);
                if (point == 9 * parts) product.ahead.tiles = 0;
                own->multiply(&product);
            }
        }
    }
}

/* The same with transformed weights, which are read straight through. The sums keep their order. */
static void multiply_kept(const WinogradArgs *own, Product product, const ITEM *weights,
                          Planes data, Planes sums) {
    const i64 channels = own->shape.channels;
    for (i64 point = 0; point < POINTS; point++)
        for (i64 c = 0; c < channels; c += own->panel_depth) {
            product.depth = least(own->panel_depth, channels - c);
            product.mode = c ? ADD : START;
            product.skip = point * data.point_pitch + c;
            product.panel = weights;
            product.sums = sums.start + point * sums.point_pitch;
            const i64 size = product.depth * product.panel_pitch;
            product.ahead = spread_over(&product, weights += size, size * sizeof(ITEM));
            own->multiply(&product);
        }
}

/* The first output pixel of a tile, counted through the whole batch. */
INLINE i64 first_pixel(const ConvolveArgs *args, i64 tile) {
    const Pixel at = tile_at(args, tile);
    return (at.image * args->height.outputs + at.y) * args->width.outputs + at.x;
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

    /* Tiles cover about these rows of pixels, and the next chunk's data follows them. */
    const i64 pixel = first_pixel(args, tiles.first), pixel_bytes = channels * sizeof(ITEM);
    const i64 pixels = most(first_pixel(args, tiles.first + tiles.count) - pixel, 1);
    const uintptr_t next_data = (uintptr_t)beyond(operands[0], (pixel + pixels) * channels);
    Prefetch prefetch;
    product.prefetch = &prefetch;
    for (i64 done = 0; done < filters.count; done += width) {
        const Span block = {filters.first + done, least(width, filters.count - done)};
        product.vectors = divide_up(block.count, LANES);
        start_prefetch(&prefetch);
        prefetch_epilogue(&prefetch, &own->epilogue, 1, operands + 2,
                          (Box){pixel, pixels, block.first, block.count});
        if (!block.first) add_block(&prefetch, next_data, pixels, pixel_bytes, pixel_bytes);
        spread_prefetch(&prefetch, POINTS * divide_up(channels, own->panel_depth) *
                                       divide_up(tiles.count, TILE_ROWS));
        const ITEM *weights = operands[1];
        if (own->is_transformed)
            multiply_kept(own, product, weights + block.first * channels * POINTS, data, sums);
        else
            multiply_block(own, product, weights + block.first * channels * CHANNELS_PER_ITEM * 9,
                           data, sums, panels);
        store_block(own, tiles, block, sums, staged, operands + 2);
    }
}
