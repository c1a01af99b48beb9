/* Runs several kernels on one band of rows after another, so that the values between them stay in
 * scratch space and never reach memory. A chunk is a band. */
#include "prefetch.h"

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
    /* The operands that a band has its own part of. The next band's parts are prefetched. */
    i64 split_count;
    const BandOperand *split;
} BandArgs;

/* A formula on each row in turn. An operand with one value for each row stays in a register. */
typedef struct {
    void (*formula)(i64 count, void *const *operands, const f64 *constants, i64 first);
    const f64 *constants;
    i64 rows, columns, operand_count;
    const i64 *pitches; /* in bytes */
} RowMapArgs;

void map_rows(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const RowMapArgs *args = block;
    void *starts[args->operand_count];
    (void)chunk, (void)scratch;
    for (i64 row = 0; row < args->rows; row++) {
        for (i64 n = 0; n < args->operand_count; n++)
            starts[n] = (char *)operands[n] + row * args->pitches[n];
        args->formula(args->columns, starts, args->constants, 0);
    }
}

void bands(const void *block, void *const *operands, i64 band, void *scratch) {
    const BandArgs *args = block;
    Prefetch next;
    start_prefetch(&next);
    for (const BandOperand *x = args->split; x < args->split + args->split_count; x++)
        add_block(&next, (uintptr_t)operands[x->operand] + x->at + (band + 1) * x->stride, 1,
                  x->stride, 0);
    spread_prefetch(&next, args->stage_count);
    for (const BandStage *stage = args->stages; stage < args->stages + args->stage_count; stage++) {
        prefetch_some(&next);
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
