/* What the general kernels share. They take what the tuned kernels do not: any size and any window.
 * So they have 64-bit indices, and loop over their work. Define THREADS. */
#ifndef MINIGRAPH_GENERAL_H
#define MINIGRAPH_GENERAL_H

#include "packs.h"

/* Asking for only one block at a time keeps ptxas from spilling registers to fit more. */
#define GENERAL_KERNEL KERNEL(THREADS, 1)

/* Each thread takes `width` items from `first`. */
#define FOR_EACH_PACK(first, size, width)                                                 \
    for (i64 first = ((i64)blockIdx.x * THREADS + threadIdx.x) * (width); first < (size); \
         first += (i64)gridDim.x * THREADS * (width))

#define FOR_EACH_BLOCK(block, count) \
    for (i64 block = blockIdx.x; block < (count); block += gridDim.x)

template <int WIDTH, class Item>
INLINE bool is_aligned(const Item *items) {
    return (uintptr_t)items % (sizeof(Item) * WIDTH) == 0;
}

#endif
