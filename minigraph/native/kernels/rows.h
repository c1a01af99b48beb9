/* Calling a generated formula on a block of rows. An operand has a pitch, which is 0 if it holds
 * one value for each column. */
#ifndef MINIGRAPH_ROWS_H
#define MINIGRAPH_ROWS_H

#include "prefetch.h"

typedef void RowFormula(i64 rows, i64 columns, void *const *operands, const i64 *pitches,
                        const f64 *constants);

/* A formula, and the layouts of its `count` operands. */
typedef struct {
    RowFormula *formula;
    const f64 *constants;
    i64 count;
    i64 item_bytes[MAX_ROW_OPERANDS], pitches[MAX_ROW_OPERANDS];
} Rows;

typedef struct {
    i64 row, rows, column, columns;
} Box;

INLINE char *corner(const Rows *rows, i64 number, void *operand, Box box) {
    return (char *)operand +
           (box.row * rows->pitches[number] + box.column) * rows->item_bytes[number];
}

INLINE void run_formula(const Rows *rows, Box box, void *const *starts, const i64 *pitches) {
    rows->formula(box.rows, box.columns, starts, pitches, rows->constants);
}

/* Add the parts of an epilogue's operands that it will read or write in this box. */
static inline void prefetch_epilogue(Prefetch *list, const Rows *rows, i64 gates,
                                     void *const *operands, Box box) {
    for (i64 n = gates; n < rows->count; n++)
        if (rows->pitches[n])
            add_block(list, (uintptr_t)corner(rows, n, operands[n - gates], box), box.rows,
                      box.columns * rows->item_bytes[n], rows->pitches[n] * rows->item_bytes[n]);
}

/* An epilogue's first inputs are `gates` blocks of sums in scratch; `operands` are the others. */
static inline void run_gated_epilogue(const Rows *rows, void *const *sums, i64 gates, i64 pitch,
                                      void *const *operands, Box box) {
    void *starts[MAX_ROW_OPERANDS];
    i64 pitches[MAX_ROW_OPERANDS];
    for (i64 n = 0; n < gates; n++) starts[n] = sums[n], pitches[n] = pitch;
    for (i64 n = gates; n < rows->count; n++)
        starts[n] = corner(rows, n, operands[n - gates], box), pitches[n] = rows->pitches[n];
    run_formula(rows, box, starts, pitches);
}

INLINE void run_epilogue(const Rows *rows, void *sums, i64 pitch, void *const *operands, Box box) {
    run_gated_epilogue(rows, &sums, 1, pitch, operands, box);
}

#endif
