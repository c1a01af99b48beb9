/* Taking rows of (outer, count, inner) by number, and adding them back. Define ITEM. */
#include "kernel.h"

typedef struct {
    i64 count, taken, inner, tiles, tiles_per_chunk;
} GatherArgs;

/* The operands of both are the source, the positions and the result. Here a tile is one row. */
void gather(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const GatherArgs args = *(const GatherArgs *)block;
    const i64 *positions = operands[1], begin = chunk * args.tiles_per_chunk;
    i64 outer = begin, row = take_digit(&outer, args.taken);
    (void)scratch;

    for (i64 tile = begin; tile < least(begin + args.tiles_per_chunk, args.tiles); tile++) {
        const i64 source = outer * args.count + clipped(positions[row], args.count);
        const ITEM *from = (const ITEM *)operands[0] + source * args.inner;
        ITEM *to = (ITEM *)operands[2] + tile * args.inner;
        if (args.inner == 1)
            *to = *from;
        else
            memcpy(to, from, args.inner * sizeof *to);
        if (++row == args.taken) row = 0, outer++;
    }
}

/* A tile is some columns of all the rows, since any two rows may go to one place. */
void scatter(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const GatherArgs args = *(const GatherArgs *)block;
    const i64 *positions = operands[1], begin = chunk * args.tiles_per_chunk;
    (void)scratch;

    for (i64 tile = begin; tile < least(begin + args.tiles_per_chunk, args.tiles); tile++) {
        i64 outer = tile;
        const i64 first = take_digit(&outer, divide_up(args.inner, TILE_COLUMNS)) * TILE_COLUMNS;
        const i64 columns = least(TILE_COLUMNS, args.inner - first);
        const ITEM *from = (const ITEM *)operands[0] + outer * args.taken * args.inner + first;
        ITEM *result = (ITEM *)operands[2] + outer * args.count * args.inner + first;
        for (i64 row = 0; row < args.count; row++)
            memset(result + row * args.inner, 0, columns * sizeof *result);
        for (i64 row = 0; row < args.taken; row++, from += args.inner) {
            ITEM *restrict to = result + clipped(positions[row], args.count) * args.inner;
            for (i64 c = 0; c < columns; c++) to[c] += from[c];
        }
    }
}
