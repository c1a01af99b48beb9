/* Pooling of channels-last data. The lanes are channels, and a tile is part of one row. */
#include "kernel.h"
#include "pooling.h"

typedef ITEM TapValue;
typedef WINNER TapWinner;
#define TAP_VALUE widen
#include "window.h"

/* Call `step(lanes, kept, ...)` for each group of channels from `c`. The last group may work out
 * more lanes than it keeps, if what those read is still inside the tensor (`room`). */
#define FOR_CHANNELS(c, channels, room, step, ...)                                     \
    do {                                                                               \
        i64 c = 0;                                                                     \
        for (; c + WIDE <= (channels); c += WIDE) step(WIDE, WIDE, __VA_ARGS__);       \
        for (; c + NARROW <= (channels); c += NARROW) step(NARROW, NARROW, __VA_ARGS__); \
        if (c < (channels) && c + NARROW <= (room)) step(NARROW, (channels) - c, __VA_ARGS__); \
        else for (; c < (channels); c++) step(1, 1, __VA_ARGS__);                      \
    } while (0)

typedef struct {
    i64 image, z, y, x, x_end;
} Tile;

INLINE Tile locate(const WindowArgs *args, i64 tile, i64 depth, i64 height, i64 width) {
    i64 x = take_digit(&tile, divide_up(width, args->tile_columns)) * args->tile_columns;
    i64 y = take_digit(&tile, height), z = take_digit(&tile, depth);
    return (Tile){tile, z, y, x, least(x + args->tile_columns, width)};
}

#ifndef BACKWARD

INLINE void pool_channels(const int lanes, const i64 kept, const ITEM *from, const Tap *taps,
                          i64 count, Real divisor, ITEM *restrict to, WINNER *restrict winners) {
    Real result[WIDE];
    i32 winner[WIDE];
    pool_lanes(lanes, from, taps, count, count ? taps->number : 0, result, winners ? winner : NULL);
    if (KIND == POOL_AVG)
        for (int l = 0; l < lanes; l++) result[l] /= divisor;
    for (int l = 0; l < kept; l++) to[l] = narrow(result[l]);
    if (winners)
        for (int l = 0; l < kept; l++) winners[l] = (WINNER)winner[l];
}

INLINE void pool_tile(const WindowArgs *args, Tile tile, const ITEM *from, ITEM *to,
                      WINNER *winners, const bool records, Tap *taps) {
    const Axis depth = args->depth, height = args->height, width = args->width;
    const i64 channels = args->inner, image_size = depth.size * height.size * width.size * channels;
    const i64 z = tile.z * depth.stride - depth.pad, y = tile.y * height.stride - height.pad;
    const i64 area = averaged(&depth, tile.z, args->count_padding) *
                     averaged(&height, tile.y, args->count_padding);
    const i64 row = (tile.image * depth.outputs + tile.z) * height.outputs + tile.y;
    from += tile.image * image_size;

    i64 count = 0, listed_x = 0;
    bool listed_whole = false; /* then the list serves any whole window in the row */
    for (i64 column = tile.x; column < tile.x_end; column++) {
        const i64 x = column * STRIDE - width.pad;
        const bool whole = x >= 0 && x + width.kernel <= width.size;
        if (!(whole && listed_whole)) {
            count = 0, listed_x = x, listed_whole = whole;
            for (i64 d = most(-z, 0); d < least(depth.kernel, depth.size - z); d++)
                for (i64 h = most(-y, 0); h < least(height.kernel, height.size - y); h++)
                    for (i64 w = most(-x, 0); w < least(width.kernel, width.size - x); w++) {
                        i64 pixel = ((z + d) * height.size + y + h) * width.size + x + w;
                        taps[count++] = (Tap){pixel * channels, tap_number(args, d, h, w), 1};
                    }
        }
        const i64 shift = (x - listed_x) * channels, at = (row * width.outputs + column) * channels;
        const i64 room = image_size - shift - (count ? taps[count - 1].offset : 0);
        const Real divisor = (Real)(area * averaged(&width, column, args->count_padding));
        FOR_CHANNELS(c, channels, room, pool_channels, from + shift + c, taps, count, divisor,
                     to + at + c, records ? winners + at + c : NULL);
    }
}

