/* What every CUDA kernel shares: blocks of one size, grid-stride loops, and 16-byte packs. */
#ifndef MINIGRAPH_GRID_H
#define MINIGRAPH_GRID_H

#include "indexing.h"

enum { THREADS = 256, WARP = 32, PACK_BYTES = 16 };

/* Asking for only one block at a time keeps ptxas from spilling registers to fit more. */
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1)

/* Each thread takes `width` items from `first`. Indices are 64 bits wide. */
#define FOR_EACH_PACK(first, size, width)                                                 \
    for (i64 first = ((i64)blockIdx.x * THREADS + threadIdx.x) * (width); first < (size); \
         first += (i64)gridDim.x * THREADS * (width))

#define FOR_EACH_BLOCK(block, count) \
    for (i64 block = blockIdx.x; block < (count); block += gridDim.x)

/* Items that move in one instruction. */
template <class Item, int WIDTH>
struct alignas(sizeof(Item) * WIDTH) Pack {
    Item items[WIDTH];
};

template <int WIDTH, class Item>
INLINE bool is_aligned(const Item *items) {
    return (uintptr_t)items % (sizeof(Item) * WIDTH) == 0;
}

/* A stored value plus another, rounded as it is stored. */
template <class Item>
INLINE Item added(Item a, Item b) {
    return (Item)(a + b);
}

INLINE f16 added(f16 a, f16 b) { return narrow_f16(widen_f16(a) + widen_f16(b)); }

#endif
