/* Strided copies. The last two axes are a plane, which is copied in tiles. */
#include "kernel.h"

enum { SQUARE = 16 };

typedef struct {
    i64 size;
    i64 source, target; /* the strides, in items */
} CopyAxis;

typedef struct {
    i64 item_bytes, tile_rows, tile_columns, tiles, tiles_per_chunk;
    i64 fill; /* the item that is read where there is no source */
    i64 rank;
    const CopyAxis *axes;
} CopyArgs;

/* Four perfect shuffles transpose a 16 by 16 square, and compile to vector permutes. Only the first
 * `kept` rows of the result are stored. */
INLINE void transpose_square(uint32_t *to, i64 to_stride, const uint32_t *from, i64 from_stride,
                             i64 kept) {
    enum { HALF = SQUARE * SQUARE / 2 };
    uint32_t decks[2][2 * HALF];
    UNROLLED_FOR (int row = 0; row < SQUARE; row++)
        memcpy(decks[0] + row * SQUARE, from + row * from_stride, SQUARE * sizeof *from);
    UNROLLED_FOR (int round = 0; round < 4; round++)
        for (int i = 0; i < HALF; i++) {
            decks[~round & 1][2 * i] = decks[round & 1][i];
            decks[~round & 1][2 * i + 1] = decks[round & 1][HALF + i];
        }
    UNROLLED_FOR (int row = 0; row < SQUARE; row++)
        if (row < kept) memcpy(to + row * to_stride, decks[0] + row * SQUARE, SQUARE * sizeof *to);
}

/* The last square in each direction overlaps the one before, so some items are written twice. */
static void transpose(uint32_t *to, const uint32_t *from, CopyAxis rows, CopyAxis columns) {
    for (i64 r = 0; r < rows.size; r += SQUARE)
        for (i64 c = 0; c < columns.size; c += SQUARE) {
            i64 row = least(r, rows.size - SQUARE), column = least(c, columns.size - SQUARE);
            transpose_square(to + row * rows.target + column, rows.target,
                             from + column * columns.source + row, columns.source, SQUARE);
        }
}

/* Planes of fewer rows, such as the nine taps of some filters. A square reads past each column's
 * end, which is safe up to `end`. Return the number of columns that are done. */
static i64 transpose_short(uint32_t *to, const uint32_t *from, CopyAxis rows, CopyAxis columns,
                           const uint32_t *end) {
    i64 c = 0;
    for (; c + SQUARE <= columns.size && end - from >= (c + SQUARE - 1) * columns.source + SQUARE;
         c += SQUARE)
        transpose_square(to + c, rows.target, from + c * columns.source, columns.source, rows.size);
    return c;
}

INLINE void copy_items(char *restrict to, const char *restrict from, CopyAxis outer, CopyAxis inner,
                       const i64 bytes) {
    for (i64 o = 0; o < outer.size; o++, to += outer.target * bytes, from += outer.source * bytes)
        if (inner.source == 1 && inner.target == 1)
            memcpy(to, from, inner.size * bytes);
        else if (inner.source == 0 && inner.target == 1)
            for (i64 i = 0; i < inner.size; i++) memcpy(to + i * bytes, from, bytes);
        else
            for (i64 i = 0; i < inner.size; i++)
                memcpy(to + i * inner.target * bytes, from + i * inner.source * bytes, bytes);
}

static void copy_tile(char *to, const char *from, CopyAxis rows, CopyAxis columns, i64 bytes,
                      const char *end) {
    if (bytes == 4 && rows.source == 1 && columns.target == 1 && columns.size >= SQUARE) {
        if (rows.size >= SQUARE) {
            transpose((uint32_t *)to, (const uint32_t *)from, rows, columns);
            return;
        }
        if (rows.size > SQUARE / 2 && columns.source > 0) {
            i64 done = transpose_short((uint32_t *)to, (const uint32_t *)from, rows, columns,
                                       (const uint32_t *)end);
            to += done * bytes, from += done * columns.source * bytes, columns.size -= done;
        }
    }
    bool swap = columns.size < 8 && rows.size > columns.size; /* keep the inner loop long */
    CopyAxis outer = swap ? columns : rows, inner = swap ? rows : columns;
    if (bytes == 4)
        copy_items(to, from, outer, inner, 4);
    else if (bytes == 8)
        copy_items(to, from, outer, inner, 8);
    else if (bytes == 2)
        copy_items(to, from, outer, inner, 2);
    else
        copy_items(to, from, outer, inner, 1);
}

void copy(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const CopyArgs *args = block;
    const char *source = operands[0] ? operands[0] : (const void *)&args->fill;
    const i64 begin = chunk * args->tiles_per_chunk, bytes = args->item_bytes;
    const char *end = source + bytes; /* of the last item that is read */
    for (i64 axis = 0; axis < args->rank; axis++)
        end += most((args->axes[axis].size - 1) * args->axes[axis].source, 0) * bytes;
    (void)scratch;

    for (i64 tile = begin; tile < least(begin + args->tiles_per_chunk, args->tiles); tile++) {
        CopyAxis rows = args->axes[args->rank - 2], columns = args->axes[args->rank - 1];
        i64 rest = tile;
        i64 column = take_digit(&rest, divide_up(columns.size, args->tile_columns));
        i64 row = take_digit(&rest, divide_up(rows.size, args->tile_rows));
        row *= args->tile_rows;
        column *= args->tile_columns;
        i64 from = row * rows.source + column * columns.source,
            to = row * rows.target + column * columns.target;
        for (i64 axis = args->rank - 3; axis >= 0; axis--) {
            i64 position = take_digit(&rest, args->axes[axis].size);
            from += position * args->axes[axis].source;
            to += position * args->axes[axis].target;
        }
        rows.size = least(args->tile_rows, rows.size - row);
        columns.size = least(args->tile_columns, columns.size - column);
        char *target = (char *)operands[1] + to * bytes;
        copy_tile(target, source + from * bytes, rows, columns, bytes, end);
    }
}
