/* Pooling of channels-first data, a tile of one channel at a time.
 *
 * Inputs whose row and column leave the same remainders, modulo the strides, form a phase. With
 * each phase laid out in scratch as a padded plane of its own, a tap is one offset for the whole
 * tile, and no window has an edge to test for.
 */
#include "window.h"

typedef struct {
    i64 channel, z, y, x, rows, columns;
} Tile;

INLINE Tile locate(const WindowArgs *args, i64 tile, i64 depth, i64 height, i64 width) {
    i64 x = take_digit(&tile, divide_up(width, args->tile_columns)) * args->tile_columns;
    i64 y = take_digit(&tile, divide_up(height, args->tile_rows)) * args->tile_rows;
    i64 z = take_digit(&tile, depth);
    return (Tile){
        tile, z, y, x, least(args->tile_rows, height - y), least(args->tile_columns, width - x)};
}

#define AT(Vector, pointer) (*(Vector *)(pointer))

#ifndef BACKWARD

/* Split one vector of columns into its phases, in each of `count` rows `step` items apart. */
INLINE void split_rows(Tensor source, i64 at, i64 step, i64 count, i64 ahead, const Words *inside,
                       const bool in_tensor, Planes planes, Real *to) {
    for (; count > 0; count--, at += step, to += planes.pitch) {
        Reals read[STRIDE];
        UNROLLED_FOR (int p = 0; p < STRIDE; p++) {
            read[p] = widen_items(read_items(source, at + p * LANES, in_tensor));
            read[p] = choose(inside[p], read[p], all(PADDING));
            prefetch_item(source, at + p * LANES + ahead);
        }
        UNROLLED_FOR (int p = 0; p < STRIDE; p++)
            AT(Reals, to + p * planes.size) = pick(read, lane_numbers() * STRIDE + p);
    }
}

INLINE void pad_rows(i64 begin, i64 end, Planes planes, Real *to) {
    for (i64 line = begin; line < end; line++)
        UNROLLED_FOR (int p = 0; p < STRIDE; p++)
            AT(Reals, to + line * planes.pitch + p * planes.size) = all(PADDING);
}

/* A packed row's vector spills into the next row, which is written after it. */
static void split_into_phases(const WindowArgs *args, Tile tile, Planes planes, Tensor source,
                              Real *phases) {
    const Axis depth = args->depth, height = args->height, width = args->width;
    const i64 lines = tile.rows + planes.extra_rows, step = height.stride * width.size;

    for (i64 d = 0; d < depth.kernel; d++)
        for (i64 phase = 0; phase < height.stride; phase++, phases += STRIDE * planes.size) {
            const i64 z = tile.z * depth.stride - depth.pad + d,
                      y = tile.y * height.stride - height.pad + phase;
            const i64 above = y < 0 ? least(divide_up(-y, height.stride), lines) : 0;
            const i64 rest = within(z, depth.size) ? divide_up(height.size - y, height.stride) : 0;
            const i64 count = most(least(rest, lines) - above, 0);
            const i64 row =
                ((tile.channel * depth.size + z) * height.size + y) * width.size + above * step;
            for (i64 j = 0; j < tile.columns + planes.extra_columns; j += LANES) {
                const i64 x = (tile.x + j) * STRIDE - width.pad, at = row + x,
                          ahead = tile.rows * step;
                Words inside[STRIDE];
                UNROLLED_FOR (int p = 0; p < STRIDE; p++)
                    inside[p] = lanes_within(x + p * LANES, width.size);
                Real *to = phases + j + above * planes.pitch;
                pad_rows(0, above, planes, phases + j);
                if (at >= 0 && at + count * step + STRIDE * LANES <= source.size)
                    split_rows(source, at, step, count, ahead, inside, true, planes, to);
                else
                    split_rows(source, at, step, count, ahead, inside, false, planes, to);
                pad_rows(above + count, lines, planes, phases + j);
            }
        }
}

static i64 list_taps(const WindowArgs *args, Planes planes, Tap *taps) {
    const i64 stride = args->height.stride;
    Word count = 0;
    for (i64 d = 0; d < args->depth.kernel; d++)
        for (i64 h = 0; h < args->height.kernel; h++)
            for (i64 w = 0; w < args->width.kernel; w++, count++) {
                i64 phase = (d * stride + h % stride) * STRIDE + w % STRIDE;
                taps[count] =
                    (Tap){phase * planes.size + h / stride * planes.pitch + w / STRIDE, count, 1};
            }
    return count;
}

