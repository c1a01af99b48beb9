/* A thread's tile of an image, in registers, for pooling and depthwise convolution.
 *
 * A plan P has the THREADS of a block; the window (KERNEL_Y, KERNEL_X), the stride and the padding;
 * and the outputs that a thread stands for (DOWN, ACROSS). If the channels are LAST, LANES of them
 * move at once. Otherwise each channel is an image of its own, and neighbours in a row move at once
 * if the plan is PACKED.
 */
#ifndef MINIGRAPH_TILES_H
#define MINIGRAPH_TILES_H

#include "packs.h"

struct Image {
    int height, width;
};

struct TileArgs {
    Divisor groups, across, down; /* tiles along the channels, the width and the height */
    u32 tiles;
    Image input, output;
    int channels, count_padding, add;
};

struct Corner {
    int image, y, x, channel;
};

/* The first output of a tile, whose number no longer counts the channels. */
template <class P>
INLINE Corner corner_in_image(const TileArgs &args, u32 number, int channel) {
    const int x = take_digit(&number, args.across) * P::ACROSS;
    const int y = take_digit(&number, args.down) * P::DOWN;
    return {(int)number, y, x, channel};
}

template <class P>
INLINE Corner corner_of(const TileArgs &args, u32 number) {
    const int channel = P::LAST ? take_digit(&number, args.groups) * P::LANES : 0;
    return corner_in_image<P>(args, number, channel);
}

/* The input that a window's first tap would read without padding. */
template <class P>
INLINE Corner in_input(Corner at) {
    return {at.image, at.y * P::STRIDE_Y, at.x * P::STRIDE_X, at.channel};
}

template <class P>
INLINE int offset_of(const TileArgs &args, Image image, Corner at) {
    const int pixel = (at.image * image.height + at.y) * image.width + at.x;
    return P::LAST ? pixel * args.channels + at.channel : pixel;
}

/* Read the pixels from (TOP, LEFT), counted from `at`. Those outside the image are `fill`. In each
 * row, the OWN pixels from `at` on are read in packs if the plan allows. */
template <class P, int TOP, int LEFT, int OWN, class Item, int ROWS, int COLUMNS>
INLINE void read_tile(const TileArgs &args, const Item *from, Image image, Corner at, Item fill,
                      Item (&tile)[ROWS][COLUMNS][P::LANES]) {
    constexpr int MOST = PACK_BYTES / sizeof(Item), RUN = !P::PACKED ? 1 : OWN < MOST ? OWN : MOST;
    const int pitch = P::LAST ? args.channels : 1;
    from += offset_of<P>(args, image, at);
    UNROLLED_FOR (int r = 0; r < ROWS; r++) {
        const Item *row = from + (TOP + r) * image.width * pitch;
        UNROLLED_FOR (int c = LEFT; c < LEFT + COLUMNS; c++) {
            const bool inside =
                (u32)(at.y + TOP + r) < image.height && (u32)(at.x + c) < image.width;
            if (RUN == 1 || c < 0 || c >= OWN) {
                Pack<Item, P::LANES> pack;
                UNROLLED_FOR (int n = 0; n < P::LANES; n++) pack.items[n] = fill;
                if (inside) pack = load<P::LANES>(row + c * pitch);
                UNROLLED_FOR (int n = 0; n < P::LANES; n++) tile[r][c - LEFT][n] = pack.items[n];
            } else if (c % RUN == 0) {
                Pack<Item, RUN> pack;
                UNROLLED_FOR (int n = 0; n < RUN; n++) pack.items[n] = fill;
                if (inside) pack = load<RUN>(row + c);
                UNROLLED_FOR (int n = 0; n < RUN; n++)
                    if (c - LEFT + n < COLUMNS) tile[r][c - LEFT + n][0] = pack.items[n];
            }
        }
    }
}

