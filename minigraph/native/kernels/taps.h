/* In place of im2col, each output pixel has a pointer for each tap. Padding points at zeros. */
#ifndef MINIGRAPH_TAPS_H
#define MINIGRAPH_TAPS_H

#include "tile.h"

/* A pointer covers `run` taps along the width: one, or a whole row that is dense in memory. */
typedef struct {
    const ConvolveArgs *args;
    i64 run, count, depth; /* a pixel's pointers, and the items behind each */
    const DATA **reads;    /* [pointer][pixel] */
    const DATA *zeros;
    DATA *edges; /* room for padded copies of the runs that lie partly outside */
} Taps;

INLINE i64 count_taps(const ConvolveArgs *args) {
    return args->depth.kernel * args->height.kernel * args->width.kernel;
}

/* Where the arrays of `Taps` lie in scratch. `zeros` counts items, and is 0 without padding. */
typedef struct {
    i64 run, reads_at, zeros_at, zeros, edges_at;
} TapSpace;

/* Each tap reads so many channels. */
static inline Taps new_taps(const ConvolveArgs *args, const TapSpace *space, i64 channels,
                            void *scratch) {
    return (Taps){.args = args,
                  .run = space->run,
                  .count = count_taps(args) / space->run,
                  .depth = space->run * channels,
                  .reads = piece(scratch, space->reads_at),
                  .zeros = zeros_in(scratch, space->zeros_at, space->zeros),
                  .edges = piece(scratch, space->edges_at)};
}

/* Return a zero-padded copy of the run that starts at column x and crosses an end of its row. */
INLINE const DATA *padded(const Taps *taps, const DATA *row, i64 x, DATA **edges) {
    const i64 begin = most(x, 0), end = least(x + taps->run, taps->args->width.size);
    if (begin >= end) return taps->zeros;
    const i64 stride = taps->args->pixel_stride;
    DATA *copy = memset(*edges, 0, taps->depth * sizeof(DATA));
    memcpy(copy + (begin - x) * stride, row + begin * stride, (end - begin) * stride * sizeof *row);
    *edges += taps->depth;
    return copy;
}

/* Set one pointer for each of `count` pixels along a row. The first reads column x. */
INLINE void point_along(const Taps *taps, const DATA *row, i64 x, i64 count, const DATA **to,
                        DATA **edges) {
    const i64 stride = taps->args->width.stride, last = taps->args->width.size - taps->run;
    const i64 pixel_stride = taps->args->pixel_stride;
    i64 begin = 0, end = count;
    for (; begin < end && x + begin * stride < 0; begin++)
        to[begin] = padded(taps, row, x + begin * stride, edges);
    for (; begin < end && x + (end - 1) * stride > last; end--)
        to[end - 1] = padded(taps, row, x + (end - 1) * stride, edges);
    for (i64 p = begin; p < end; p++) to[p] = row + (x + p * stride) * pixel_stride;
}

/* Set all the pointers of `pixels` output pixels, starting at the one numbered `first`. */
static void point(const Taps *taps, const DATA *data, i64 first, i64 pixels) {
    const ConvolveArgs *args = taps->args;
    const Axis width = args->width;
    DATA *edges = taps->edges;
    Pixel pixel = pixel_at(args, first);
    for (i64 done = 0, count; done < pixels; done += count) {
        count = least(pixels - done, width.outputs - pixel.x);
        const DATA **to = taps->reads + done;
        for (i64 d = 0; d < args->depth.kernel; d++)
            for (i64 h = 0; h < args->height.kernel; h++) {
                const i64 row = input_row(args, &pixel, d, h);
                for (i64 w = 0; w < width.kernel; w += taps->run, to += pixels) {
                    const i64 x = pixel.x * width.stride + w * width.dilation - width.pad;
                    if (row < 0)
                        for (i64 p = 0; p < count; p++) to[p] = taps->zeros;
                    else
                        point_along(taps, data + row * args->pixel_stride, x, count, to, &edges);
                }
            }
        pixel.x += count - 1;
        advance(args, &pixel);
    }
}

#endif
