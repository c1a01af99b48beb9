/* The register tile of the contraction kernels. Define ITEM (f32 or f64). */
#include "kernel.h"

typedef ITEM Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(ITEM)), may_alias));
enum { LANES = VECTOR_BYTES / sizeof(ITEM), MAX_VECTORS = 4, MAX_ROWS = 12 };

/* The rows in a tile of so many vectors of filters: what the registers have room for. */
#define ROWS(vectors) ((vectors) == 1 ? MAX_ROWS : VECTOR_REGISTERS * 3 / 4 / (vectors))

/* Expand CALL(n), with n the constant that `vectors` equals. */
#if VECTOR_REGISTERS == 32
#define WITH_CONSTANT(vectors, CALL) \
    ((vectors) == 1 ? CALL(1) : (vectors) == 2 ? CALL(2) : (vectors) == 3 ? CALL(3) : CALL(4))
#else
#define WITH_CONSTANT(vectors, CALL) ((vectors) == 1 ? CALL(1) : CALL(2))
#endif

typedef struct {
    Axis depth, height, width;
    i64 pixels, groups;
    i64 channels, pixel_stride; /* what one tap reads for one group, and how far apart pixels are */
    i64 filters, vectors;       /* in a group, and in a block */
    i64 pixels_per_chunk;
} ConvolveArgs;

typedef struct {
    i64 image, z, y, x;
} Pixel;

INLINE Pixel pixel_at(const ConvolveArgs *args, i64 number) {
    i64 x = take_digit(&number, args->width.outputs), y = take_digit(&number, args->height.outputs);
    i64 z = take_digit(&number, args->depth.outputs);
    return (Pixel){number, z, y, x};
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
