/* Channels-last convolution, dense layers, and their weights' gradients. Define ITEM (f32 or f64)
 * and TILE, and SUM_BLOCK if the sums are long.
 *
 * Both are a product of two matrices that are never stored: a block gathers slices of them into
 * shared memory, and each thread keeps EACH by EACH sums of the block's tile.
 */
#include "general.h"
#include "convolution.h"

enum { SLICE = 16, EACH = 4, ACROSS = TILE / EACH };

struct ContractionArgs {
    ConvolveArgs shape;
    i64 blocks;
};

/* The extra column spreads a slice's rows over the banks. */
typedef ITEM Slice[SLICE][TILE + 1];

/* One item of a patch: a tap and a channel. */
struct Item {
    i64 d, h, w, channel, tap;
    bool exists;
};

INLINE i64 count_taps(const ConvolveArgs &args) {
    return args.depth.kernel * args.height.kernel * args.width.kernel;
}

INLINE Item item_at(const ConvolveArgs &args, i64 number) {
    const i64 channel = take_digit(&number, args.channels), tap = number;
    const i64 w = take_digit(&number, args.width.kernel),
              h = take_digit(&number, args.height.kernel);
    return {number, h, w, channel, tap, number < args.depth.kernel};
}

INLINE ITEM read_patch(const ConvolveArgs &args, const ITEM *data, const Pixel &pixel,
                       const Item &item) {
    const i64 row = input_row(&args, &pixel, item.d, item.h);
    const i64 x = pixel.x * args.width.stride + item.w * args.width.dilation - args.width.pad;
    const bool inside = item.exists && row >= 0 && within(x, args.width.size);
    return inside ? data[(row + x) * args.pixel_stride + item.channel] : 0;
}

/* Sum (r, c) of a thread is at row `thread / ACROSS + r * ACROSS` of the tile, and at column
 * `thread % ACROSS + c * ACROSS`. */
INLINE void multiply(const Slice &left, const Slice &right, ITEM (&sums)[EACH][EACH]) {
    __syncthreads();
    UNROLLED_FOR (int k = 0; k < SLICE; k++)
        UNROLLED_FOR (int r = 0; r < EACH; r++)
            UNROLLED_FOR (int c = 0; c < EACH; c++)
                sums[r][c] = fma(left[k][threadIdx.x / ACROSS + r * ACROSS],
                                 right[k][threadIdx.x % ACROSS + c * ACROSS], sums[r][c]);
    __syncthreads();
}

/* A long sum restarts after every SUM_BLOCK terms, and its blocks are added in float64. Short sums
 * are compiled without the totals, which would take 32 more registers. */
struct Totals {
#ifdef SUM_BLOCK
    f64 values[EACH][EACH];
#endif
};

/* Call this after each slice, with the numbers of terms that have been summed and that there are.
 * After the last slice, `sums` holds the whole sums. */
INLINE void carry(Totals &totals, ITEM (&sums)[EACH][EACH], i64 done, i64 terms) {
#ifdef SUM_BLOCK
    static_assert(SUM_BLOCK % SLICE == 0, "a block must be whole slices");
    if (done % SUM_BLOCK && done < terms) return;
    UNROLLED_FOR (int r = 0; r < EACH; r++)
        UNROLLED_FOR (int c = 0; c < EACH; c++) {
            totals.values[r][c] += sums[r][c];
            sums[r][c] = done < terms ? 0 : (ITEM)totals.values[r][c];
        }
#endif
}

