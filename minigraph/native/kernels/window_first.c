/* Pooling of channels-first data, a tile of one channel at a time.
 *
 * Inputs whose row and column leave the same remainders, modulo the strides, form a phase. With
 * each phase laid out as a padded plane of its own, a tap is one offset for the whole tile. The
 * tile is then one long run of lanes, however short its rows are, with no edge to test for.
 */
#include "kernel.h"
#include "pooling.h"

typedef Real TapValue;
typedef i32 TapWinner;
#define TAP_VALUE(x) (x)
#include "window.h"

/* Run a statement for each i in [begin, end). The last vector moves back to fit, so the statement
 * must be safe to repeat. */
#define FOR_EACH(i, begin, end, ...)                                                   \
    do {                                                                               \
        const i64 begin_ = (begin), end_ = (end);                                      \
        if (end_ - begin_ < NARROW)                                                    \
            for (i64 i = begin_; i < end_; i++) { __VA_ARGS__; }                       \
        else                                                                           \
            for (i64 next_ = begin_; next_ < end_; next_ += NARROW) {                  \
                const i64 first_ = least(next_, end_ - NARROW);                        \
                VECTOR_LOOP for (int lane_ = 0; lane_ < NARROW; lane_++) {             \
                    const i64 i = first_ + lane_;                                      \
                    __VA_ARGS__;                                                       \
                }                                                                      \
            }                                                                          \
    } while (0)

typedef struct {
    i64 channel, z, y, x, rows, columns;
} Tile;

/* Planes have `pitch` items in a row, and `size` in all, with slack for the last lanes. */
typedef struct {
    i64 extra_rows, extra_columns, pitch, size;
} Planes;

INLINE Tile locate(const WindowArgs *args, i64 tile, i64 depth, i64 height, i64 width) {
    i64 x = take_digit(&tile, divide_up(width, args->tile_columns)) * args->tile_columns;
    i64 y = take_digit(&tile, divide_up(height, args->tile_rows)) * args->tile_rows;
    i64 z = take_digit(&tile, depth);
    return (Tile){tile, z, y, x, least(args->tile_rows, height - y),
                  least(args->tile_columns, width - x)};
}

INLINE Planes lay_out(const WindowArgs *args) {
    i64 extra_rows = (args->height.kernel - 1) / args->height.stride;
    i64 extra_columns = (args->width.kernel - 1) / STRIDE;
    i64 pitch = args->tile_columns + extra_columns;
    i64 used = (args->tile_rows + extra_rows) * pitch + extra_columns;
    return (Planes){extra_rows, extra_columns, pitch, divide_up(used, WIDE) * WIDE + WIDE};
}

/* Of `groups` groups of STRIDE columns from column x, those in [*begin, *end) are wholly inside. */
INLINE void whole_groups(i64 x, i64 groups, i64 width, i64 *begin, i64 *end) {
    *begin = least(divide_up(most(-x, 0), STRIDE), groups);
    *end = most(least(most(width - x, 0) / STRIDE, groups), *begin);
}

#ifndef BACKWARD

static const Real PADDING = KIND == POOL_MAX ? -INFINITY : 0;

INLINE void split_edge(Real *to, i64 plane, const ITEM *row, i64 x, i64 begin, i64 end, i64 width) {
    for (i64 j = begin; j < end; j++)
        for (int phase = 0; phase < STRIDE; phase++) {
            i64 column = x + j * STRIDE + phase;
            to[phase * plane + j] = within(column, width) ? widen(row[column]) : PADDING;
        }
}

static void split_into_phases(const WindowArgs *args, Tile tile, Planes planes, const ITEM *from,
                              Real *phases) {
    const Axis depth = args->depth, height = args->height, width = args->width;
    const i64 x = tile.x * STRIDE - width.pad, groups = tile.columns + planes.extra_columns;
    const i64 rows = (tile.rows - 1) * height.stride + height.kernel, plane = planes.size;
    i64 begin, end;
    whole_groups(x, groups, width.size, &begin, &end);

    for (i64 d = 0; d < depth.kernel; d++)
        for (i64 r = 0, phase = 0, line = 0; r < rows; r++) {
            const i64 z = tile.z * depth.stride - depth.pad + d;
            const i64 y = tile.y * height.stride - height.pad + r;
            Real *to = phases + (d * height.stride + phase) * STRIDE * plane + line * planes.pitch;
            if (++phase == height.stride) phase = 0, line++;
            if (!within(z, depth.size) || !within(y, height.size)) {
                for (int p = 0; p < STRIDE; p++) FOR_EACH(j, 0, groups, to[p * plane + j] = PADDING);
                continue;
            }
            const ITEM *row = from + ((tile.channel * depth.size + z) * height.size + y) * width.size;
            split_edge(to, plane, row, x, 0, begin, width.size);
            FOR_EACH(j, begin, end, UNROLL for (int p = 0; p < STRIDE; p++)
                     to[p * plane + j] = widen(row[x + j * STRIDE + p]));
            split_edge(to, plane, row, x, end, groups, width.size);
        }
}