INLINE void pool_planes(const Real *phases, i64 length, const Tap *taps, i64 count, Real *results,
                        Word *found) {
    for (i64 at = 0; at < length; at += GROUP * LANES) {
        Reals result[GROUP];
        Words winner[GROUP];
        UNROLLED_FOR (int v = 0; v < GROUP; v++) result[v] = all(PADDING), winner[v] = (Words){0};
        for (const Tap *tap = taps; tap < taps + count; tap++)
            UNROLLED_FOR (int v = 0; v < GROUP; v++)
                pool_tap(&result[v], &winner[v], AT(Reals, phases + at + tap->offset + v * LANES),
                         tap->number);
        UNROLLED_FOR (int v = 0; v < GROUP; v++) {
            AT(Reals, results + at + v * LANES) = result[v];
            if (found) AT(Words, found + at + v * LANES) = winner[v];
        }
    }
}

/* `per_column` has, for max, each column's first tap, and otherwise its width. */
INLINE void store_tile(const WindowArgs *args, Tile tile, i64 pitch, const Real *results,
                       const Word *found, const Word *per_column, ITEM *to, WINNER *winners) {
    const Axis depth = args->depth, height = args->height;
    for (i64 r = 0; r < tile.rows; r++, results += pitch, found += pitch) {
        const i64 y = tile.y + r,
                  row = (tile.channel * depth.outputs + tile.z) * height.outputs + y;
        const i64 at = row * args->width.outputs + tile.x;
        const Real area = averaged_area(args, tile.z, y);
        const Word first = tap_number(args, first_tap(&depth, tile.z), first_tap(&height, y), 0);
        for (i64 j = 0; j < tile.columns; j += LANES) {
            Reals result = AT(Reals, results + j);
            if (KIND == POOL_AVG)
                result /= area * __builtin_convertvector(AT(Words, per_column + j), Reals);
            write_items(to + at + j, tile.columns - j, narrow_items(result));
            if (!winners) continue;
            /* Where nothing beat the padding, the first tap inside the input wins. */
            Words lowest = first + AT(Words, per_column + j), winner = AT(Words, found + j);
            write_winners(winners + at + j, tile.columns - j,
                          narrow_winners(choose_words(winner > lowest, winner, lowest)));
        }
    }
}

/* The operands are the source, the result, and the winners or NULL. */
void window(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const WindowArgs copy = read_args(block, operands[1]), *args = &copy;
    const Planes planes = args->planes;
    WINNER *winners = KIND == POOL_MAX ? operands[2] : NULL;
    Word *found = piece(scratch, args->winners_at),
         *per_column = piece(scratch, args->per_column_at);
    Real *results = piece(scratch, args->outputs_at), *phases = piece(scratch, args->phases_at);
    Tap *taps = piece(scratch, args->taps_at);
    const i64 count = list_taps(args, planes, taps), begin = chunk * args->tiles_per_chunk;

    for (i64 t = begin, known_x = -1; t < least(begin + args->tiles_per_chunk, args->tiles); t++) {
        Tile tile = locate(args, t, args->depth.outputs, args->height.outputs, args->width.outputs);
        for (i64 j = 0; tile.x != known_x && j < tile.columns + LANES; j++)
            per_column[j] = KIND == POOL_MAX
                                ? first_tap(&args->width, tile.x + j)
                                : averaged(&args->width, tile.x + j, args->count_padding);
        known_x = tile.x;
        split_into_phases(args, tile, planes, (Tensor){operands[0], args->source_size}, phases);
        if (winners)
            pool_planes(phases, tile.rows * planes.pitch, taps, count, results, found);
        else
            pool_planes(phases, tile.rows * planes.pitch, taps, count, results, NULL);
        store_tile(args, tile, planes.pitch, results, found, per_column, operands[1], winners);
    }
}

#else

/* Backward, a tile counts whole strides of the input, with its top padding. Copy the outputs whose
 * windows reach it: one plane for each depth, nearest first, with zeros where there is no output.
 */
INLINE void gather_heads(const WindowArgs *args, Tile tile, Planes planes, void *const *operands,
                         Real *heads, Word *found) {
    const Axis depth = args->depth, height = args->height, width = args->width;
    const Tensor source = {operands[0], args->source_size},
                 winners = {operands[2], args->source_size};
    const i64 z = tile.z + depth.pad, rows = tile.rows + planes.extra_rows;

    for (i64 j = 0; j < tile.columns + planes.extra_columns; j += LANES) {
        const i64 x = tile.x + args->first_output + j;
        const Words inside = lanes_within(x, width.outputs);
        Reals widths = all(1);
        for (int l = 0; KIND == POOL_AVG && l < LANES; l++)
            widths[l] = (Real)averaged(&width, x + l, args->count_padding);
        for (i64 oz = z / depth.stride, plane = 0; z - oz * depth.stride < depth.kernel;
             oz--, plane += planes.size)
            for (i64 r = 0; r < rows; r++) {
                const i64 oy = tile.y - planes.extra_rows + r, to = plane + r * planes.pitch + j;
                const i64 at =
                    ((tile.channel * depth.outputs + oz) * height.outputs + oy) * width.outputs + x;
                if (!within(oz, depth.outputs) || !within(oy, height.outputs)) {
                    AT(Reals, heads + to) = all(0);
                    continue;
                }
                Reals head = widen_items(read_items(source, at, false));
                if (KIND == POOL_AVG) head *= 1 / (averaged_area(args, oz, oy) * widths);
                AT(Reals, heads + to) = (Reals)((Words)head & inside);
                if (KIND == POOL_MAX)
                    AT(Words, found + to) = widen_winners(read_winners(winners, at, false));
                prefetch_item(source, at + rows * width.outputs);
            }
    }
}

