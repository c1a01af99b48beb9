/* Pooling of float16 or float32 with small windows, by the rules of pooling.h and with its bits.
 *
 * Beside what tiles.h needs, the plan says whether it takes the MAXIMUM or the AVERAGE (with
 * neither it sums), and whether the WINNERS are saved.
 */
#ifndef MINIGRAPH_POOL_H
#define MINIGRAPH_POOL_H

#include <cuda_fp16.h>

#include "tiles.h"

template <int WINDOW, int STRIDE, int PAD>
INLINE int count_averaged(int output, int size, bool count_padding) {
    const int start = output * STRIDE - PAD, margin = count_padding ? PAD : 0;
    return max(min(start + WINDOW, size + margin) - max(start, -margin), 1);
}

template <class P>
INLINE int count_averaged(const TileArgs &args, int y, int x) {
    const bool padding = args.count_padding;
    return count_averaged<P::KERNEL_Y, P::STRIDE_Y, P::PAD_Y>(y, args.input.height, padding) *
           count_averaged<P::KERNEL_X, P::STRIDE_X, P::PAD_X>(x, args.input.width, padding);
}

/* A window of nothing but -inf is won by its first tap that is not padding. */
template <class P>
INLINE u32 first_tap_inside(int y, int x) {
    return max(P::PAD_Y - y * P::STRIDE_Y, 0) * P::KERNEL_X + max(P::PAD_X - x * P::STRIDE_X, 0);
}

/* The first NaN wins, or else the first maximum. */
INLINE bool wins(f32 value, f32 best) { return !(value <= best) & (best == best); }

/* The same for two float16 at once, as a mask. */
INLINE u32 wins_in_pair(u32 values, u32 bests) {
    __half2 value, best;
    memcpy(&value, &values, sizeof value), memcpy(&best, &bests, sizeof best);
    return __hgtu2_mask(value, best) & __heq2_mask(best, best);
}

/* Padding is read as -inf, which beats nothing, or as +0, which changes no sum from +0. */
template <class P, class Item>
INLINE void pool(const TileArgs &args, const Item *source, Item *target, u8 *winners) {
    constexpr int COUNT = P::ACROSS * P::LANES, TAPS = P::KERNEL_Y * P::KERNEL_X;
    const u32 number = blockIdx.x * P::THREADS + threadIdx.x;
    if (number >= args.tiles) return;
    const Corner at = corner_of<P>(args, number);
    Item padding;
    set_rounded(padding, P::MAXIMUM ? -INFINITY : 0);
    const Inputs<P, Item> inputs(args, source, at, padding);

    UNROLLED_FOR (int r = 0; r < P::DOWN; r++) {
        const auto first = [&](int n) {
            return first_tap_inside<P>(at.y + r, at.x + n / P::LANES);
        };
        Item results[COUNT];
        u8 found[COUNT];
        if constexpr (P::MAXIMUM && sizeof(Item) == 2 && COUNT % 2 == 0) {
            UNROLLED_FOR (int n = 0; n < COUNT; n += 2) {
                const auto pair = [&](int tap) {
                    return inputs.read(r, n, tap) | (u32)inputs.read(r, n + 1, tap) << 16;
                };
                u32 best = pair(0), won = first(n) | first(n + 1) << 16;
                UNROLLED_FOR (int tap = 1; tap < TAPS; tap++) {
                    const u32 mask = wins_in_pair(pair(tap), best);
                    best = (pair(tap) & mask) | (best & ~mask);
                    won = (tap * 0x10001 & mask) | (won & ~mask);
                }
                results[n] = best, results[n + 1] = best >> 16;
                found[n] = won, found[n + 1] = won >> 16;
            }
        } else {
            UNROLLED_FOR (int n = 0; n < COUNT; n++) {
                f32 result = P::MAXIMUM ? widened(inputs.read(r, n, 0)) : 0;
                u32 won = first(n);
                UNROLLED_FOR (int tap = P::MAXIMUM; tap < TAPS; tap++) {
                    const f32 value = widened(inputs.read(r, n, tap));
                    if (!P::MAXIMUM)
                        result += value;
                    else if (wins(value, result))
                        result = value, won = tap;
                }
                if (P::AVERAGE) result /= count_averaged<P>(args, at.y + r, at.x + n / P::LANES);
                set_rounded(results[n], result);
                found[n] = won;
            }
        }
        write_row<P>(args, target, args.output, at, r, results);
        if (P::WINNERS) write_row<P>(args, winners, args.output, at, r, found);
    }
}

/* A thread makes a stride of inputs for each of its outputs, so every tap's number is a constant.
 */
template <class P, class Item>
INLINE void unpool(const TileArgs &args, const Item *head, Item *target, const u8 *winners) {
    typedef typename Outputs<P, Item>::High High;
    typedef typename Outputs<P, Item>::Wide Wide;
    constexpr int LANES = P::LANES, COUNT = P::ACROSS * P::STRIDE_X * LANES;
    constexpr int TAPS = P::KERNEL_Y * P::KERNEL_X;
    const u32 number = blockIdx.x * P::THREADS + threadIdx.x;
    if (number >= args.tiles) return;
    const Corner at = corner_of<P>(args, number);
    Outputs<P, Item> heads;
    Outputs<P, u8> found;
    heads.read(args, head, at);
    if (P::MAXIMUM) found.read(args, winners, at);

    f32 shares[High::SIZE][Wide::SIZE][LANES];
    UNROLLED_FOR (int y = 0; y < High::SIZE; y++)
        UNROLLED_FOR (int x = 0; x < Wide::SIZE; x++) {
            const int count =
                count_averaged<P>(args, at.y + High::FIRST + y, at.x + Wide::FIRST + x);
            /* Only windows at an edge pay for a division. */
            const f32 scale = !P::AVERAGE ? 1 : count == TAPS ? 1 / (f32)TAPS : 1 / (f32)count;
            UNROLLED_FOR (int n = 0; n < LANES; n++)
                shares[y][x][n] = widened(heads.tile[y][x][n]) * scale;
        }
    UNROLLED_FOR (int r = 0; r < P::DOWN * P::STRIDE_Y; r++) {
        Item results[COUNT];
        UNROLLED_FOR (int n = 0; n < COUNT; n++) {
            f32 result = 0;
            heads.for_each_reader(r, n / LANES, [&](int y, int x, int tap) {
                if (!P::MAXIMUM || found.tile[y][x][n % LANES] == tap)
                    result += shares[y][x][n % LANES];
            });
            set_rounded(results[n], result);
        }
        write_row<P>(args, target, args.input, in_input<P>(at), r, results, args.add);
    }
}

#endif
