/* Nothing but multiply-adds, in enough registers to hide their latency. */
#include "kernel.h"

typedef f32 Vector __attribute__((vector_size(VECTOR_BYTES)));
enum { SUMS = 12, FLOPS = SUMS * 2 * sizeof(Vector) / sizeof(f32) };

f32 peak(i64 flops, f32 factor) {
    Vector sums[SUMS];
    UNROLLED_FOR (int n = 0; n < SUMS; n++) sums[n] = (f32)n + (Vector){0};
    for (i64 done = 0; done < flops; done += FLOPS)
        UNROLLED_FOR (int n = 0; n < SUMS; n++) sums[n] = sums[n] * factor + factor;
    for (int n = 1; n < SUMS; n++) sums[0] += sums[n];
    f32 total = 0;
    for (unsigned lane = 0; lane < sizeof(Vector) / sizeof(f32); lane++) total += sums[0][lane];
    return total;
}
