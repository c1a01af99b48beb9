/* The geometry of a channels-last convolution, for every compiled back end. */
#include "indexing.h"

typedef struct {
    Axis depth, height, width;
    i64 pixels, groups;
    i64 channels, pixel_stride; /* what one tap reads for one group, and how far apart pixels are */
    i64 filters, vectors;       /* in a group, and in a CPU's block */
    i64 pixels_per_chunk;
} ConvolveArgs;

typedef struct {
    i64 image, z, y, x;
} Pixel;

INLINE Pixel pixel_at(const ConvolveArgs *args, i64 number) {
    i64 x = take_digit(&number, args->width.outputs), y = take_digit(&number, args->height.outputs);
    i64 z = take_digit(&number, args->depth.outputs);
    const Pixel pixel = {number, z, y, x};
    return pixel;
}

INLINE void advance(const ConvolveArgs *args, Pixel *pixel) {
    if (++pixel->x == args->width.outputs) pixel->x = 0, pixel->y++;
    if (pixel->y == args->height.outputs) pixel->y = 0, pixel->z++;
    if (pixel->z == args->depth.outputs) pixel->z = 0, pixel->image++;
}

/* The first pixel of the input row that taps (d, h, *) read, or -1 if that is padding. */
INLINE i64 input_row(const ConvolveArgs *args, const Pixel *pixel, i64 d, i64 h) {
    const Axis *depth = &args->depth, *height = &args->height;
    const i64 z = pixel->z * depth->stride + d * depth->dilation - depth->pad;
    const i64 y = pixel->y * height->stride + h * height->dilation - height->pad;
    if (!within(z, depth->size) || !within(y, height->size)) return -1;
    return ((pixel->image * depth->size + z) * height->size + y) * args->width.size;
}