static i64 list_taps(const WindowArgs *args, Planes planes, Tap *taps) {
    const i64 stride = args->height.stride;
    i32 count = 0;
    for (i64 d = 0; d < args->depth.kernel; d++)
        for (i64 h = 0; h < args->height.kernel; h++)
            for (i64 w = 0; w < args->width.kernel; w++, count++) {
                i64 phase = (d * stride + h % stride) * STRIDE + w % STRIDE;
                i64 offset = phase * planes.size + h / stride * planes.pitch + w / STRIDE;
                taps[count] = (Tap){offset, count, 1};
            }
    return count;
}

/* `per_column` has, for max, each column's first tap, and otherwise its width. */
static void store_tile(const WindowArgs *args, Tile tile, i64 pitch, const Real *results,
                       const i32 *found, const i32 *per_column, ITEM *to, WINNER *winners) {
    const Axis depth = args->depth, height = args->height;
    for (i64 r = 0; r < tile.rows; r++, results += pitch, found += pitch) {
        const i64 y = tile.y + r, row = (tile.channel * depth.outputs + tile.z) * height.outputs + y;
        const i64 at = row * args->width.outputs + tile.x;
        const Real area = (Real)(averaged(&depth, tile.z, args->count_padding) *
                                 averaged(&height, y, args->count_padding));
        FOR_EACH(j, 0, tile.columns, to[at + j] = narrow(
            KIND == POOL_AVG ? results[j] / (area * (Real)per_column[j]) : results[j]));
        if (!winners) continue;
        /* Where nothing beat the padding, the first tap inside the input wins. */
        const i32 first = tap_number(args, first_tap(&depth, tile.z), first_tap(&height, y), 0);
        FOR_EACH(j, 0, tile.columns, i32 lowest = first + per_column[j];
                 winners[at + j] = (WINNER)(found[j] > lowest ? found[j] : lowest));
    }
}

void window(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const WindowArgs *args = block;
    const Planes planes = lay_out(args);
    WINNER *winners = KIND == POOL_MAX ? operands[2] : NULL;
    Real *results = scratch, *phases = results + planes.size;
    i32 *found = (i32 *)(phases + args->depth.kernel * args->height.stride * STRIDE * planes.size);
    i32 *per_column = found + planes.size;
    Tap *taps = (Tap *)(per_column + planes.size);
    const i64 count = list_taps(args, planes, taps), begin = chunk * args->tiles_per_chunk;

    for (i64 t = begin, known_x = -1; t < least(begin + args->tiles_per_chunk, args->tiles); t++) {
        Tile tile = locate(args, t, args->depth.outputs, args->height.outputs, args->width.outputs);
        for (i64 j = 0; j < tile.columns && tile.x != known_x; j++)
            per_column[j] = KIND == POOL_MAX ? first_tap(&args->width, tile.x + j)
                                             : averaged(&args->width, tile.x + j, args->count_padding);
        known_x = tile.x;
        split_into_phases(args, tile, planes, operands[0], phases);
        for (i64 at = 0; at < tile.rows * planes.pitch; at += WIDE)
            if (winners) pool_lanes(WIDE, phases + at, taps, count, 0, results + at, found + at);
            else pool_lanes(WIDE, phases + at, taps, count, 0, results + at, NULL);
        store_tile(args, tile, planes.pitch, results, found, per_column, operands[1], winners);
    }
}

#else

/* Backward, a tile counts groups of STRIDE columns and of height.stride rows of the padded input.
 * Copy the outputs whose windows reach it: one plane for each depth, nearest first, with zeros
 * where there is no output. */
