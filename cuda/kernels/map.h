/* Loads and stores for generated elementwise kernels.
 *
 * A plan P has the THREADS of a block, the WIDTH of a pack, and the PACKS that a thread takes.
 */
#ifndef MINIGRAPH_MAP_H
#define MINIGRAPH_MAP_H

#include "packs.h"

/* A run is a group of axes along which a broadcast input is not stretched. The last comes first.
 * Inputs of one shape share their runs, so that the compiler works out their offset once. */
struct Run {
    Divisor divisor, size;
    u32 stride;
};

template <int RUNS, int CONSTANTS>
struct MapArgs {
    f64 constants[CONSTANTS];
    u32 size;
    u32 packed; /* how many of the items may move in packs; whole blocks of them */
    u32 adds;   /* a bit for each output that is added to its target */
    Run runs[RUNS];
};

/* The first run has the stride 1 and, if the input has the LAST axis, the divisor 1. */
template <int RUNS, bool LAST>
INLINE u32 locate(const Run *runs, u32 index) {
    u32 offset = 0;
    UNROLLED_FOR (int r = 0; r < RUNS; r++) {
        u32 number = LAST && r == 0 ? index : divided(index, runs[r].divisor);
        offset += take_digit(&number, runs[r].size) * (r ? runs[r].stride : 1);
    }
    return offset;
}

/* A thread's share of the items: PACKS packs, with the rest of its block's packs between them.
 * Only single items may lie past the end. They read the last item, and write nothing. */
template <int THREADS, int WIDTH, int PACKS>
struct Share {
    static constexpr int COUNT = WIDTH * PACKS;
    template <class Item>
    using Items = Values<Item, WIDTH, PACKS>;

    u32 first, size;

    METHOD u32 start(int p) const { return first + p * THREADS * WIDTH; }
    METHOD u32 readable(int p) const { return WIDTH > 1 ? start(p) : min(start(p), size - 1); }
    METHOD i64 index(int n) const { return start(n / WIDTH) + n % WIDTH; }

    template <class Item>
    METHOD Items<Item> dense(const Item *from) const {
        Items<Item> read;
        UNROLLED_FOR (int p = 0; p < PACKS; p++) read.packs[p] = load<WIDTH>(from + readable(p));
        return read;
    }

    template <class Item>
    METHOD Items<Item> one_value(const Item *from) const {
        const Item item = *from;
        Items<Item> read;
        UNROLLED_FOR (int n = 0; n < COUNT; n++) read[n] = item;
        return read;
    }

    /* An input that has the last axis, in whole packs. */
    template <int RUNS, class Item>
    METHOD Items<Item> along_last(const Item *from, const Run *runs) const {
        Items<Item> read;
        UNROLLED_FOR (int p = 0; p < PACKS; p++)
            read.packs[p] = load<WIDTH>(from + locate<RUNS, true>(runs, readable(p)));
        return read;
    }

    /* An input that is stretched along the last axis by WIDTH or more: a pack meets two values. */
    template <int RUNS, class Item>
    METHOD Items<Item> stretched(const Item *from, const Run *runs) const {
        Items<Item> read;
        UNROLLED_FOR (int p = 0; p < PACKS; p++) {
            u32 at = readable(p);
            const Item early = from[locate<RUNS, false>(runs, at)];
            const Item late = from[locate<RUNS, false>(runs, at + WIDTH - 1)];
            const u32 left = runs[0].divisor.size - take_digit(&at, runs[0].divisor);
            UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++)
                read.packs[p].items[lane] = lane == 0 || lane < left ? early : late;
        }
        return read;
    }

    template <class Item>
    METHOD Items<Item> room_for(const Item *) const {
        return {};
    }

    template <class Item>
    METHOD void write(Item *to, const Items<Item> &results, bool add) const {
        UNROLLED_FOR (int p = 0; p < PACKS; p++)
            if (WIDTH > 1 || start(p) < size) store(to + start(p), results.packs[p], add);
    }
};

template <class... Items>
INLINE bool are_aligned(const Items *...arrays) {
    return ((uintptr_t)arrays | ...) % PACK_BYTES == 0;
}

/* Call `work` with this thread's share in packs or, at a tail or if misaligned, in single items. */
template <class P, class Args, class Work>
INLINE void for_each_share(const Args &args, bool aligned, Work work) {
    constexpr int EACH = P::WIDTH * P::PACKS, SINGLES = EACH < 4 ? EACH : 4;
    const u32 first = blockIdx.x * (P::THREADS * EACH);
    if (first < args.packed && aligned) {
        work(Share<P::THREADS, P::WIDTH, P::PACKS>{first + threadIdx.x * P::WIDTH, args.size});
    } else {
        const u32 end = min(first + P::THREADS * EACH, args.size);
        ROLLED_FOR (u32 at = first; at < end; at += P::THREADS * SINGLES)
            work(Share<P::THREADS, 1, SINGLES>{at + threadIdx.x, args.size});
    }
}

#endif
