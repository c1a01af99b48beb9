/* Depthwise convolution of float16 or float32 with channels last, and both its gradients.
 * Sums are float32. The plan is that of tiles.h. */
#ifndef MINIGRAPH_DEPTHWISE_H
#define MINIGRAPH_DEPTHWISE_H

#include "tiles.h"

/* The weights of a thread's channels lie together, so they need no packing. */
template <class P>
struct Filters {
    static constexpr int TAPS = P::KERNEL_Y * P::KERNEL_X;
    f32 items[TAPS * P::LANES];

    template <class Item>
    METHOD Filters(const Item *weights, int channel) {
        UNROLLED_FOR (int p = 0; p < TAPS; p++) {
            const auto pack = load<P::LANES>(weights + channel * TAPS + p * P::LANES);
            UNROLLED_FOR (int n = 0; n < P::LANES; n++)
                items[p * P::LANES + n] = widened(pack.items[n]);
        }
    }
    METHOD f32 at(int tap, int lane) const { return items[lane * TAPS + tap]; }
};

template <class P, class Item>
INLINE void depthwise_output(const TileArgs &args, const Item *data, const Item *weights,
                             Item *target) {
    constexpr int COUNT = P::ACROSS * P::LANES;
    const u32 number = blockIdx.x * P::THREADS + threadIdx.x;
    if (number >= args.tiles) return;
    const Corner at = corner_of<P>(args, number);
    const Inputs<P, Item> inputs(args, data, at, 0);
    const Filters<P> filters(weights, at.channel);
    UNROLLED_FOR (int r = 0; r < P::DOWN; r++) {
        Item results[COUNT];
        UNROLLED_FOR (int n = 0; n < COUNT; n++) {
            f32 sum = 0;
            UNROLLED_FOR (int tap = 0; tap < Filters<P>::TAPS; tap++)
                sum = fmaf(widened(inputs.read(r, n, tap)), filters.at(tap, n % P::LANES), sum);
            set_rounded(results[n], sum);
        }
        write_row<P>(args, target, args.output, at, r, results);
    }
}

/* Like `unpool`, this makes all the phases of the stride at once, and flips no weights. */
template <class P, class Item>
INLINE void depthwise_data(const TileArgs &args, const Item *head, const Item *weights,
                           Item *target) {
    constexpr int LANES = P::LANES, COUNT = P::ACROSS * P::STRIDE_X * LANES;
    const u32 number = blockIdx.x * P::THREADS + threadIdx.x;
    if (number >= args.tiles) return;
    const Corner at = corner_of<P>(args, number);
    Outputs<P, Item> heads;
    heads.read(args, head, at);
    const Filters<P> filters(weights, at.channel);
    UNROLLED_FOR (int r = 0; r < P::DOWN * P::STRIDE_Y; r++) {
        Item results[COUNT];
        UNROLLED_FOR (int n = 0; n < COUNT; n++) {
            f32 sum = 0;
            heads.for_each_reader(r, n / LANES, [&](int y, int x, int tap) {
                sum = fmaf(widened(heads.tile[y][x][n % LANES]), filters.at(tap, n % LANES), sum);
            });
            set_rounded(results[n], sum);
        }
        write_row<P>(args, target, args.input, in_input<P>(at), r, results);
    }
}

/* Here `groups` counts groups of CHANNELS channels, and `tiles` leaves the channels out. */
struct PartArgs {
    TileArgs all;
    u32 tiles_in_part;
};

/* A block has one group of channels and one part of the tiles, which its teams take in turn.
 * The result is (parts, channels, taps). */
template <class P, class Item>
INLINE void depthwise_weight(const PartArgs &part_args, const Item *data, const Item *head,
                             f32 *result) {
    constexpr int LANES = P::LANES, TAPS = Filters<P>::TAPS;
    constexpr int TEAM = P::CHANNELS / LANES, TEAMS = P::THREADS / TEAM;
    __shared__ f32 shared[TEAMS][P::CHANNELS * TAPS];
    const TileArgs &args = part_args.all;
    u32 part = blockIdx.x;
    const int first = take_digit(&part, args.groups) * P::CHANNELS;
    const int own = threadIdx.x % TEAM * LANES;
    const u32 team = threadIdx.x / TEAM, start = part * part_args.tiles_in_part;
    const u32 end = min(start + part_args.tiles_in_part, args.tiles);

    f32 sums[LANES][TAPS] = {};
    for (u32 next = start + team; next < end && first + own < args.channels; next += TEAMS) {
        const Corner at = corner_in_image<P>(args, next, first + own);
        const Inputs<P, Item> inputs(args, data, at, 0);
        Item heads[P::DOWN][P::ACROSS][LANES];
        read_tile<P, 0, 0, 0>(args, head, args.output, at, (Item)0, heads);
        UNROLLED_FOR (int r = 0; r < P::DOWN; r++)
            UNROLLED_FOR (int c = 0; c < P::ACROSS; c++) {
                /* An output that does not exist must not turn an infinite input into NaN. */
                if (at.y + r >= args.output.height || at.x + c >= args.output.width) continue;
                UNROLLED_FOR (int tap = 0; tap < TAPS; tap++)
                    UNROLLED_FOR (int n = 0; n < LANES; n++)
                        sums[n][tap] = fmaf(widened(inputs.read(r, c * LANES + n, tap)),
                                            widened(heads[r][c][n]), sums[n][tap]);
            }
    }
    UNROLLED_FOR (int n = 0; n < LANES * TAPS; n++)
        shared[team][own * TAPS + n] = sums[n / TAPS][n % TAPS];
    __syncthreads();
    const int count = min((int)P::CHANNELS, args.channels - first) * TAPS;
    for (int n = threadIdx.x; n < count; n += P::THREADS) {
        f32 total = 0;
        UNROLLED_FOR (int t = 0; t < TEAMS; t++) total += shared[t][n];
        result[(part * args.channels + first) * TAPS + n] = total;
    }
}

#endif
