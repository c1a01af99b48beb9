/* The inner loop of every dense contraction: a tile of sums that stays in registers.
 *
 * With PAIRS defined, each item of the factors is two bfloat16 values that follow each other in the
 * sum. The kernels that call this move such items about as if they were float32.
 */
#include "tile.h"

enum { UNROLL = 4 };

#ifdef PAIRS
INLINE void add_product(Vector *sum, Vector a, Vector b) {
    Floats total = *sum;
    add_pair_products(&total, a, b);
    *sum = total;
}
#else
/* Left to itself, gcc moves the sums from register to register in an unrolled loop. */
INLINE void add_product(Vector *sum, Vector a, Vector b) {
#if (defined(__FMA__) && VECTOR_BYTES == 32) || (defined(__AVX512F__) && VECTOR_BYTES == 64)
    if (sizeof(ITEM) == 4) {
        __asm__("vfmadd231ps %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
        return;
    }
#endif
    *sum += a * b;
}
#endif

INLINE void add_step(Vector sums[TILE_ROWS][MOST_VECTORS], const ITEM *const *reads, i64 k,
                     const ITEM *panel, const int rows, const int vectors) {
    Vector across[MOST_VECTORS];
    UNROLLED_FOR (int v = 0; v < vectors; v++) across[v] = load(panel + v * LANES);
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            add_product(&sums[r][v], across[v], reads[r][k] - (Vector){0});
}

/* If it `is_dense`, its strides are constants. That saves a tenth of the instructions, which counts
 * when another thread shares the core. */
INLINE void tile(const Product *product, i64 first, uintptr_t ahead, i64 ahead_step, const int rows,
                 const int vectors, const bool is_dense) {
    Vector sums[TILE_ROWS][MOST_VECTORS];
    ITEM *stored = product->sums + first * product->sums_pitch;
    i64 sums_pitch = product->sums_pitch;
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++) sums[r][v] = (Vector){0};
    if (product->mode == RESUME)
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                sums[r][v] = load(stored + r * sums_pitch + v * LANES);

    const ITEM *panel = product->panel;
    const i64 pitch = is_dense ? vectors * LANES : product->panel_pitch;
    const i64 step = is_dense ? 1 : product->step;
    const i64 end = product->skip + product->depth * step;
    i64 tap = 0;
    do {
        const ITEM *reads[TILE_ROWS];
        UNROLLED_FOR (int r = 0; r < rows; r++)
            reads[r] = product->rows[tap * product->count + first + r];
        i64 k = product->skip;
        for (; is_dense && k + UNROLL <= end; k += UNROLL, panel += UNROLL * pitch) {
            UNROLLED_FOR (int u = 0; u < UNROLL; u += CACHE_LINE / MOST_AHEAD_BYTES)
                __builtin_prefetch((const void *)(ahead + ahead_step * u), 0, 2);
            ahead += ahead_step * UNROLL;
            UNROLLED_FOR (int u = 0; u < UNROLL; u++)
                add_step(sums, reads, k + u, panel + u * pitch, rows, vectors);
        }
        ROLLED_FOR (; k != end; k += step, panel += pitch, ahead += ahead_step) {
            __builtin_prefetch((const void *)ahead, 0, 2);
            add_step(sums, reads, k, panel, rows, vectors);
        }
    } while (++tap < product->taps);

    /* Without this barrier, gcc computes every address of the sums early, and spills them. */
    __asm__("" : "+r"(stored), "+r"(sums_pitch) : "r"(panel));
    if (product->mode == ADD)
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                sums[r][v] += load(stored + r * sums_pitch + v * LANES);
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            store(stored + r * sums_pitch + v * LANES, sums[r][v]);
}

/* Each size is a separate function, so that the compiler can give it all the registers. */
typedef void Tile(const Product *product, i64 first, uintptr_t ahead, i64 ahead_step);

#define DEFINE_TILE(rows, vectors)                                                          \
    static void tile_##rows##_##vectors(const Product *product, i64 first, uintptr_t ahead, \
                                        i64 ahead_step) {                                   \
        if (product->step == 1 && product->panel_pitch == vectors * LANES)                  \
            tile(product, first, ahead, ahead_step, rows, vectors, true);                   \
        else                                                                                \
            tile(product, first, ahead, ahead_step, rows, vectors, false);                  \
    }
#define LIST_TILE(rows, vectors) [vectors - 1][rows - 1] = tile_##rows##_##vectors,
static_assert(TILE_ROWS == 6, "EACH_HEIGHT must list every height");
#define EACH_HEIGHT(DO, n) DO(1, n) DO(2, n) DO(3, n) DO(4, n) DO(5, n) DO(6, n)
#if VECTOR_REGISTERS == 32
#define EACH_SIZE(DO) EACH_HEIGHT(DO, 1) EACH_HEIGHT(DO, 2) EACH_HEIGHT(DO, 3) EACH_HEIGHT(DO, 4)
#else
#define EACH_SIZE(DO) EACH_HEIGHT(DO, 1) EACH_HEIGHT(DO, 2)
#endif

EACH_SIZE(DEFINE_TILE)
static Tile *const TILES[MOST_VECTORS][TILE_ROWS] = {EACH_SIZE(LIST_TILE)};

void multiply(const Product *product) {
    const Ahead *ahead = &product->ahead;
    for (i64 first = 0, number = 0, rows; first < product->count; first += rows, number++) {
        /* The last two tiles share their rows evenly, since a tile of few rows has too few
         * independent sums to hide the latency of an addition. */
        const i64 left = product->count - first;
        rows = left <= TILE_ROWS ? left : left <= 2 * TILE_ROWS ? (left + 1) / 2 : TILE_ROWS;
        Tile *run = TILES[product->vectors - 1][rows - 1];
        if (product->prefetch) prefetch_some(product->prefetch);
        if (number < ahead->tiles)
            run(product, first, (uintptr_t)ahead->start + number * ahead->tile_bytes,
                ahead->step_bytes);
        else
            run(product, first, (uintptr_t)product, 0);
    }
}
