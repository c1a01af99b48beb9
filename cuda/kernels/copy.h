/* Strided copies and transposes. Items are unsigned integers of the right size. */
#ifndef MINIGRAPH_COPY_H
#define MINIGRAPH_COPY_H

#include "packs.h"

struct CopyAxis {
    Divisor size;
    int source_stride, target_stride;
};

template <int RANK>
struct CopyArgs {
    i64 fill;            /* the item that is read where there is no source */
    u32 count;           /* of packs */
    CopyAxis axes[RANK]; /* the innermost first, which counts packs */
};

/* Like a map: each thread moves PACKS packs of WIDTH items. It FILLS if there is no source. */
template <class P, class Args, class Item>
INLINE void copy(const Args &args, const Item *source, Item *target) {
    const u32 first = blockIdx.x * (P::THREADS * P::PACKS) + threadIdx.x;
    Pack<Item, P::WIDTH> packs[P::PACKS];
    int targets[P::PACKS] = {};
    UNROLLED_FOR (int p = 0; p < P::PACKS; p++) {
        u32 number = min(first + p * P::THREADS, args.count - 1);
        int from = 0;
        UNROLLED_FOR (int axis = 0; axis < P::RANK; axis++) {
            const int at = axis + 1 < P::RANK ? take_digit(&number, args.axes[axis].size) : number;
            from += at * args.axes[axis].source_stride;
            targets[p] += at * args.axes[axis].target_stride;
        }
        if constexpr (P::FILLS) {
            UNROLLED_FOR (int n = 0; n < P::WIDTH; n++) packs[p].items[n] = (Item)args.fill;
        } else {
            packs[p] = load<P::WIDTH>(source + from);
        }
    }
    UNROLLED_FOR (int p = 0; p < P::PACKS; p++)
        if (first + p * P::THREADS < args.count) store(target + targets[p], packs[p]);
}

struct TransposeArgs {
    Divisor across, down; /* tiles */
    u32 rows, columns;
};

/* (images, rows, columns) to (images, columns, rows). A tile of ROWS by COLUMNS goes through shared
 * memory, so that both sides are coalesced. */
template <class P, class Item>
INLINE void transpose(const TransposeArgs &args, const Item *source, Item *target) {
    constexpr int ROWS = P::ROWS, COLUMNS = P::COLUMNS, EACH = ROWS * COLUMNS / P::THREADS;
    /* This pitch spreads a warp over the banks in both directions. */
    constexpr int IN_BANK = sizeof(Item) < 4 ? 4 / sizeof(Item) : 1;
    constexpr int PITCH = COLUMNS + (ROWS < WARP ? WARP / ROWS : COLUMNS < 8 ? 0 : 1) * IN_BANK;
    __shared__ Item tile[ROWS * PITCH];
    u32 image = blockIdx.x;
    const u32 column = take_digit(&image, args.across) * COLUMNS;
    const u32 row = take_digit(&image, args.down) * ROWS;
    const u32 rows = args.rows - row, columns = args.columns - column;
    source += (image * args.rows + row) * args.columns + column;
    target += (image * args.columns + column) * args.rows + row;
    /* Item n * THREADS + threadIdx.x of the tile, split so that n's share is a constant. */
    const auto slow = [](int n, int size) { return n * P::THREADS / size + threadIdx.x / size; };
    const auto fast = [](int n, int size) { return n * P::THREADS % size + threadIdx.x % size; };
    Item items[EACH];
    UNROLLED_FOR (int n = 0; n < EACH; n++) {
        const u32 r = slow(n, COLUMNS), c = fast(n, COLUMNS);
        items[n] = r < rows && c < columns ? source[r * args.columns + c] : 0;
    }
    UNROLLED_FOR (int n = 0; n < EACH; n++)
        tile[slow(n, COLUMNS) * PITCH + fast(n, COLUMNS)] = items[n];
    __syncthreads();
    UNROLLED_FOR (int n = 0; n < EACH; n++) {
        const u32 c = slow(n, ROWS), r = fast(n, ROWS);
        if (r < rows && c < columns) target[c * args.rows + r] = tile[r * PITCH + c];
    }
}

#endif
