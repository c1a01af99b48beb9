/* Runs several kernels on one band of rows after another, so that the values between them stay in
 * scratch space and never reach memory. A chunk is a band. */
#include "kernel.h"

/* It starts `at + band * stride` bytes into one of the launch's operands, or into scratch if
 * `operand` is negative. */
typedef struct {
    i64 operand, at, stride;
} BandOperand;

/* For each band, `kernel` runs so many chunks, of which the first is `band * chunk_stride`. */
typedef struct {
    Kernel *kernel;
    const void *args;
    i64 chunks, chunk_stride, operand_count;
    const BandOperand *operands;
} BandStage;

typedef struct {
    i64 stage_count;
    const BandStage *stages;
    i64 scratch_at; /* what each stage may use as its own */
} BandArgs;

void bands(const void *block, void *const *operands, i64 band, void *scratch) {
    const BandArgs *args = block;
    for (const BandStage *stage = args->stages; stage < args->stages + args->stage_count; stage++) {
        void *own[stage->operand_count];
        for (i64 n = 0; n < stage->operand_count; n++) {
            const BandOperand each = stage->operands[n];
            const void *start = each.operand < 0 ? scratch : operands[each.operand];
            own[n] = (void *)((uintptr_t)start + each.at + band * each.stride);
        }
        for (i64 chunk = 0; chunk < stage->chunks; chunk++)
            stage->kernel(stage->args, own, band * stage->chunk_stride + chunk,
                          piece(scratch, args->scratch_at));
    }
}
