/* What every CUDA kernel shares: division by multiplying, and packs of items that move at once.
 *
 * The tuned kernels take tensors of fewer than 2^31 items. They use 32-bit indices, give each block
 * one piece of work, and have all their loads in flight before they compute or store.
 */
#ifndef MINIGRAPH_PACKS_H
#define MINIGRAPH_PACKS_H

#include "indexing.h"

typedef uint32_t u32;

enum { WARP = 32, PACK_BYTES = 16 };

#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define METHOD __device__ __forceinline__
#define ROLLED_FOR _Pragma("unroll 1") for

/* The host works out `magic` and `shift`. The quotient is exact for numbers under 2^31. */
struct Divisor {
    u32 size, magic, shift;
};

INLINE u32 divided(u32 number, Divisor by) {
    return (__umulhi(number, by.magic) + number) >> by.shift;
}

INLINE u32 take_digit(u32 *number, Divisor base) {
    const u32 rest = divided(*number, base), digit = *number - rest * base.size;
    *number = rest;
    return digit;
}

/* A stored item in the type that arithmetic uses, and the way back. */
INLINE f32 widened(f16 item) { return widen_f16(item); }
INLINE f32 widened(f32 item) { return item; }
INLINE void set_rounded(f16 &item, f32 value) { item = narrow_f16(value); }
INLINE void set_rounded(f32 &item, f32 value) { item = value; }

/* What an item adds to a sum whose plan is P. The square of a float32 is exact in float64. */
template <class P>
INLINE f64 term_of(f64 item) {
    return P::SQUARES ? item * item : item;
}

/* A stored value plus another, rounded as it is stored. */
template <class Item>
INLINE Item added(Item a, Item b) {
    return (Item)(a + b);
}

INLINE f16 added(f16 a, f16 b) { return narrow_f16(widen_f16(a) + widen_f16(b)); }

template <class Item, int WIDTH>
struct alignas(sizeof(Item) * WIDTH < PACK_BYTES ? sizeof(Item) * WIDTH : PACK_BYTES) Pack {
    Item items[WIDTH];
};

/* The widest type that one instruction moves, of at most so many bytes. */
// clang-format off
template <int BYTES> struct Word { typedef uint4 Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<4> { typedef u32 Type; };
template <> struct Word<2> { typedef uint16_t Type; };
template <> struct Word<1> { typedef u8 Type; };
// clang-format on

/* A kernel is compiled again with MISALIGNED if an array does not start where a pack may. It then
 * moves single items, and works in the same order, so its results are the same. */
template <class Item, int WIDTH>
#ifdef MISALIGNED
using WordOf = Item;
#else
using WordOf = typename Word<sizeof(Item) * WIDTH>::Type;
#endif

template <int WIDTH, class Item>
INLINE Pack<Item, WIDTH> load(const Item *from) {
    typedef WordOf<Item, WIDTH> Unit;
    constexpr int COUNT = sizeof(Item) * WIDTH / sizeof(Unit);
    Unit units[COUNT];
    UNROLLED_FOR (int n = 0; n < COUNT; n++) units[n] = ((const Unit *)from)[n];
    Pack<Item, WIDTH> pack;
    memcpy(&pack, units, sizeof pack);
    return pack;
}

template <int WIDTH, class Item>
INLINE void store(Item *to, Pack<Item, WIDTH> pack, bool add = false) {
    typedef WordOf<Item, WIDTH> Unit;
    constexpr int COUNT = sizeof(Item) * WIDTH / sizeof(Unit);
    if (add) {
        const Pack<Item, WIDTH> old = load<WIDTH>(to);
        UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++)
            pack.items[lane] = added(old.items[lane], pack.items[lane]);
    }
    Unit units[COUNT];
    memcpy(units, &pack, sizeof pack);
    UNROLLED_FOR (int n = 0; n < COUNT; n++) ((Unit *)to)[n] = units[n];
}

/* What one thread holds of one operand of a formula. Formulas number the items straight through. */
template <class Item, int WIDTH, int PACKS>
struct Values {
    Pack<Item, WIDTH> packs[PACKS];

    METHOD Item &operator[](int n) { return packs[n / WIDTH].items[n % WIDTH]; }
    METHOD Item operator[](int n) const { return packs[n / WIDTH].items[n % WIDTH]; }
};

#endif
