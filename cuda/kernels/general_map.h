/* Loads and stores for generated elementwise kernels of any size. Define MAX_RUNS. */

#include "general.h"

/* What a pack of outputs reads of an input. */
enum Reading { DENSE, ONE_VALUE, CONSECUTIVE, SCATTERED };

/* A run is a group of axes along which a broadcast input is not stretched. */
struct Run {
    i64 divisor, size, stride;
};

struct Source {
    i64 reading, count;
    Run runs[MAX_RUNS];
};

template <int SOURCES, int OUTPUTS, int CONSTANTS>
struct MapArgs {
    i64 size;
    Source sources[SOURCES];
    i64 adds[OUTPUTS];
    f64 constants[CONSTANTS];
};

/* index / divisor % size. It stays out of line, since division is long and every lane may need it.
 */
[[maybe_unused]] static __device__ __noinline__ i64 digit_of(i64 index, i64 divisor, i64 size) {
    return (i64)((uint64_t)index / (uint64_t)divisor % (uint64_t)size);
}

INLINE i64 locate(const Source &source, i64 index) {
    if (source.reading == DENSE) return index;
    i64 offset = 0;
    UNROLLED_FOR (int r = 0; r < MAX_RUNS; r++) {
        if (r == source.count) break;
        offset +=
            digit_of(index, source.runs[r].divisor, source.runs[r].size) * source.runs[r].stride;
    }
    return offset;
}

/* Lanes past the end repeat the last item. */
template <int WIDTH, class Item>
INLINE Pack<Item, WIDTH> load(const Item *from, const Source &source, i64 first, i64 size) {
    const Item *start = from + locate(source, first);
    const bool in_a_row = source.reading == DENSE || source.reading == CONSECUTIVE;
    if (in_a_row && first + WIDTH <= size && is_aligned<WIDTH>(start))
        return *(const Pack<Item, WIDTH> *)start;
    Pack<Item, WIDTH> pack;
    UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++) {
        const i64 index = least(first + lane, size - 1);
        pack.items[lane] = source.reading == SCATTERED ? from[locate(source, index)]
                                                       : start[in_a_row * (index - first)];
    }
    return pack;
}

template <int WIDTH, class Item>
INLINE void store(Item *to, Pack<Item, WIDTH> pack, bool add, i64 first, i64 size) {
    to += first;
    if (first + WIDTH <= size && is_aligned<WIDTH>(to)) {
        if (add) {
            const Pack<Item, WIDTH> old = *(const Pack<Item, WIDTH> *)to;
            UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++)
                pack.items[lane] = added(old.items[lane], pack.items[lane]);
        }
        *(Pack<Item, WIDTH> *)to = pack;
        return;
    }
    UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++)
        if (first + lane < size)
            to[lane] = add ? added(to[lane], pack.items[lane]) : pack.items[lane];
}