/* Write row `r` of a tile that starts at `at`. */
template <class P, class Item, int COUNT>
INLINE void write_row(const TileArgs &args, Item *to, Image image, Corner at, int r,
                      const Item (&items)[COUNT], bool add = false) {
    constexpr int RUN = P::PACKED ? COUNT : P::LANES;
    const int pitch = P::LAST ? args.channels : 1;
    to += offset_of<P>(args, image, at) + r * image.width * pitch;
    UNROLLED_FOR (int first = 0; first < COUNT; first += RUN) {
        const int c = first / P::LANES;
        Pack<Item, RUN> pack;
        UNROLLED_FOR (int n = 0; n < RUN; n++) pack.items[n] = items[first + n];
        if (at.y + r < image.height && at.x + c < image.width) store(to + c * pitch, pack, add);
    }
}

/* The inputs that a thread's outputs read. */
template <class P, class Item>
struct Inputs {
    static constexpr int ROWS = (P::DOWN - 1) * P::STRIDE_Y + P::KERNEL_Y;
    static constexpr int COLUMNS = (P::ACROSS - 1) * P::STRIDE_X + P::KERNEL_X;
    Item tile[ROWS][COLUMNS][P::LANES];

    METHOD Inputs(const TileArgs &args, const Item *from, Corner at, Item padding) {
        read_tile<P, -P::PAD_Y, -P::PAD_X, P::ACROSS * P::STRIDE_X>(args, from, args.input,
                                                                    in_input<P>(at), padding, tile);
    }

    /* What item `n` of the outputs' row `r` reads with `tap`. */
    METHOD Item read(int r, int n, int tap) const {
        const int y = r * P::STRIDE_Y + tap / P::KERNEL_X;
        return tile[y][n / P::LANES * P::STRIDE_X + tap % P::KERNEL_X][n % P::LANES];
    }
};

/* Going backward, a thread makes COUNT * STRIDE inputs along an axis. These outputs read them. */
template <int WINDOW, int STRIDE, int PAD, int COUNT>
struct Readers {
    static constexpr int FIRST = -((WINDOW - 1 - PAD) / STRIDE);
    static constexpr int SIZE = (COUNT * STRIDE - 1 + PAD) / STRIDE - FIRST + 1;

    static constexpr int EACH = (WINDOW + STRIDE - 1) / STRIDE; /* the most that read one input */

    /* The tap with which an input is read for the `n`th time; past the window if it is not. These
     * are constants once the loops are unrolled. */
    static METHOD int tap(int input, int n) { return (input + PAD) % STRIDE + n * STRIDE; }
    static METHOD int output(int input, int n) { return (input + PAD) / STRIDE - n - FIRST; }
};

/* The outputs that read a thread's inputs. Those that do not exist are zero. */
template <class P, class Item>
struct Outputs {
    typedef Readers<P::KERNEL_Y, P::STRIDE_Y, P::PAD_Y, P::DOWN> High;
    typedef Readers<P::KERNEL_X, P::STRIDE_X, P::PAD_X, P::ACROSS> Wide;
    Item tile[High::SIZE][Wide::SIZE][P::LANES];

    /* Call `visit(y, x, tap)` for each one that reads an input, in the order of the taps. */
    template <class Visit>
    static METHOD void for_each_reader(int row, int column, Visit visit) {
        UNROLLED_FOR (int i = 0; i < High::EACH; i++)
            UNROLLED_FOR (int j = 0; j < Wide::EACH; j++) {
                const int tap_y = High::tap(row, i), tap_x = Wide::tap(column, j);
                if (tap_y < P::KERNEL_Y && tap_x < P::KERNEL_X)
                    visit(High::output(row, i), Wide::output(column, j),
                          tap_y * P::KERNEL_X + tap_x);
            }
    }

    METHOD void read(const TileArgs &args, const Item *from, Corner at) {
        read_tile<P, High::FIRST, Wide::FIRST, P::ACROSS>(args, from, args.output, at, (Item)0,
                                                          tile);
    }
};

#endif
