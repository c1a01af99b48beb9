/* Vectors of Real, for pooling. Compilers vectorise plain loops over windows too unreliably. */
#include "bfloat16.h"
#include "stream.h"

/* gcc does not find the masked instructions by itself. */
#if defined(__AVX512BW__) && !defined(__clang__)
#define GCC_AVX512 1
#endif

#define WORD_f16 i32
#define WORD_bf16 i32
#define WORD_f32 i32
#define WORD_f64 i64
typedef JOIN(WORD, ITEM) Word;

enum { LANES = VECTOR_BYTES / sizeof(Real) };

#define VECTOR_OF(type) __attribute__((vector_size(LANES * sizeof(type)), aligned(1), may_alias))
typedef Real Reals VECTOR_OF(Real);
typedef Word Words VECTOR_OF(Word); /* also what comparisons give: all ones, or zero */
typedef ITEM Items VECTOR_OF(ITEM);
typedef WINNER Winners VECTOR_OF(WINNER);
typedef int16_t Shorts VECTOR_OF(int16_t);

INLINE Reals all(Real value) { return value - (Reals){0}; }

INLINE Words lane_numbers(void) {
    static const Word numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(const Words *)numbers;
}

INLINE Words choose_words(Words mask, Words a, Words b) { return (mask & a) | (~mask & b); }
INLINE Reals choose(Words mask, Reals a, Reals b) {
    return (Reals)choose_words(mask, (Words)a, (Words)b);
}

/* Which lanes of a vector that starts at position `first` lie in [0, size). */
INLINE Words lanes_within(i64 first, i64 size) {
    Word begin = (Word)least(most(-first, 0), LANES),
         end = (Word)least(most(size - first, 0), LANES);
    return (lane_numbers() >= begin) & (lane_numbers() < end);
}

#if JOIN(IS_BFLOAT16, ITEM)
INLINE Reals widen_items(Items items) { return widen_halves(items); }
INLINE Items narrow_items(Reals values) { return narrow_floats(values); }
#else
INLINE Reals widen_items(Items items) {
    Reals values;
    if (sizeof(ITEM) == sizeof(Real))
        memcpy(&values, &items, sizeof items);
    else
        ROLLED_FOR (int l = 0; l < LANES; l++) ((Real *)&values)[l] = widen(((ITEM *)&items)[l]);
    return values;
}

INLINE Items narrow_items(Reals values) {
    Items items;
    if (sizeof(ITEM) == sizeof(Real))
        memcpy(&items, &values, sizeof items);
    else
        ROLLED_FOR (int l = 0; l < LANES; l++) ((ITEM *)&items)[l] = narrow(((Real *)&values)[l]);
    return items;
}
#endif

/* gcc converts in one instruction only between neighbouring widths. */
#define CONVERT_WINNERS(from, To)                                                             \
    (sizeof(WINNER) == 1 ? __builtin_convertvector(__builtin_convertvector(from, Shorts), To) \
                         : __builtin_convertvector(from, To))
INLINE Words widen_winners(Winners winners) { return CONVERT_WINNERS(winners, Words); }
INLINE Winners narrow_winners(Words words) { return CONVERT_WINNERS(words, Winners); }

/* A tensor of `size` items. A vector may be read across either end, and has zeros there. */
typedef struct {
    const void *start;
    i64 size;
} Tensor;

/* Asking for an address outside the tensor is harmless. */
INLINE void prefetch_item(Tensor from, i64 at) {
    __builtin_prefetch((const void *)((uintptr_t)from.start + (uintptr_t)at * sizeof(ITEM)), 0, 2);
}

static __attribute__((noinline, cold)) void read_across_end(void *to, Tensor from, i64 at,
                                                            i64 bytes) {
    memset(to, 0, LANES * bytes);
    for (int l = 0; l < LANES; l++)
        if (within(at + l, from.size))
            memcpy((char *)to + l * bytes, (const char *)from.start + (at + l) * bytes, bytes);
}

#define DEFINE_READ(name, Vector, type)                              \
    INLINE Vector name(Tensor from, i64 at, const bool inside) {     \
        if (inside || (at >= 0 && at + LANES <= from.size))          \
            return *(const Vector *)((const type *)from.start + at); \
        Vector items;                                                \
        read_across_end(&items, from, at, sizeof(type));             \
        return items;                                                \
    }
DEFINE_READ(read_items, Items, ITEM)
DEFINE_READ(read_winners, Winners, WINNER)

/* Write the first `count` lanes of a vector, or all of them if there are more. */
#ifdef GCC_AVX512
typedef char Bytes __attribute__((vector_size(64)));
#define WRITE_PART(to, count, vector)                                                           \
    do {                                                                                        \
        Bytes bytes = {0};                                                                      \
        memcpy(&bytes, &vector, sizeof vector);                                                 \
        __builtin_ia32_storedquqi512_mask((char *)to, bytes, (1ull << count * sizeof *to) - 1); \
    } while (0)
#else
#define WRITE_PART(to, count, vector) \
    for (i64 l = 0; l < count; l++) to[l] = vector[l]
#endif

#define DEFINE_WRITE(name, Vector, type)                   \
    INLINE void name(type *to, i64 count, Vector vector) { \
        if (count >= LANES)                                \
            *(Vector *)to = vector;                        \
        else if (count > 0)                                \
            WRITE_PART(to, count, vector);                 \
    }
DEFINE_WRITE(write_items, Items, ITEM)
DEFINE_WRITE(write_winners, Winners, WINNER)

/* `store` is a STORE_ macro. */
INLINE void write_share(ITEM *to, i64 count, Reals share, int store) {
    if (count <= 0) return; /* the last vector of a phase can lie wholly past the row */
    Items items = narrow_items(share);
    if (store == STORE_ADD) {
        Reals old = widen_items(read_items((Tensor){to, count}, 0, false));
        items = narrow_items(old + widen_items(items));
    }
    if (store == STORE_STREAM && sizeof items == VECTOR_BYTES && count >= LANES)
        stream_vector(to, &items);
    else
        write_items(to, count, items);
}

/* Lane l is item positions[l] of STRIDE vectors laid end to end. */
INLINE Reals pick(const Reals *vectors, Words positions) {
    if (STRIDE == 1) return vectors[0];
#ifndef __clang__
    if (STRIDE == 2) return __builtin_shuffle(vectors[0], vectors[1], positions);
#endif
    Reals picked;
    UNROLLED_FOR (int l = 0; l < LANES; l++)
        picked[l] = vectors[positions[l] / LANES][positions[l] % LANES];
    return picked;
}
