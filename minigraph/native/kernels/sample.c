/* The sample family. See sampling.h. */
#include "kernel.h"
#include "sampling.h"

void sample(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const SampleArgs args = *(const SampleArgs *)block;
    const SampleOperands x = {operands[0], operands[1], operands[2], operands[3], operands[4],
                              operands[5], operands[6], operands[7], operands[8]};
    const Span tiles = take_span(&chunk, args.tiles, args.tiles_per_chunk);
    (void)scratch;

    SampleArgs single = args; /* so that the loops over one channel are compiled away */
    single.inner = 1;
    for (i64 tile = tiles.first; tile < tiles.first + tiles.count; tile++)
        if (args.inner == 1)
            sample_tile(single, x, tile, 0, 1);
        else
            sample_tile(args, x, tile, 0, args.inner);
}