/* Rows are pixels and columns are filters; the sum runs over a patch. */
GENERAL_KERNEL convolve(const ContractionArgs all, const ITEM *data, const ITEM *weights,
                        ITEM *output, const ITEM *bias) {
    __shared__ Slice left, right;
    const ConvolveArgs &args = all.shape;
    const i64 taps = count_taps(args);
    const int k = threadIdx.x % SLICE, line = threadIdx.x / SLICE;
    FOR_EACH_BLOCK (block, all.blocks) {
        i64 rest = block;
        const i64 first_filter = take_digit(&rest, divide_up(args.filters, TILE)) * TILE;
        const i64 group = take_digit(&rest, args.groups), first_pixel = rest * TILE;
        Pixel pixels[EACH];
        UNROLLED_FOR (int n = 0; n < EACH; n++)
            pixels[n] = pixel_at(&args, least(first_pixel + line + n * ACROSS, args.pixels - 1));

        ITEM sums[EACH][EACH] = {};
        Totals totals = {};
        for (i64 first = 0; first < taps * args.channels; first += SLICE) {
            const Item item = item_at(args, first + k);
            UNROLLED_FOR (int n = 0; n < EACH; n++) {
                const int at = line + n * ACROSS;
                const i64 filter =
                    group * args.filters + least(first_filter + at, args.filters - 1);
                left[k][at] = read_patch(args, data + group * args.channels, pixels[n], item);
                right[k][at] =
                    item.exists ? weights[(filter * args.channels + item.channel) * taps + item.tap]
                                : 0;
            }
            multiply(left, right, sums);
            carry(totals, sums, first + SLICE, taps * args.channels);
        }
        UNROLLED_FOR (int r = 0; r < EACH; r++)
            UNROLLED_FOR (int c = 0; c < EACH; c++) {
                const i64 pixel = first_pixel + threadIdx.x / ACROSS + r * ACROSS;
                const i64 own = first_filter + threadIdx.x % ACROSS + c * ACROSS,
                          filter = group * args.filters + own;
                if (pixel < args.pixels && own < args.filters)
                    output[pixel * args.groups * args.filters + filter] =
                        sums[r][c] + (bias ? bias[filter] : 0);
            }
    }
}

/* Rows are filters and columns are a patch's items; the sum runs over one part of the pixels.
 * The result is (parts, filters, channels, taps). */
GENERAL_KERNEL convolve_weight(const ContractionArgs all, const ITEM *data, const ITEM *heads,
                               ITEM *result) {
    __shared__ Slice left, right;
    const ConvolveArgs &args = all.shape;
    const i64 taps = count_taps(args), patch = taps * args.channels,
              stride = args.groups * args.filters;
    const int at = threadIdx.x % TILE;
    FOR_EACH_BLOCK (block, all.blocks) {
        i64 part = block;
        const i64 first_item = take_digit(&part, divide_up(patch, TILE)) * TILE;
        const i64 first_filter = take_digit(&part, divide_up(args.filters, TILE)) * TILE;
        const i64 group = take_digit(&part, args.groups);
        const i64 begin = part * args.pixels_per_chunk;
        const i64 end = least(begin + args.pixels_per_chunk, args.pixels);
        const i64 filter = group * args.filters + least(first_filter + at, args.filters - 1);
        const Item item = item_at(args, first_item + at);

        ITEM sums[EACH][EACH] = {};
        Totals totals = {};
        for (i64 first = begin; first < end; first += SLICE) {
            for (int k = threadIdx.x / TILE; k < SLICE; k += THREADS / TILE) {
                const bool exists = first + k < end;
                left[k][at] = exists ? heads[(first + k) * stride + filter] : 0;
                right[k][at] = exists ? read_patch(args, data + group * args.channels,
                                                   pixel_at(&args, first + k), item)
                                      : 0;
            }
            multiply(left, right, sums);
            carry(totals, sums, first + SLICE - begin, end - begin);
        }
        UNROLLED_FOR (int c = 0; c < EACH; c++) {
            const Item made = item_at(args, first_item + threadIdx.x % ACROSS + c * ACROSS);
            UNROLLED_FOR (int r = 0; r < EACH; r++) {
                const i64 own = first_filter + threadIdx.x / ACROSS + r * ACROSS;
                if (made.exists && own < args.filters)
                    result[(part * stride + group * args.filters + own) * patch +
                           made.channel * taps + made.tap] = sums[r][c];
            }
        }
    }
}
