/* Winograd's F(4x4, 3x3): a tile of 4x4 outputs from 36 products, where a direct sum takes 144.
 *
 * Data and weights are taken as polynomials and evaluated at 0, +-A, +-B and infinity, along each
 * axis in turn. These points lose several times less to rounding than 0, +-1, +-2. The divisors of
 * the interpolation are all on the output's side, since the weights are transformed most often.
 *
 * With PAIRS defined, the factors are rounded to bfloat16 (see multiply.c). Tiles of 4x4 would
 * magnify that error too much, so it is F(2x2, 3x3), with 16 products where a direct sum takes 36.
 */
#include "tile.h"

#ifdef PAIRS
enum { OUTPUTS = PAIRED_WINOGRAD_OUTPUTS, SIDE = OUTPUTS + 2, POINTS = SIDE * SIDE };
static_assert(OUTPUTS == 2, "the transforms below are those of F(2x2, 3x3)");

INLINE void data_to_points(const Vector d[SIDE], Vector to[SIDE]) {
    to[0] = d[0] - d[2], to[1] = d[1] + d[2], to[2] = d[2] - d[1], to[3] = d[1] - d[3];
}

INLINE void weights_to_points(const Vector g[3], Vector to[SIDE]) {
    const Vector even = (g[0] + g[2]) * 0.5f;
    to[0] = g[0], to[1] = even + 0.5f * g[1], to[2] = even - 0.5f * g[1], to[3] = g[2];
}

INLINE void points_to_outputs(const Vector m[SIDE], Vector to[OUTPUTS]) {
    to[0] = m[0] + m[1] + m[2], to[1] = m[1] - m[2] - m[3];
}
#else
enum { OUTPUTS = WINOGRAD_OUTPUTS, SIDE = OUTPUTS + 2, POINTS = SIDE * SIDE };
static_assert(OUTPUTS == 4, "the transforms below are those of F(4x4, 3x3)");

#define A 0.625
#define B 1.5
#define OVER_0 (1 / (A * A * B * B))
#define OVER_A (1 / (2 * A * A * (A * A - B * B)))
#define OVER_B (1 / (2 * B * B * (B * B - A * A)))
#define K(constant) ((ITEM)(constant))

INLINE void data_to_points(const Vector d[SIDE], Vector to[SIDE]) {
    const Vector even_a = d[4] - K(B * B) * d[2], odd_a = d[3] - K(B * B) * d[1];
    const Vector even_b = d[4] - K(A * A) * d[2], odd_b = d[3] - K(A * A) * d[1];
    to[0] = d[4] - K(A * A + B * B) * d[2] + K(A * A * B * B) * d[0];
    to[1] = even_a + K(A) * odd_a, to[2] = even_a - K(A) * odd_a;
    to[3] = even_b + K(B) * odd_b, to[4] = even_b - K(B) * odd_b;
    to[5] = d[5] - K(A * A + B * B) * d[3] + K(A * A * B * B) * d[1];
}

INLINE void weights_to_points(const Vector g[3], Vector to[SIDE]) {
    const Vector even_a = g[0] + K(A * A) * g[2], even_b = g[0] + K(B * B) * g[2];
    to[0] = g[0];
    to[1] = even_a + K(A) * g[1], to[2] = even_a - K(A) * g[1];
    to[3] = even_b + K(B) * g[1], to[4] = even_b - K(B) * g[1];
    to[5] = g[2];
}

INLINE void points_to_outputs(const Vector m[SIDE], Vector to[OUTPUTS]) {
    const Vector even_a = m[1] + m[2], odd_a = m[1] - m[2];
    const Vector even_b = m[3] + m[4], odd_b = m[3] - m[4];
    to[0] = K(OVER_0) * m[0] + K(OVER_A) * even_a + K(OVER_B) * even_b;
    to[1] = K(OVER_A * A) * odd_a + K(OVER_B * B) * odd_b;
    to[2] = K(OVER_A * A * A) * even_a + K(OVER_B * B * B) * even_b;
    to[3] = m[5] + K(OVER_A * A * A * A) * odd_a + K(OVER_B * B * B * B) * odd_b;
}

/* The transposes of the last two, for the weights' gradient. */
INLINE void points_to_weights(const Vector m[SIDE], Vector to[3]) {
    const Vector even_a = m[1] + m[2], even_b = m[3] + m[4];
    to[0] = m[0] + even_a + even_b;
    to[1] = K(A) * (m[1] - m[2]) + K(B) * (m[3] - m[4]);
    to[2] = m[5] + K(A * A) * even_a + K(B * B) * even_b;
}