void window(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const WindowArgs *args = block;
    const i64 begin = chunk * args->tiles_per_chunk;
    for (i64 t = begin; t < least(begin + args->tiles_per_chunk, args->tiles); t++) {
        Tile tile = locate(args, t, args->depth.outputs, args->height.outputs, args->width.outputs);
        if (KIND == POOL_MAX && operands[2])
            pool_tile(args, tile, operands[0], operands[1], operands[2], true, scratch);
        else
            pool_tile(args, tile, operands[0], operands[1], NULL, false, scratch);
    }
}

#else

INLINE void unpool_channels(const int lanes, const i64 kept, const ITEM *from,
                            const WINNER *winners, const Tap *taps, i64 count, bool add,
                            ITEM *restrict to) {
    Real result[WIDE];
    unpool_lanes(lanes, from, winners, taps, count, KIND == POOL_AVG, result);
    if (add)
        for (int l = 0; l < kept; l++) to[l] = added(to[l], result[l]);
    else
        for (int l = 0; l < kept; l++) to[l] = narrow(result[l]);
}

/* List the rows of outputs whose windows hold an input row. A scale here is an area. */
static i64 list_rows(const WindowArgs *args, Tile tile, Tap *rows) {
    const Axis depth = args->depth, height = args->height;
    const i64 z = tile.z + depth.pad, y = tile.y + height.pad;
    i64 count = 0;
    for (i64 oz = least(z / depth.stride, depth.outputs - 1);
         oz >= 0 && z - oz * depth.stride < depth.kernel; oz--)
        for (i64 oy = least(y / height.stride, height.outputs - 1);
             oy >= 0 && y - oy * height.stride < height.kernel; oy--)
            rows[count++] = (Tap){
                (oz * height.outputs + oy) * args->width.outputs,
                tap_number(args, z - oz * depth.stride, y - oy * height.stride, 0),
                (Real)(averaged(&depth, oz, args->count_padding) *
                       averaged(&height, oy, args->count_padding))};
    return count;
}

static void unpool_tile(const WindowArgs *args, Tile tile, const ITEM *from, const WINNER *winners,
                        ITEM *to, Tap *rows) {
    const Axis width = args->width;
    const i64 channels = args->inner;
    const i64 image_size = args->depth.outputs * args->height.outputs * width.outputs * channels;
    const i64 row = (tile.image * args->depth.size + tile.z) * args->height.size + tile.y;
    const i64 row_count = list_rows(args, tile, rows), image = tile.image * image_size;
    Tap *taps = rows + row_count;

    for (i64 column = tile.x; column < tile.x_end; column++) {
        const i64 x = column + width.pad, last = least(x / STRIDE, width.outputs - 1);
        i64 count = 0;
        for (const Tap *r = rows; r < rows + row_count; r++)
            for (i64 ox = last; ox >= 0 && x - ox * STRIDE < width.kernel; ox--) {
                Real divisor = r->scale * (Real)averaged(&width, ox, args->count_padding);
                taps[count++] = (Tap){(r->offset + ox) * channels, r->number + (i32)(x - ox * STRIDE),
                                      KIND == POOL_AVG ? 1 / divisor : 1};
            }
        const i64 room = image_size - (count ? taps->offset : 0);
        FOR_CHANNELS(c, channels, room, unpool_channels, from + image + c,
                     KIND == POOL_MAX ? winners + image + c : NULL, taps, count, args->add,
                     to + (row * width.size + column) * channels + c);
    }
}

void window(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const WindowArgs *args = block;
    const i64 begin = chunk * args->tiles_per_chunk;
    for (i64 t = begin; t < least(begin + args->tiles_per_chunk, args->tiles); t++) {
        Tile tile = locate(args, t, args->depth.size, args->height.size, args->width.size);
        unpool_tile(args, tile, operands[0], operands[2], operands[1], scratch);
    }
}

#endif
