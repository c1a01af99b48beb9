/* Embedding's gradient: add the rows of (taken, inner) to those of (count, inner), in their order.
 *
 * A plan P has the THREADS of a block, the WIDTH of a thread's pack, the positions that a thread
 * reads at once (SCAN), and the rows that it loads at once (LOADS).
 */
#ifndef MINIGRAPH_SCATTER_H
#define MINIGRAPH_SCATTER_H

#include "packs.h"

struct ScatterArgs {
    Divisor slabs; /* of THREADS * WIDTH columns */
    u32 count, taken, inner;
    u32 owners; /* a power of two, and at most `count` */
};

/* A block owns every `owners`th row of one slab. It reads all the positions, lists those that are
 * its own, and adds their rows in turn. So it needs no sort, scratch space or atomics. */
template <class P, class Item>
INLINE void scatter(const ScatterArgs &args, const Item *source, const i64 *positions,
                    Item *target) {
    constexpr int WARPS = P::THREADS / WARP, PART = WARP * P::SCAN;
    typedef Pack<Item, P::WIDTH> Columns;
    __shared__ u32 sources[WARPS * PART], targets[WARPS * PART], counts[WARPS];
    u32 owner = blockIdx.x;
    const u32 column = (take_digit(&owner, args.slabs) * P::THREADS + threadIdx.x) * P::WIDTH;
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const bool exists = column < args.inner;
    source += column, target += column;
    for (u32 row = owner; exists && row < args.count; row += args.owners)
        store(target + row * args.inner, Columns{});

    u32 held = owner; /* the row whose total is in registers, where a frequent one stays */
    Columns total = {};
    for (u32 first = 0; first < args.taken; first += WARPS * PART) {
        const u32 start = first + warp * PART + lane;
        u32 rows[P::SCAN], listed = 0;
        UNROLLED_FOR (int n = 0; n < P::SCAN; n++) {
            const u32 number = start + WARP * n;
            rows[n] = number < args.taken ? (u32)clipped(positions[number], args.count) : 0;
        }
        UNROLLED_FOR (int n = 0; n < P::SCAN; n++) {
            const u32 number = start + WARP * n;
            const bool is_own = (rows[n] & (args.owners - 1)) == owner && number < args.taken;
            const u32 mask = __ballot_sync(~0u, is_own);
            const u32 at = warp * PART + listed + __popc(mask & ((1u << lane) - 1));
            if (is_own) sources[at] = number, targets[at] = rows[n];
            listed += __popc(mask);
        }
        if (lane == 0) counts[warp] = listed;
        __syncthreads();
        for (int w = 0; exists && w < WARPS; w++)
            for (u32 at = w * PART, end = at + counts[w]; at < end; at += P::LOADS) {
                Columns terms[P::LOADS];
                UNROLLED_FOR (int n = 0; n < P::LOADS; n++)
                    if (at + n < end)
                        terms[n] = load<P::WIDTH>(source + sources[at + n] * args.inner);
                UNROLLED_FOR (int n = 0; n < P::LOADS; n++) {
                    if (at + n >= end) break;
                    if (targets[at + n] != held) {
                        store(target + held * args.inner, total);
                        held = targets[at + n];
                        total = load<P::WIDTH>(target + held * args.inner);
                    }
                    UNROLLED_FOR (int k = 0; k < P::WIDTH; k++) total.items[k] += terms[n].items[k];
                }
            }
        __syncthreads();
    }
    if (exists) store(target + held * args.inner, total);
}

#endif
