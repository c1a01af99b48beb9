/* Sums of float16 or float32 along a contiguous axis, in the order of reduction.h.
 *
 * A plan P has the THREADS of a block and the TEAM of them that makes one result. Each member keeps
 * every TEAMth of the 32 lanes, and loads ROUNDS items for each lane before it adds any. With
 * SQUARES, it adds their squares.
 */
#ifndef MINIGRAPH_ROW_SUMS_H
#define MINIGRAPH_ROW_SUMS_H

#include "packs.h"

struct RowArgs {
    Divisor spans; /* in a row */
    u32 count, span, results;
};

/* Add the upper half of the lanes to the lower: within a thread, and then between threads. */
template <int TEAM>
INLINE f64 sum_of_lanes(f64 (&lanes)[WARP / TEAM]) {
    UNROLLED_FOR (int half = WARP / TEAM / 2; half; half /= 2)
        UNROLLED_FOR (int n = 0; n < half; n++) lanes[n] += lanes[n + half];
    UNROLLED_FOR (int half = TEAM / 2; half; half /= 2)
        lanes[0] += __shfl_down_sync(~0u, lanes[0], half);
    return lanes[0];
}

template <class P, class Item, class Result>
INLINE void sum_long_rows(const RowArgs &args, const Item *source, Result *target) {
    constexpr int LANES = WARP / P::TEAM, LOADS = P::ROUNDS * LANES, STEP = WARP * P::ROUNDS;
    const u32 result = blockIdx.x * (P::THREADS / P::TEAM) + threadIdx.x / P::TEAM;
    const u32 member = threadIdx.x % P::TEAM;
    u32 row = min(result, args.results - 1); /* the whole warp must reach the shuffles */
    const u32 first = take_digit(&row, args.spans) * args.span;
    source += row * args.count + first + member;
    f64 lanes[LANES] = {};
    for (int left = min(args.span, args.count - first) - member; left > 0; left -= STEP) {
        Item items[LOADS];
        UNROLLED_FOR (int n = 0; n < LOADS; n++)
            items[n] = n * P::TEAM < left ? source[n * P::TEAM] : 0;
        UNROLLED_FOR (int n = 0; n < LOADS; n++) lanes[n % LANES] += term_of<P>(widened(items[n]));
        source += STEP;
    }
    const f64 total = sum_of_lanes<P::TEAM>(lanes);
    if (member == 0 && result < args.results) target[result] = total;
}

/* For rows of at most 32 * ROUNDS items, in a tensor of whole packs. A block's rows are contiguous,
 * so it copies them to shared memory in packs, whatever their length. */
template <class P, class Item, class Result>
INLINE void sum_short_rows(const RowArgs &args, const Item *source, Result *target) {
    constexpr int LANES = WARP / P::TEAM, WIDTH = PACK_BYTES / sizeof(Item);
    constexpr int PACKS = P::ROUNDS * LANES / WIDTH;
    constexpr u32 ROWS = P::THREADS / P::TEAM;
    __shared__ Pack<Item, WIDTH> staged[PACKS * P::THREADS];
    const u32 first = blockIdx.x * ROWS, row = threadIdx.x / P::TEAM;
    const u32 member = threadIdx.x % P::TEAM, size = min(ROWS, args.results - first) * args.count;
    source += first * args.count;
    Pack<Item, WIDTH> packs[PACKS] = {};
    UNROLLED_FOR (int p = 0; p < PACKS; p++) {
        const u32 at = (p * P::THREADS + threadIdx.x) * WIDTH;
        if (at < size) packs[p] = load<WIDTH>(source + at);
    }
    UNROLLED_FOR (int p = 0; p < PACKS; p++)
        store(staged[p * P::THREADS + threadIdx.x].items, packs[p]);
    __syncthreads();
    const Item *items = (const Item *)staged + row * args.count + member;
    const int left = args.count - member;
    f64 lanes[LANES] = {};
    UNROLLED_FOR (int n = 0; n < P::ROUNDS * LANES; n++)
        if (n * P::TEAM < left) lanes[n % LANES] += term_of<P>(widened(items[n * P::TEAM]));
    const f64 total = sum_of_lanes<P::TEAM>(lanes);
    if (member == 0 && first + row < args.results) target[first + row] = total;
}

#endif