/* The taps that reach the inputs of one phase. */
static i64 list_taps(const WindowArgs *args, Planes planes, i64 d, i64 first_h, i64 column,
                     Tap *taps) {
    const Axis height = args->height;
    const i64 x = column + args->width.pad, nearest = x / STRIDE - args->first_output;
    i64 count = 0;
    for (i64 plane = 0; d < args->depth.kernel; d += args->depth.stride, plane += planes.size)
        for (i64 h = first_h, r = planes.extra_rows; h < height.kernel; h += height.stride, r--)
            for (i64 w = x % STRIDE, j = nearest; w < args->width.kernel; w += STRIDE, j--)
                taps[count++] = (Tap){plane + r * planes.pitch + j, tap_number(args, d, h, w), 1};
    return count;
}

INLINE void unpool_planes(const Real *heads, const Word *found, i64 length, const Tap *taps,
                          i64 count, Real *results) {
    for (i64 at = 0; at < length; at += GROUP * LANES) {
        Reals result[GROUP];
        UNROLLED_FOR (int v = 0; v < GROUP; v++) result[v] = all(0);
        for (const Tap *tap = taps; tap < taps + count; tap++)
            UNROLLED_FOR (int v = 0; v < GROUP; v++) {
                const i64 from = at + tap->offset + v * LANES;
                result[v] +=
                    share_of(AT(Reals, heads + from), AT(Words, found + from), tap->number);
            }
        UNROLLED_FOR (int v = 0; v < GROUP; v++) AT(Reals, results + at + v * LANES) = result[v];
    }
}

/* Interleave the phases into the input's gradient. */
INLINE void join_phases(const WindowArgs *args, Tile tile, Planes planes, const Real *phases,
                        ITEM *to) {
    const Axis height = args->height, width = args->width;
    const i64 left = tile.x * STRIDE, kept = least(tile.columns * STRIDE, width.size - left);
    const i64 image = (tile.channel * args->depth.size + tile.z) * height.size;

    for (i64 r = 0; r < tile.rows; r++)
        for (i64 phase = 0; phase < height.stride; phase++) {
            const i64 y = (tile.y + r) * height.stride + phase - height.pad;
            if (!within(y, height.size)) continue;
            ITEM *row = to + (image + y) * width.size + left;
            const Real *from = phases + phase * STRIDE * planes.size + r * planes.pitch;
            for (i64 j = 0; j < tile.columns; j += LANES) {
                Reals read[STRIDE];
                UNROLLED_FOR (int p = 0; p < STRIDE; p++)
                    read[p] = AT(Reals, from + p * planes.size + j);
                UNROLLED_FOR (int p = 0; p < STRIDE; p++) {
                    const Words column = lane_numbers() + p * LANES;
                    const Reals joined = pick(read, column % STRIDE * LANES + column / STRIDE);
                    const i64 x = j * STRIDE + p * LANES;
                    write_share(row + x, kept - x, joined, args->store);
                }
            }
        }
}

/* The operands are the output's gradient, the input's, and the winners or NULL. */
void window(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const WindowArgs copy = read_args(block, operands[1]), *args = &copy;
    const Axis depth = args->depth, height = args->height, width = args->width;
    const Planes planes = args->planes;
    Word *found = piece(scratch, args->winners_at);
    Real *heads = piece(scratch, args->outputs_at), *phases = piece(scratch, args->phases_at);
    Tap *taps = piece(scratch, args->taps_at);
    const i64 begin = chunk * args->tiles_per_chunk;

    for (i64 t = begin; t < least(begin + args->tiles_per_chunk, args->tiles); t++) {
        Tile tile = locate(args, t, depth.size, divide_up(height.size + height.pad, height.stride),
                           divide_up(width.size, STRIDE));
        gather_heads(args, tile, planes, operands, heads, found);
        for (i64 phase = 0; phase < height.stride * STRIDE; phase++) {
            const i64 d = (tile.z + depth.pad) % depth.stride;
            const i64 count = list_taps(args, planes, d, phase / STRIDE, phase % STRIDE, taps);
            unpool_planes(heads, found, tile.rows * planes.pitch, taps, count,
                          phases + phase * planes.size);
        }
        join_phases(args, tile, planes, phases, operands[1]);
    }
    if (args->store == STORE_STREAM) finish_streaming();
}

#endif
