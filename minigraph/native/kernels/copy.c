/* Strided copies. The last two axes are a plane, which is copied in tiles. */
#include "kernel.h"

enum { SQUARE = 16 };

typedef struct {
    i64 size, from, to; /* the strides count items */
} Step;

typedef struct {
    i64 item_bytes, tile_rows, tile_columns, tiles, tiles_per_chunk;
    i64 fill; /* the item that is read where there is no source */
    i64 rank;
    Step axes[];
} CopyArgs;

/* Four perfect shuffles transpose a 16 by 16 square, and compile to vector permutes. */
INLINE void transpose_square(uint32_t *to, i64 to_stride, const uint32_t *from, i64 from_stride) {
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
        memcpy(to + row * to_stride, decks[0] + row * SQUARE, SQUARE * sizeof *to);
}

/* The last square of each direction moves back to fit, and writes some items twice. */
static void transpose(uint32_t *to, const uint32_t *from, Step rows, Step columns) {
    for (i64 r = 0; r < rows.size; r += SQUARE)
        for (i64 c = 0; c < columns.size; c += SQUARE) {
            i64 row = least(r, rows.size - SQUARE), column = least(c, columns.size - SQUARE);
            transpose_square(to + row * rows.to + column, rows.to,
                             from + column * columns.from + row, columns.from);
        }
}

INLINE void copy_items(char *restrict to, const char *restrict from, Step outer, Step inner,
                       const i64 bytes) {
    for (i64 o = 0; o < outer.size; o++, to += outer.to * bytes, from += outer.from * bytes)
        if (inner.from == 1 && inner.to == 1)
            memcpy(to, from, inner.size * bytes);
        else if (inner.from == 0 && inner.to == 1)
            for (i64 i = 0; i < inner.size; i++) memcpy(to + i * bytes, from, bytes);
        else
            for (i64 i = 0; i < inner.size; i++)
                memcpy(to + i * inner.to * bytes, from + i * inner.from * bytes, bytes);
}

static void copy_tile(char *to, const char *from, Step rows, Step columns, i64 bytes) {
    if (bytes == 4 && rows.from == 1 && columns.to == 1 &&
        least(rows.size, columns.size) >= SQUARE) {
        transpose((uint32_t *)to, (const uint32_t *)from, rows, columns);
        return;
    }
    bool swap = columns.size < 8 && rows.size > columns.size; /* keep the inner loop long */
    Step outer = swap ? columns : rows, inner = swap ? rows : columns;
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
    (void)scratch;

    for (i64 tile = begin; tile < least(begin + args->tiles_per_chunk, args->tiles); tile++) {
        Step rows = args->axes[args->rank - 2], columns = args->axes[args->rank - 1];
        i64 rest = tile;
        i64 column = take_digit(&rest, divide_up(columns.size, args->tile_columns));
        i64 row = take_digit(&rest, divide_up(rows.size, args->tile_rows));
        row *= args->tile_rows;
        column *= args->tile_columns;
        i64 from = row * rows.from + column * columns.from,
            to = row * rows.to + column * columns.to;
        for (i64 axis = args->rank - 3; axis >= 0; axis--) {
            i64 position = take_digit(&rest, args->axes[axis].size);
            from += position * args->axes[axis].from;
            to += position * args->axes[axis].to;
        }
        rows.size = least(args->tile_rows, rows.size - row);
        columns.size = least(args->tile_columns, columns.size - column);
        copy_tile((char *)operands[1] + to * bytes, source + from * bytes, rows, columns, bytes);
    }
}
