/* Rounds packed weights to bfloat16, and interleaves each row with the next, as multiply.c needs.
 */
#include "tile.h"

typedef struct {
    i64 pairs, width, pairs_per_chunk;
} PairArgs;

void pair_rows(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const PairArgs *args = block;
    const Span pairs = take_span(&chunk, args->pairs, args->pairs_per_chunk);
    const i64 width = args->width;
    (void)scratch;
    for (i64 pair = pairs.first; pair < pairs.first + pairs.count; pair++) {
        const f32 *from = (const f32 *)operands[0] + 2 * pair * width;
        f32 *to = (f32 *)operands[1] + pair * width;
        for (i64 i = 0; i < width; i += LANES)
            store(to + i, pair_up(load(from + i), load(from + width + i)));
    }
}
