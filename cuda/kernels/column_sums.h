/* Sums down the columns of (outer, count, inner), for generated kernels. Totals are float64.
 *
 * A plan P has a block's threads along a row (ACROSS) and down the rows (DOWN), the columns that a
 * thread has (WIDTH), the rows that it loads at once (ROWS), the number of SUMS, whether they
 * are sums of SQUARES, and the types of their terms (Item) and of their Result. A kernel loops over
 * batches of DOWN * ROWS rows, and hands each batch's terms to one of the three classes below.
 */
#ifndef MINIGRAPH_COLUMN_SUMS_H
#define MINIGRAPH_COLUMN_SUMS_H

#include "packs.h"

template <int CONSTANTS>
struct ColumnArgs {
    f64 constants[CONSTANTS];
    Divisor groups, spans; /* of columns, and of rows */
    u32 count, inner, span;
    u32 strips; /* one for each span and group */
};

/* One group of columns in one span of rows. This thread takes every DOWNth row from `down`. */
template <class P>
struct Strip {
    static constexpr int BATCH = P::DOWN * P::ROWS, COUNT = P::WIDTH * P::ROWS;
    template <class Item>
    using Items = Values<Item, P::WIDTH, P::ROWS>;

    u32 inner, column, down, start, rows;
    u32 first_column, result; /* of the group */
    bool exists;              /* if not, this thread reads a neighbour's items and writes nothing */

    /* A group is `across` threads wide. */
    template <class Args>
    METHOD Strip(const Args &args, u32 number, u32 across) : inner(args.inner) {
        u32 span = min(number, args.strips - 1);
        first_column = take_digit(&span, args.groups) * across * P::WIDTH;
        result = span * inner + first_column;
        const u32 wanted = first_column + threadIdx.x % across * P::WIDTH;
        exists = number < args.strips && wanted < inner;
        column = min(wanted, inner - P::WIDTH);
        down = P::DOWN == 1 ? 0 : threadIdx.x / across;
        u32 outer = span;
        const u32 first_row = take_digit(&outer, args.spans) * args.span;
        start = (outer * args.count + first_row) * inner + column;
        rows = min(args.span, args.count - first_row);
    }

    METHOD u32 row(u32 done, int r) const { return done + r * P::DOWN + down; }

    template <class Item>
    METHOD Items<Item> dense(const Item *from, u32 done) const {
        Items<Item> read;
        UNROLLED_FOR (int r = 0; r < P::ROWS; r++)
            read.packs[r] = load<P::WIDTH>(from + (start + min(row(done, r), rows - 1) * inner));
        return read;
    }

    template <class Item>
    METHOD Items<Item> per_column(const Item *from) const {
        const auto pack = load<P::WIDTH>(from + column);
        Items<Item> read;
        UNROLLED_FOR (int r = 0; r < P::ROWS; r++) read.packs[r] = pack;
        return read;
    }

    template <class Item>
    METHOD Items<Item> room_for(const Item *) const {
        return {};
    }

    template <class Item>
    METHOD void write(Item *to, const Items<Item> &results, u32 done) const {
        UNROLLED_FOR (int r = 0; r < P::ROWS; r++)
            if (exists && row(done, r) < rows)
                store(to + (start + row(done, r) * inner), results.packs[r]);
    }
};

/* What `Alone` and `Split` share: each thread keeps the totals of its own rows. */
template <class P>
struct OwnTotals : Strip<P> {
    using Strip<P>::Strip;
    f64 totals[P::SUMS][P::WIDTH] = {};

    METHOD void add(int sum, const Values<typename P::Item, P::WIDTH, P::ROWS> &terms, u32 done) {
        UNROLLED_FOR (int r = 0; r < P::ROWS; r++)
            UNROLLED_FOR (int n = 0; n < P::WIDTH; n++)
                totals[sum][n] +=
                    term_of<P>(this->row(done, r) < this->rows ? terms.packs[r].items[n] : 0);
    }
    METHOD void end_batch(u32) {}
};