static void gather_heads(const WindowArgs *args, Tile tile, Planes planes, const ITEM *from,
                         const WINNER *winners, Real *widths, Real *heads, i32 *found) {
    const Axis depth = args->depth, height = args->height, width = args->width;
    const i64 x = tile.x - planes.extra_columns, columns = tile.columns + planes.extra_columns;
    const i64 begin = most(-x, 0), end = least(columns, width.outputs - x), z = tile.z + depth.pad;
    for (i64 j = begin; KIND == POOL_AVG && j < end; j++)
        widths[j] = (Real)averaged(&width, x + j, args->count_padding);

    i64 count = 0;
    for (i64 oz = z / depth.stride; z - oz * depth.stride < depth.kernel; oz--, count++) {
        memset(heads + count * planes.size, 0, planes.size * sizeof *heads);
        for (i64 r = 0; r < tile.rows + planes.extra_rows && within(oz, depth.outputs); r++) {
            const i64 oy = tile.y - planes.extra_rows + r, to = count * planes.size + r * planes.pitch;
            if (!within(oy, height.outputs)) continue;
            const i64 at = ((tile.channel * depth.outputs + oz) * height.outputs + oy) * width.outputs + x;
            const Real area = (Real)(averaged(&depth, oz, args->count_padding) *
                                     averaged(&height, oy, args->count_padding));
            FOR_EACH(j, begin, end, heads[to + j] =
                     widen(from[at + j]) * (KIND == POOL_AVG ? 1 / (area * widths[j]) : 1));
            if (KIND == POOL_MAX) FOR_EACH(j, begin, end, found[to + j] = winners[at + j]);
        }
    }
}

static i64 list_taps(const WindowArgs *args, Planes planes, i64 d, i64 first_h, i64 first_w, Tap *taps) {
    i64 count = 0;
    for (i64 plane = 0; d < args->depth.kernel; d += args->depth.stride, plane += planes.size)
        for (i64 h = first_h, r = planes.extra_rows; h < args->height.kernel; h += args->height.stride, r--)
            for (i64 w = first_w, j = planes.extra_columns; w < args->width.kernel; w += STRIDE, j--)
                taps[count++] = (Tap){plane + r * planes.pitch + j, tap_number(args, d, h, w), 1};
    return count;
}

INLINE void join_slowly(ITEM *row, const Real *from, i64 plane, i64 x, i64 begin, i64 end, i64 width,
                        bool add) {
    for (i64 j = begin; j < end; j++)
        for (int phase = 0; phase < STRIDE; phase++) {
            const i64 column = x + j * STRIDE + phase;
            const Real share = from[phase * plane + j];
            if (within(column, width)) row[column] = add ? added(row[column], share) : narrow(share);
        }
}

/* Interleave the column phases of one row phase into the input's gradient. */
static void join_phases(const WindowArgs *args, Tile tile, Planes planes, i64 row_phase,
                        const Real *from, ITEM *to) {
    const Axis height = args->height, width = args->width;
    const i64 x = tile.x * STRIDE - width.pad, plane = planes.size;
    i64 begin, end;
    whole_groups(x, tile.columns, width.size, &begin, &end);

    for (i64 r = 0; r < tile.rows; r++, from += planes.pitch) {
        const i64 y = (tile.y + r) * height.stride + row_phase - height.pad;
        if (!within(y, height.size)) continue;
        ITEM *row = to + ((tile.channel * args->depth.size + tile.z) * height.size + y) * width.size;
        join_slowly(row, from, plane, x, 0, begin, width.size, args->add);
        if (args->add) {
            INDEPENDENT for (i64 j = begin; j < end; j++)
                UNROLL for (int p = 0; p < STRIDE; p++)
                    row[x + j * STRIDE + p] = added(row[x + j * STRIDE + p], from[p * plane + j]);
        } else {
            FOR_EACH(j, begin, end, UNROLL for (int p = 0; p < STRIDE; p++)
                     row[x + j * STRIDE + p] = narrow(from[p * plane + j]));
        }
        join_slowly(row, from, plane, x, end, tile.columns, width.size, args->add);
    }
}

void window(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const WindowArgs *args = block;
    const Axis depth = args->depth, height = args->height, width = args->width;
    const Planes planes = lay_out(args);
    Real *widths = scratch, *phases = widths + planes.size, *heads = phases + STRIDE * planes.size;
    i32 *found = (i32 *)(heads + depth.kernel * planes.size);
    Tap *taps = (Tap *)(found + depth.kernel * planes.size);
    const i64 begin = chunk * args->tiles_per_chunk;

    for (i64 t = begin; t < least(begin + args->tiles_per_chunk, args->tiles); t++) {
        Tile tile = locate(args, t, depth.size, divide_up(height.size + height.pad, height.stride),
                           divide_up(width.size + width.pad, STRIDE));
        gather_heads(args, tile, planes, operands[0], operands[2], widths, heads, found);
        for (i64 h = 0; h < height.stride; h++) {
            for (i64 w = 0; w < STRIDE; w++) {
                i64 count = list_taps(args, planes, (tile.z + depth.pad) % depth.stride, h, w, taps);
                for (i64 at = 0; at < tile.rows * planes.pitch; at += WIDE)
                    unpool_lanes(WIDE, heads + at, found + at, taps, count, false,
                                 phases + w * planes.size + at);
            }
            join_phases(args, tile, planes, h, phases, operands[1]);
        }
    }
}

#endif
