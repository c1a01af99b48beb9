/* The gradient of 3x3 weights at stride 1, by Winograd's method.
 *
 * A chunk sums one part of the tiles at every point, for a run of filters and a run of channels,
 * and transforms back once. The result is (parts, filters, channels, taps).
 */
#include "winograd.h"

typedef struct {
    ConvolveArgs shape; /* its pixels count tiles */
    Multiply *multiply;
    i64 channels_per_chunk, filters_per_chunk, batch;
    PlaneSpace data, heads;
    PlaneSpace sums; /* [point][filter][channel], with the tile pitch of the data */
    i64 zeros_at;    /* one pixel of padding */
    i64 rows_at;     /* a pointer for each filter */
} WinogradWeightArgs;

static void transform_heads(const ConvolveArgs *args, Images heads, Span tiles, Planes planes) {
    for (i64 t = 0; t < tiles.count; t++) {
        const ITEM *reads[OUTPUTS * OUTPUTS];
        point_square(&heads, tile_at(args, tiles.first + t), OUTPUTS, reads);
        for (i64 next = 0; next < heads.channels; next += LANES) {
            const i64 f = least(next, heads.channels - LANES);
            ITEM *to = planes.start + t * planes.tile_pitch + f;
            BOTH_WAYS(outputs_to_points, OUTPUTS, SIDE, load(reads[i * OUTPUTS + j] + f),
                      (store(to, value), to += planes.point_pitch));
        }
    }
}

static void store_points(ITEM *to, const ITEM *sums, i64 point_pitch, i64 channels) {
    for (i64 c = 0; c < channels; c += LANES) {
        ITEM taps[9][LANES];
        BOTH_WAYS(points_to_weights, SIDE, 3, load(sums + (i * SIDE + j) * point_pitch + c),
                  store(taps[i * 3 + j], value));
        for (i64 lane = 0; lane < LANES; lane++)
            UNROLLED_FOR (int tap = 0; tap < 9; tap++) to[(c + lane) * 9 + tap] = taps[tap][lane];
    }
}

/* The operands are the data, the output's gradient, and the result. Runs of channels and of
 * filters are whole vectors. */
void winograd_weight(const void *arguments, void *const *operands, i64 chunk, void *scratch) {
    const WinogradWeightArgs *own = arguments;
    const ConvolveArgs *args = &own->shape;
    const Span c = take_span(&chunk, args->channels, own->channels_per_chunk);
    const Span f = take_span(&chunk, args->filters, own->filters_per_chunk);
    ITEM *result = (ITEM *)operands[2] + chunk * args->filters * args->channels * 9;
    const Span tiles = take_span(&chunk, args->pixels, args->pixels_per_chunk);

    const Planes data = planes_in(scratch, own->data), heads = planes_in(scratch, own->heads);
    const Planes sums = planes_in(scratch, own->sums);
    const ITEM *zeros = zeros_in(scratch, own->zeros_at, most(c.count, f.count));
    const ITEM **rows = piece(scratch, own->rows_at);
    for (i64 r = 0; r < f.count; r++) rows[r] = heads.start + r;

    const Images data_images = {(const ITEM *)operands[0] + c.first,
                                zeros,
                                args->height.size,
                                args->width.size,
                                args->channels,
                                c.count};
    const Images head_images = {(const ITEM *)operands[1] + f.first,
                                zeros,
                                args->height.outputs,
                                args->width.outputs,
                                args->filters,
                                f.count};
    const i64 width = args->vectors * LANES;
    Product product = {.rows = rows, .count = f.count, .taps = 1, .step = heads.tile_pitch};
    product.panel_pitch = product.sums_pitch = data.tile_pitch;
    for (i64 done = 0; done < tiles.count; done += own->batch) {
        const Span batch = {tiles.first + done, least(own->batch, tiles.count - done)};
        transform_data(args, data_images, batch, data);
        transform_heads(args, head_images, batch, heads);
        product.depth = batch.count;
        product.mode = done ? ADD : START;
        for (i64 point = 0; point < POINTS; point++)
            for (i64 first = 0; first < c.count; first += width) {
                product.skip = point * heads.point_pitch;
                product.panel = data.start + point * data.point_pitch + first;
                product.vectors = least(width, c.count - first) / LANES;
                product.sums = sums.start + point * sums.point_pitch + first;
                own->multiply(&product);
            }
    }
    for (i64 r = 0; r < f.count; r++)
        store_points(result + ((f.first + r) * args->channels + c.first) * 9,
                     sums.start + r * sums.tile_pitch, sums.point_pitch, c.count);
}
