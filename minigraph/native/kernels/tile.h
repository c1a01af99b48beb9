/* What the contraction kernels share: vectors, and the product that multiply.c computes.
 * Define ITEM (f32 or f64), and DATA if the tensors that a kernel reads have a narrower type. */
#ifndef MINIGRAPH_TILE_H
#define MINIGRAPH_TILE_H

#include "kernel.h"
#include "convolution.h"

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
} Product;

typedef void Multiply(const Product *product);

INLINE Vector load(const ITEM *from) { return *(const Vector *)from; }
INLINE void store(ITEM *to, Vector vector) { *(Vector *)to = vector; }

INLINE Vector load_data(const DATA *from) {
    typedef uint16_t Halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
    typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
    if (sizeof(DATA) == sizeof(ITEM)) return load((const ITEM *)from);
#if defined(__AVX512F__) && VECTOR_BYTES == 64 /* gcc would widen each half apart */
    Vector wide;
    __asm__("vpmovzxwd %1, %0\n\tvpslld $16, %0, %0" : "=v"(wide) : "m"(*(const Halves *)from));
#else
    const Bits bits = __builtin_convertvector(*(const Halves *)from, Bits) << 16;
    Vector wide = {0};
    memcpy(&wide, &bits, sizeof bits);
#endif
    return wide;
}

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
