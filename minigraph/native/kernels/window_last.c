/* Pooling of channels-last data. The lanes are channels, and a tile is part of one row. */
#include "window.h"

enum { AHEAD = PREFETCH_DISTANCE / sizeof(ITEM) };

typedef struct {
    i64 image, z, y, x, x_end;
} Tile;

INLINE Tile locate(const WindowArgs *args, i64 tile, i64 depth, i64 height, i64 width) {
    i64 x = take_digit(&tile, divide_up(width, args->tile_columns)) * args->tile_columns;
    i64 y = take_digit(&tile, height), z = take_digit(&tile, depth);
    return (Tile){tile, z, y, x, least(x + args->tile_columns, width)};
}

/* One pixel of the result, and the taps that make it. Their offsets count from `base`. */
typedef struct {
    Tensor source, winners;
    i64 base, count, channels;
    const Tap *taps;
    ITEM *to;
} Pixel;

#ifndef BACKWARD

/* A whole group lies inside the channels. A single vector may reach past them. */
INLINE void pool_channels(Pixel pixel, i64 c, const int vectors, Real divisor, WINNER *winners) {
    Reals result[GROUP];
    Words winner[GROUP];
    UNROLLED_FOR (int v = 0; v < vectors; v++) {
        result[v] = all(PADDING);
        winner[v] = (pixel.count ? pixel.taps->number : 0) + (Words){0};
    }
    for (const Tap *tap = pixel.taps; tap < pixel.taps + pixel.count; tap++)
        UNROLLED_FOR (int v = 0; v < vectors; v++) {
            Items items =
                read_items(pixel.source, pixel.base + tap->offset + c + v * LANES, vectors > 1);
            prefetch_item(pixel.source, pixel.base + tap->offset + c + v * LANES + AHEAD);
            pool_tap(&result[v], &winner[v], widen_items(items), tap->number);
        }
    const i64 kept = vectors > 1 ? LANES : pixel.channels - c;
    UNROLLED_FOR (int v = 0; v < vectors; v++) {
        if (KIND == POOL_AVG) result[v] /= divisor;
        write_items(pixel.to + c + v * LANES, kept, narrow_items(result[v]));
        if (winners) write_winners(winners + c + v * LANES, kept, narrow_winners(winner[v]));
    }
}

INLINE void pool_pixel(Pixel pixel, Real divisor, WINNER *winners) {
    i64 c = 0;
    for (; c + GROUP * LANES <= pixel.channels; c += GROUP * LANES)
        pool_channels(pixel, c, GROUP, divisor, winners);
    for (; c < pixel.channels; c += LANES) pool_channels(pixel, c, 1, divisor, winners);
}

/* List the taps of the window at column x that lie inside the input, counting from that column. */
static i64 list_taps(const WindowArgs *args, Tile tile, i64 x, Tap *taps) {
    const Axis depth = args->depth, height = args->height, width = args->width;
    const i64 z = tile.z * depth.stride - depth.pad, y = tile.y * height.stride - height.pad;
    i64 count = 0;
    for (i64 d = most(-z, 0); d < least(depth.kernel, depth.size - z); d++)
        for (i64 h = most(-y, 0); h < least(height.kernel, height.size - y); h++)
            for (i64 w = most(-x, 0); w < least(width.kernel, width.size - x); w++) {
                i64 row = (tile.image * depth.size + z + d) * height.size + y + h;
                taps[count++] =
                    (Tap){(row * width.size + w) * args->inner, tap_number(args, d, h, w), 1};
            }
    return count;
}

static void run_tile(const WindowArgs *args, i64 number, void *const *operands, void *scratch) {
    Tap *taps = piece(scratch, args->taps_at);
    const Axis width = args->width;
    const Tile tile =
        locate(args, number, args->depth.outputs, args->height.outputs, width.outputs);
    const i64 row = (tile.image * args->depth.outputs + tile.z) * args->height.outputs + tile.y;
    const Real area = averaged_area(args, tile.z, tile.y);
    WINNER *winners = KIND == POOL_MAX ? operands[2] : NULL;
    Pixel pixel = {
        .source = {operands[0], args->source_size}, .channels = args->inner, .taps = taps};

    bool listed_whole = false; /* then the list serves the next whole window too */
    for (i64 column = tile.x; column < tile.x_end; column++) {
        const i64 x = column * STRIDE - width.pad,
                  at = (row * width.outputs + column) * args->inner;
        const bool whole = x >= 0 && x + width.kernel <= width.size;
        if (!(whole && listed_whole)) pixel.count = list_taps(args, tile, x, taps);
        listed_whole = whole;
        pixel.base = x * args->inner;
        pixel.to = (ITEM *)operands[1] + at;
        const Real divisor = area * (Real)averaged(&width, column, args->count_padding);
        if (winners)
            pool_pixel(pixel, divisor, winners + at);
        else
            pool_pixel(pixel, divisor, NULL);
    }
}

