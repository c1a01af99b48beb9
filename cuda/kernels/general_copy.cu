/* Strided copies. Define ITEM, an unsigned integer of the item's size, MAX_RANK and SQUARE. */
#include "general.h"

struct Loop {
    i64 size, source_stride, target_stride;
};

struct CopyArgs {
    i64 count; /* of items, or of squares */
    i64 fill;  /* the item that is read where there is no source */
    i64 rank;
    Loop axes[MAX_RANK]; /* the innermost first */
};

/* Move both offsets to the place that `number` has along the axes from FIRST on. */
template <int FIRST>
INLINE void seek(const CopyArgs &args, i64 number, i64 &from, i64 &to) {
    UNROLLED_FOR (int axis = FIRST; axis < MAX_RANK; axis++) {
        if (axis == args.rank) break;
        const i64 position = take_digit(&number, args.axes[axis].size);
        from += position * args.axes[axis].source_stride;
        to += position * args.axes[axis].target_stride;
    }
}

GENERAL_KERNEL copy(const CopyArgs args, const ITEM *source, ITEM *target) {
    FOR_EACH_PACK (number, args.count, 1) {
        i64 from = 0, to = 0;
        seek<0>(args, number, from, to);
        target[to] = source ? source[from] : (ITEM)args.fill;
    }
}

/* The target is contiguous along axis 0 and the source along axis 1. A square goes through shared
 * memory, so that both sides are coalesced. */
GENERAL_KERNEL transpose(const CopyArgs args, const ITEM *source, ITEM *target) {
    __shared__ ITEM square[SQUARE][SQUARE + 1]; /* the extra column avoids bank conflicts */
    const auto columns = args.axes[0], rows = args.axes[1];
    const int lane = threadIdx.x % SQUARE;
    FOR_EACH_BLOCK (block, args.count) {
        i64 rest = block;
        const i64 column = take_digit(&rest, divide_up(columns.size, SQUARE)) * SQUARE;
        const i64 row = take_digit(&rest, divide_up(rows.size, SQUARE)) * SQUARE;
        i64 from = row * rows.source_stride + column * columns.source_stride,
            to = row * rows.target_stride + column * columns.target_stride;
        seek<2>(args, rest, from, to);
        for (int c = threadIdx.x / SQUARE; c < SQUARE; c += THREADS / SQUARE)
            if (column + c < columns.size && row + lane < rows.size)
                square[c][lane] =
                    source[from + c * columns.source_stride + lane * rows.source_stride];
        __syncthreads();
        for (int r = threadIdx.x / SQUARE; r < SQUARE; r += THREADS / SQUARE)
            if (row + r < rows.size && column + lane < columns.size)
                target[to + r * rows.target_stride + lane * columns.target_stride] =
                    square[lane][r];
        __syncthreads();
    }
}
