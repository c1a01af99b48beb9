/* A formula over rows, some of whose results are summed down the columns and never stored.
 * The sums have the order, and so the bits, of reduce.c's. Define what reduction.h needs. */
#include "columns.h"
#include "rows.h"

typedef struct {
    i64 rows, columns;
    i64 span, columns_per_chunk; /* the rows and the columns of a chunk */
    i64 batch;                   /* the rows that the formula runs on at a time */
    i64 summed;                  /* how many operands, at the end, are sums */
    i64 totals_at;
    Matrix terms; /* a row holds one sum's terms for a batch */
    Rows map;
} SumsArgs;

void column_sums(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const SumsArgs *args = block;
    const Rows *formula = &args->map;
    const Span columns = take_span(&chunk, args->columns, args->columns_per_chunk);
    const i64 span = chunk, stored = formula->count - args->summed;
    const Span rows = take_span(&chunk, args->rows, args->span);
    f64 *totals = piece(scratch, args->totals_at);
    ITEM *terms = piece(scratch, args->terms.at);
    memset(totals, 0, args->summed * columns.count * sizeof(f64));

    void *starts[MAX_ROW_OPERANDS];
    i64 pitches[MAX_ROW_OPERANDS];
    for (i64 n = 0; n < formula->count; n++) {
        pitches[n] = n < stored ? formula->pitches[n] : columns.count;
        if (n >= stored) starts[n] = terms + (n - stored) * args->terms.pitch;
    }
    for (i64 done = 0; done < rows.count; done += args->batch) {
        const Box box = {rows.first + done, least(args->batch, rows.count - done), columns.first,
                         columns.count};
        for (i64 n = 0; n < stored; n++) starts[n] = corner(formula, n, operands[n], box);
        run_formula(formula, box, starts, pitches);
        for (i64 n = 0; n < args->summed; n++)
            combine_rows(totals + n * columns.count, starts[stored + n], box.rows, columns.count,
                         columns.count);
    }
    for (i64 n = 0; n < args->summed; n++) {
        Result *to = (Result *)operands[stored + n] + span * args->columns + columns.first;
        for (i64 c = 0; c < columns.count; c++) to[c] = (Result)totals[n * columns.count + c];
    }
}
