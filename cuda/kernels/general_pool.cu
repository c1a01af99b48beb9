/* Pooling of (outer, depth, height, width, inner), by the rules of pooling.h.
 *
 * Neighbouring threads make neighbouring results, so access is coalesced in both channel orders;
 * with channels last, each makes a pack of them. Backward gathers, and so needs no atomics.
 */
#include "general.h"
#include "pooling.h"

enum { WIDE = PACK_BYTES / sizeof(ITEM) };

struct WindowArgs {
    Axis depth, height, width;
    i64 inner, count_padding, add, results;
};

struct Place {
    i64 outer, z, y, x, channel;
};

INLINE Place place_of(i64 number, i64 depth, i64 height, i64 width, i64 inner) {
    const i64 channel = inner == 1 ? 0 : take_digit(&number, inner);
    const i64 x = take_digit(&number, width), y = take_digit(&number, height);
    const i64 z = depth == 1 ? 0 : take_digit(&number, depth);
    return {number, z, y, x, channel};
}

INLINE Real divisor_of(const WindowArgs &args, i64 z, i64 y, i64 x) {
    const bool padding = args.count_padding;
    return (Real)(averaged(&args.depth, z, padding) * averaged(&args.height, y, padding)) *
           (Real)averaged(&args.width, x, padding);
}

INLINE int tap_number(const WindowArgs &args, int d, int h, int w) {
    return (d * (int)args.height.kernel + h) * (int)args.width.kernel + w;
}

/* The taps of one output that lie inside the input; tap 0 would read `start`. */
struct Taps {
    i64 start;
    int begin, end;
};

INLINE Taps taps_of(const Axis &axis, i64 output) {
    const i64 start = output * axis.stride - axis.pad;
    return {start, (int)first_tap(&axis, output),
            (int)most(least(axis.kernel, axis.size - start), 0)};
}

template <int WIDTH>
INLINE void pool_all(const WindowArgs &args, const ITEM *source, ITEM *target, WINNER *winners) {
    FOR_EACH_PACK (first, args.results, WIDTH) {
        const Place at = place_of(first, args.depth.outputs, args.height.outputs,
                                  args.width.outputs, args.inner);
        const Taps deep = taps_of(args.depth, at.z), high = taps_of(args.height, at.y),
                   wide = taps_of(args.width, at.x);
        Real results[WIDTH];
        Pack<WINNER, WIDTH> found;
        UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++) {
            results[lane] = KIND == POOL_MAX ? -INFINITY : 0;
            found.items[lane] = (WINNER)tap_number(args, deep.begin, high.begin, wide.begin);
        }
        for (int d = deep.begin; d < deep.end; d++)
            for (int h = high.begin; h < high.end; h++) {
                const i64 row = (at.outer * args.depth.size + deep.start + d) * args.height.size +
                                high.start + h;
                const ITEM *from = source +
                                   (row * args.width.size + wide.start + wide.begin) * args.inner +
                                   at.channel;
                for (int w = wide.begin; w < wide.end; w++, from += args.inner) {
                    const Pack<ITEM, WIDTH> read = *(const Pack<ITEM, WIDTH> *)from;
                    UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++) {
                        const Real value = widen(read.items[lane]);
                        if (KIND != POOL_MAX) {
                            results[lane] += value;
                        } else if (beats(value, results[lane])) {
                            results[lane] = value;
                            found.items[lane] = (WINNER)tap_number(args, d, h, w);
                        }
                    }
                }
            }
        Pack<ITEM, WIDTH> stored;
        UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++)
            stored.items[lane] =
                narrow(KIND == POOL_AVG ? results[lane] / divisor_of(args, at.z, at.y, at.x)
                                        : results[lane]);
        *(Pack<ITEM, WIDTH> *)(target + first) = stored;
        if (KIND == POOL_MAX && winners) *(Pack<WINNER, WIDTH> *)(winners + first) = found;
    }
}

/* The last output whose window could hold an input, and the tap that it would hold it with. */
struct Holder {
    i64 output, tap;
};

INLINE Holder last_holder(const Axis &axis, i64 input) {
    input += axis.pad;
    const i64 output = least(axis.stride <= 2 ? input >> (axis.stride - 1) : input / axis.stride,
                             axis.outputs - 1);
    return {output, input - output * axis.stride};
}

#define FOR_EACH_HOLDER(each, last, axis)                                \
    for (Holder each = last; each.output >= 0 && each.tap < axis.kernel; \
         each.output--, each.tap += axis.stride)

template <int WIDTH>
INLINE void unpool_all(const WindowArgs &args, const ITEM *heads, ITEM *target,
                       const WINNER *winners) {
    FOR_EACH_PACK (first, args.results, WIDTH) {
        const Place at =
            place_of(first, args.depth.size, args.height.size, args.width.size, args.inner);
        const Holder deep = last_holder(args.depth, at.z), high = last_holder(args.height, at.y),
                     wide = last_holder(args.width, at.x);
        Real results[WIDTH] = {};
        FOR_EACH_HOLDER (z, deep, args.depth)
            FOR_EACH_HOLDER (y, high, args.height)
                FOR_EACH_HOLDER (x, wide, args.width) {
                    const i64 row =
                        (at.outer * args.depth.outputs + z.output) * args.height.outputs + y.output;
                    const i64 from =
                        (row * args.width.outputs + x.output) * args.inner + at.channel;
                    const Pack<ITEM, WIDTH> read = *(const Pack<ITEM, WIDTH> *)(heads + from);
                    Pack<WINNER, WIDTH> found = {};
                    if (KIND == POOL_MAX) found = *(const Pack<WINNER, WIDTH> *)(winners + from);
                    const int tap = tap_number(args, (int)z.tap, (int)y.tap, (int)x.tap);
                    const Real scale =
                        KIND == POOL_AVG ? 1 / divisor_of(args, z.output, y.output, x.output) : 1;
                    UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++)
                        if (KIND != POOL_MAX || found.items[lane] == tap)
                            results[lane] += widen(read.items[lane]) * scale;
                }
        Pack<ITEM, WIDTH> stored = {};
        if (args.add) stored = *(const Pack<ITEM, WIDTH> *)(target + first);
        UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++) {
            const ITEM share = narrow(results[lane]);
            stored.items[lane] = args.add ? added(stored.items[lane], share) : share;
        }
        *(Pack<ITEM, WIDTH> *)(target + first) = stored;
    }
}

/* Winners are in the arena, which is aligned. */
INLINE bool has_packs(const WindowArgs &args, const ITEM *source, const ITEM *target) {
    return args.inner % WIDE == 0 && is_aligned<WIDE>(source) && is_aligned<WIDE>(target);
}

GENERAL_KERNEL pool(const WindowArgs args, const ITEM *source, ITEM *target, WINNER *winners) {
    if (has_packs(args, source, target))
        pool_all<WIDE>(args, source, target, winners);
    else
        pool_all<1>(args, source, target, winners);
}

GENERAL_KERNEL unpool(const WindowArgs args, const ITEM *heads, ITEM *target,
                      const WINNER *winners) {
    if (has_packs(args, heads, target))
        unpool_all<WIDE>(args, heads, target, winners);
    else
        unpool_all<1>(args, heads, target, winners);
}
