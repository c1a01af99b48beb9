/* Memory that is fetched a little before each tile of a product, so that waiting for it overlaps
 * with arithmetic: what the epilogue will touch, and the data that the next chunk will read. */
#ifndef MINIGRAPH_PREFETCH_H
#define MINIGRAPH_PREFETCH_H

#include "kernel.h"

/* So many rows of so many cache lines. The addresses may lie outside any buffer. */
typedef struct {
    uintptr_t start;
    i64 rows, lines, pitch;
} Block;

typedef struct {
    Block blocks[MAX_ROW_OPERANDS + 1];
    i64 count, total_lines, lines_per_tile;
    i64 block, line; /* the next to fetch. A row that is finished is taken off its block. */
} Prefetch;

INLINE void start_prefetch(Prefetch *list) {
    list->count = list->total_lines = list->block = list->line = 0;
}

INLINE void add_block(Prefetch *list, uintptr_t start, i64 rows, i64 bytes, i64 pitch) {
    if (bytes == pitch) bytes *= rows, rows = 1;
    list->blocks[list->count++] = (Block){start, rows, divide_up(bytes, CACHE_LINE), pitch};
    list->total_lines += rows * divide_up(bytes, CACHE_LINE);
}

INLINE void spread_prefetch(Prefetch *list, i64 tiles) {
    list->lines_per_tile = divide_up(list->total_lines, tiles);
}

INLINE void prefetch_some(Prefetch *list) {
    for (i64 left = list->lines_per_tile; left && list->block < list->count;) {
        Block *block = list->blocks + list->block;
        const i64 end = least(list->line + left, block->lines);
        for (i64 line = list->line; line < end; line++)
            __builtin_prefetch((const void *)(block->start + line * CACHE_LINE), 0, 2);
        left -= end - list->line;
        list->line = end < block->lines ? end : 0;
        if (!list->line) block->start += block->pitch, list->block += !--block->rows;
    }
}

#endif
