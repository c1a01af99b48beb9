/* What the contraction kernels share: vectors, and the product that multiply.c computes.
 * Define ITEM (f32 or f64), and DATA if the tensors that a kernel reads have a narrower type. */
#ifndef MINIGRAPH_TILE_H
#define MINIGRAPH_TILE_H

#include "bfloat16.h"
#include "convolution.h"
#include "prefetch.h"

#ifndef DATA
#define DATA ITEM
#endif

typedef ITEM Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(ITEM)), may_alias));

enum { LANES = VECTOR_BYTES / sizeof(ITEM) };
/* The most that a tile prefetches at each step. A row of wider vectors needs more. */
enum { MOST_AHEAD_BYTES = VECTOR_BYTES < CACHE_LINE ? CACHE_LINE / 2 : CACHE_LINE };

typedef enum {
    START,  /* overwrite the sums */
    RESUME, /* continue the same running sums */
    ADD,    /* sum from zero and then add, which rounds less in a long sum */
} Mode;

/* Memory to prefetch during a product. Each of its first `tiles` tiles asks for one address at
 * every step. */
typedef struct {
    const void *start;
    i64 step_bytes, tile_bytes, tiles;
} Ahead;

/* sums[r][:] = the sum over taps t and steps k of
 *     rows[t * count + r][skip + k * step] * panel[t * depth + k][:]
 * The panel and the sums are up to MOST_VECTORS wide. Pitches count items. */
typedef struct {
    const ITEM *const *rows;
    i64 count, taps, skip, depth, step;
    const ITEM *panel;
    i64 panel_pitch, vectors;
    ITEM *sums;
    i64 sums_pitch;
    Mode mode;
    Ahead ahead;
    Prefetch *prefetch; /* or NULL */
} Product;

typedef void Multiply(const Product *product);

INLINE Vector load(const ITEM *from) { return *(const Vector *)from; }
INLINE void store(ITEM *to, Vector vector) { *(Vector *)to = vector; }

#if JOIN(IS_BFLOAT16, DATA)
INLINE Vector load_data(const DATA *from) { return widen_halves(*(const Halves *)from); }
#else
INLINE Vector load_data(const DATA *from) { return load(from); }
#endif

/* The last vector overlaps the one before, so that it stays inside both runs. */
INLINE void copy_items(ITEM *to, const ITEM *from, i64 count) {
    if (count < LANES) {
        memcpy(to, from, count * sizeof *to);
        return;
    }
    for (i64 i = 0; i < count; i += LANES) {
        const i64 at = least(i, count - LANES);
        store(to + at, load(from + at));
    }
}

INLINE const DATA *zeros_in(void *scratch, i64 at, i64 count) {
    return memset(piece(scratch, at), 0, count * sizeof(DATA));
}

/* An address to prefetch, which may lie outside any buffer. */
INLINE const void *beyond(const DATA *start, i64 items) {
    return (const void *)((uintptr_t)start + items * sizeof(DATA));
}

/* Prefetch a contiguous run, divided evenly between the tiles of a product. */
INLINE Ahead spread_over(const Product *product, const void *start, i64 bytes) {
    const i64 steps = product->taps * product->depth, tiles = divide_up(product->count, TILE_ROWS);
    const i64 step_bytes = least(divide_up(bytes, steps * tiles), MOST_AHEAD_BYTES);
    return (Ahead){start, step_bytes, step_bytes * steps, tiles};
}

#endif