#else

INLINE void unpool_channels(Pixel pixel, i64 c, const int vectors, int store) {
    Reals result[GROUP];
    UNROLLED_FOR (int v = 0; v < vectors; v++) result[v] = all(0);
    for (const Tap *tap = pixel.taps; tap < pixel.taps + pixel.count; tap++)
        UNROLLED_FOR (int v = 0; v < vectors; v++) {
            const i64 at = pixel.base + tap->offset + c + v * LANES;
            Reals head = widen_items(read_items(pixel.source, at, vectors > 1));
            prefetch_item(pixel.source, at + AHEAD);
            Words winner = {0};
            if (KIND == POOL_MAX)
                winner = widen_winners(read_winners(pixel.winners, at, vectors > 1));
            if (KIND == POOL_AVG) head *= tap->scale;
            result[v] += share_of(head, winner, tap->number);
        }
    const i64 kept = vectors > 1 ? LANES : pixel.channels - c;
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        write_share(pixel.to + c + v * LANES, kept, result[v], store);
}

/* List the outputs whose windows hold padded column x, counting from the column x / STRIDE. */
static i64 list_taps(const WindowArgs *args, Tile tile, i64 x, Tap *taps) {
    const Axis depth = args->depth, height = args->height, width = args->width;
    const i64 z = tile.z + depth.pad, y = tile.y + height.pad;
    i64 count = 0;
    for (i64 oz = least(z / depth.stride, depth.outputs - 1);
         oz >= 0 && z - oz * depth.stride < depth.kernel; oz--)
        for (i64 oy = least(y / height.stride, height.outputs - 1);
             oy >= 0 && y - oy * height.stride < height.kernel; oy--)
            for (i64 ox = least(x / STRIDE, width.outputs - 1);
                 ox >= 0 && x - ox * STRIDE < width.kernel; ox--) {
                i64 row = (tile.image * depth.outputs + oz) * height.outputs + oy;
                Real divisor =
                    averaged_area(args, oz, oy) * (Real)averaged(&width, ox, args->count_padding);
                taps[count++] = (Tap){(row * width.outputs + ox - x / STRIDE) * args->inner,
                                      tap_number(args, z - oz * depth.stride,
                                                 y - oy * height.stride, x - ox * STRIDE),
                                      KIND == POOL_AVG ? 1 / divisor : 1};
            }
    return count;
}

static void run_tile(const WindowArgs *args, i64 number, void *const *operands, void *scratch) {
    Tap *taps = piece(scratch, args->taps_at);
    const Axis width = args->width;
    const Tile tile = locate(args, number, args->depth.size, args->height.size, width.size);
    const i64 row = (tile.image * args->depth.size + tile.z) * args->height.size + tile.y;
    const i64 most_taps = args->taps_per_phase;
    /* Between these columns, every window that could hold one exists and has no padding. */
    const i64 first_plain = width.pad + width.kernel - 1;
    const i64 last_plain = least(width.size + width.pad - width.kernel, width.outputs * STRIDE - 1);
    Pixel pixel = {.source = {operands[0], args->source_size},
                   .winners = {operands[2], args->source_size},
                   .channels = args->inner};
    i64 *counts = piece(scratch, args->counts_at);

    for (i64 column = tile.x; column < tile.x_end; column++) {
        const i64 x = column + width.pad, phase = x % STRIDE;
        const bool as_before =
            column - STRIDE >= tile.x && x - STRIDE >= first_plain && x <= last_plain;
        if (!as_before) counts[phase] = list_taps(args, tile, x, taps + phase * most_taps);
        pixel.taps = taps + phase * most_taps;
        pixel.count = counts[phase];
        pixel.base = x / STRIDE * args->inner;
        pixel.to = (ITEM *)operands[1] + (row * width.size + column) * args->inner;
        i64 c = 0;
        for (; c + GROUP * LANES <= args->inner; c += GROUP * LANES)
            unpool_channels(pixel, c, GROUP, args->store);
        for (; c < args->inner; c += LANES) unpool_channels(pixel, c, 1, args->store);
    }
}

#endif

/* The operands are the source, the result, and the winners or NULL. */
void window(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const WindowArgs args = read_args(block, operands[1]);
    const i64 begin = chunk * args.tiles_per_chunk;
    for (i64 tile = begin; tile < least(begin + args.tiles_per_chunk, args.tiles); tile++)
        run_tile(&args, tile, operands, scratch);
    if (args.store == STORE_STREAM) finish_streaming();
}