/* For many short columns. DOWN is 1: each thread adds all the rows in turn, as the CPU does. */
template <class P>
struct Alone : OwnTotals<P> {
    template <class Args>
    METHOD Alone(const Args &args) : OwnTotals<P>(args, blockIdx.x * P::ACROSS + threadIdx.x, 1) {}

    METHOD void finish(typename P::Result *const (&targets)[P::SUMS]) {
        UNROLLED_FOR (int sum = 0; sum < P::SUMS; sum++) {
            Pack<typename P::Result, P::WIDTH> pack;
            UNROLLED_FOR (int n = 0; n < P::WIDTH; n++) pack.items[n] = this->totals[sum][n];
            if (this->exists) store(targets[sum] + this->result, pack);
        }
    }
};

/* Each thread adds its own rows, and then the threads' totals are added in turn. That order depends
 * only on DOWN, but is not the CPU's. */
template <class P>
struct Split : OwnTotals<P> {
    enum { COLUMNS = P::ACROSS * P::WIDTH };
    static_assert(P::SUMS * P::WIDTH <= P::DOWN, "each column of each sum needs a thread");

    template <class Args>
    METHOD Split(const Args &args) : OwnTotals<P>(args, blockIdx.x, P::ACROSS) {}

    METHOD void finish(typename P::Result *const (&targets)[P::SUMS]) {
        __shared__ f64 shared[P::SUMS][P::DOWN][COLUMNS];
        const u32 first = threadIdx.x % P::ACROSS * P::WIDTH, own = threadIdx.x % COLUMNS;
        UNROLLED_FOR (int sum = 0; sum < P::SUMS; sum++)
            UNROLLED_FOR (int n = 0; n < P::WIDTH; n++)
                shared[sum][this->down][first + n] = this->totals[sum][n];
        __syncthreads();
        UNROLLED_FOR (int sum = 0; sum < P::SUMS; sum++)
            if (threadIdx.x / COLUMNS == sum && this->first_column + own < this->inner) {
                f64 total = 0;
                UNROLLED_FOR (int d = 0; d < P::DOWN; d++) total += shared[sum][d][own];
                targets[sum][this->result + own] = total;
            }
    }
};

/* All threads put their terms in shared memory. One thread for each column of each sum then adds
 * them in turn, as the CPU does. */
template <class P>
struct Staged : Strip<P> {
    enum { COLUMNS = P::ACROSS * P::WIDTH, BATCH = P::DOWN * P::ROWS };
    static_assert(P::SUMS * P::WIDTH <= P::DOWN, "each column of each sum needs a thread");
    typedef Pack<typename P::Item, P::WIDTH> Terms;
    Terms (*staged)[BATCH][P::ACROSS];
    f64 total = 0;

    template <class Args>
    METHOD Staged(const Args &args) : Strip<P>(args, blockIdx.x, P::ACROSS) {
        __shared__ Terms shared[P::SUMS][BATCH][P::ACROSS];
        staged = shared;
    }

    METHOD void add(int sum, const Values<typename P::Item, P::WIDTH, P::ROWS> &terms, u32) {
        UNROLLED_FOR (int r = 0; r < P::ROWS; r++)
            store(staged[sum][this->row(0, r)][threadIdx.x % P::ACROSS].items, terms.packs[r]);
    }

    METHOD void end_batch(u32 done) {
        __syncthreads();
        if (threadIdx.x < P::SUMS * COLUMNS) {
            const auto *terms = (const typename P::Item *)staged[threadIdx.x / COLUMNS];
            const int rows = min(this->rows - done, (u32)BATCH);
#pragma unroll 16
            for (int r = 0; r < rows; r++)
                total += term_of<P>(terms[r * COLUMNS + threadIdx.x % COLUMNS]);
        }
        __syncthreads();
    }

    METHOD void finish(typename P::Result *const (&targets)[P::SUMS]) {
        const u32 own = threadIdx.x % COLUMNS;
        UNROLLED_FOR (int sum = 0; sum < P::SUMS; sum++)
            if (threadIdx.x / COLUMNS == sum && this->first_column + own < this->inner)
                targets[sum][this->result + own] = total;
    }
};

#endif