INLINE void outputs_to_points(const Vector y[OUTPUTS], Vector to[SIDE]) {
    const Vector even_a = K(OVER_A) * (y[0] + K(A * A) * y[2]), odd_a = y[1] + K(A * A) * y[3];
    const Vector even_b = K(OVER_B) * (y[0] + K(B * B) * y[2]), odd_b = y[1] + K(B * B) * y[3];
    to[0] = K(OVER_0) * y[0];
    to[1] = even_a + K(OVER_A * A) * odd_a, to[2] = even_a - K(OVER_A * A) * odd_a;
    to[3] = even_b + K(OVER_B * B) * odd_b, to[4] = even_b - K(OVER_B * B) * odd_b;
    to[5] = y[3];
}
#endif

/* Apply a transform from `m` values to `n` down the columns of a square, and then along its rows.
 * READ and WRITE are expressions of the row i and the column j; WRITE stores `value`. */
#define BOTH_WAYS(transform, m, n, READ, WRITE)                          \
    do {                                                                 \
        Vector halfway[n][m], from[m], to_[n];                           \
        UNROLLED_FOR (int j = 0; j < m; j++) {                           \
            UNROLLED_FOR (int i = 0; i < m; i++) from[i] = READ;         \
            transform(from, to_);                                        \
            UNROLLED_FOR (int i = 0; i < n; i++) halfway[i][j] = to_[i]; \
        }                                                                \
        UNROLLED_FOR (int i = 0; i < n; i++) {                           \
            transform(halfway[i], to_);                                  \
            UNROLLED_FOR (int j = 0; j < n; j++) {                       \
                const Vector value = to_[j];                             \
                WRITE;                                                   \
            }                                                            \
        }                                                                \
    } while (0)

/* The first output of a tile. Tiles are numbered along rows, then down, then by image. */
INLINE Pixel tile_at(const ConvolveArgs *args, i64 number) {
    const i64 x = take_digit(&number, divide_up(args->width.outputs, OUTPUTS)) * OUTPUTS;
    const i64 y = take_digit(&number, divide_up(args->height.outputs, OUTPUTS)) * OUTPUTS;
    return (Pixel){number, 0, y, x};
}

/* Some channels of channels-last images: at least LANES, so that the last vector can overlap. */
typedef struct {
    const ITEM *start, *zeros;
    i64 height, width, pixel_stride, channels;
} Images;

INLINE void point_square(const Images *images, Pixel at, const int side, const ITEM **reads) {
    for (int i = 0; i < side; i++)
        for (int j = 0; j < side; j++) {
            const i64 y = at.y + i, x = at.x + j;
            const i64 pixel = (at.image * images->height + y) * images->width + x;
            const bool inside = within(y, images->height) && within(x, images->width);
            reads[i * side + j] =
                inside ? images->start + pixel * images->pixel_stride : images->zeros;
        }
}

/* Transformed tiles in scratch, as [point][tile][channel]. */
typedef struct {
    ITEM *start;
    i64 point_pitch, tile_pitch;
} Planes;

typedef struct {
    i64 at, point_pitch, tile_pitch;
} PlaneSpace;

INLINE Planes planes_in(void *scratch, PlaneSpace space) {
    return (Planes){piece(scratch, space.at), space.point_pitch, space.tile_pitch};
}

static void transform_data(const ConvolveArgs *args, Images data, Span tiles, Planes planes) {
    for (i64 t = 0; t < tiles.count; t++) {
        Pixel at = tile_at(args, tiles.first + t);
        at.y -= args->height.pad, at.x -= args->width.pad;
        const ITEM *reads[POINTS];
        point_square(&data, at, SIDE, reads);
        for (i64 next = 0; next < data.channels; next += LANES) {
            const i64 c = least(next, data.channels - LANES);
            ITEM *to = planes.start + t * planes.tile_pitch + c;
#ifdef PAIRS
            Vector firsts[SIDE][SIDE];
            BOTH_WAYS(data_to_points, SIDE, SIDE, first_of(load(reads[i * SIDE + j] + c)),
                      firsts[i][j] = value);
            BOTH_WAYS(data_to_points, SIDE, SIDE, second_of(load(reads[i * SIDE + j] + c)),
                      (store(to, pair_up(firsts[i][j], value)), to += planes.point_pitch));
#else
            BOTH_WAYS(data_to_points, SIDE, SIDE, load(reads[i * SIDE + j] + c),
                      (store(to, value), to += planes.point_pitch));
#endif
        }
    }
}
