/* Drives a generated formula, which only ever sees dense runs of elements.
 *
 * An input that broadcasts is spread (expanded) into scratch first, a tile at a time, and an output
 * that is added to or streamed goes through scratch. So a formula is one loop, whatever the shapes
 * and requests.
 */
#include "kernel.h"
#include "stream.h"

typedef void Formula(i64 count, void *const *operands, const f64 *constants, i64 first);

typedef struct {
    i64 access, type; /* an ACCESS_ macro and a TYPE_ macro */
    i64 item_bytes;
    i64 staged_at; /* its tile, unless the access is direct */
} MapOperand;

typedef struct {
    Formula *formula;
    i64 size, chunk_size, tile_size; /* in elements */
    i64 streams, operand_count, rank;
    const MapOperand *operands;
    const f64 *constants;
    const i64 *shape, *strides; /* [axis] and [operand][axis]; NULL if no operand is spread */
} MapArgs;

#define REPEAT(Item) \
    for (i64 i = 0; i < count; i++) ((Item *restrict)to)[i] = *(const Item *restrict)from

INLINE void repeat(void *restrict to, const void *restrict from, i64 count, i64 item_bytes) {
    if (item_bytes == 4)
        REPEAT(uint32_t);
    else if (item_bytes == 8)
        REPEAT(uint64_t);
    else if (item_bytes == 2)
        REPEAT(uint16_t);
    else
        REPEAT(uint8_t);
}

/* Copy what a broadcast input holds at `count` positions from `first`. Its last stride is 0 or 1.
 */
static void spread(char *to, const char *from, i64 item_bytes, i64 first, i64 count, i64 rank,
                   const i64 *shape, const i64 *strides) {
    i64 position[rank], offset = 0, last = rank - 1;
    for (i64 axis = last; axis >= 0; axis--) {
        position[axis] = take_digit(&first, shape[axis]);
        offset += position[axis] * strides[axis];
    }
    while (count) {
        i64 run = least(count, shape[last] - position[last]);
        if (strides[last])
            memcpy(to, from + offset * item_bytes, run * item_bytes);
        else
            repeat(to, from + offset * item_bytes, run, item_bytes);
        to += run * item_bytes;
        count -= run;
        position[last] += run;
        offset += run * strides[last];
        for (i64 axis = last; axis > 0 && position[axis] == shape[axis]; axis--) {
            offset += strides[axis - 1] - shape[axis] * strides[axis];
            position[axis] = 0;
            position[axis - 1]++;
        }
    }
}

#define ADD_AS(Item) \
    for (i64 i = 0; i < count; i++) ((Item *)total)[i] += ((const Item *)share)[i]

static void add(void *restrict total, const void *restrict share, i64 count, i64 type) {
    if (type == TYPE_FLOAT32)
        ADD_AS(f32);
    else if (type == TYPE_FLOAT64)
        ADD_AS(f64);
    else if (type == TYPE_INT64)
        ADD_AS(uint64_t);
    else if (type == TYPE_INT32)
        ADD_AS(uint32_t);
    else if (type != TYPE_FLOAT16)
        ADD_AS(uint8_t);
    else
        for (i64 i = 0; i < count; i++) {
            f16 *sum = (f16 *)total + i;
            *sum = narrow_f16(widen_f16(*sum) + widen_f16(((const f16 *)share)[i]));
        }
}

void map(const void *block, void *const *operands, i64 chunk, void *scratch) {
    const MapArgs *args = block;
    const i64 count = args->operand_count, rank = args->rank;
    const i64 begin = chunk * args->chunk_size, end = least(begin + args->chunk_size, args->size);

    for (i64 first = begin; first < end; first += args->tile_size) {
        i64 length = least(args->tile_size, end - first);
        void *tiles[count];
        for (i64 i = 0; i < count; i++) {
            MapOperand operand = args->operands[i];
            tiles[i] = operand.access == ACCESS_DIRECT
                           ? (char *)operands[i] + first * operand.item_bytes
                           : piece(scratch, operand.staged_at);
            if (args->streams && operand.access == ACCESS_DIRECT)
                prefetch_ahead(tiles[i], length * operand.item_bytes);
            if (operand.access == ACCESS_SPREAD ||
                (operand.access == ACCESS_SPREAD_ONCE && first == begin))
                spread(tiles[i], operands[i], operand.item_bytes, first, length, rank, args->shape,
                       args->strides + i * rank);
        }
        args->formula(length, tiles, args->constants, first);
        for (i64 i = 0; i < count; i++) {
            MapOperand operand = args->operands[i];
            char *to = (char *)operands[i] + first * operand.item_bytes;
            if (operand.access == ACCESS_ADD) add(to, tiles[i], length, operand.type);
            if (operand.access == ACCESS_STREAM) stream(to, tiles[i], length * operand.item_bytes);
        }
    }
    if (args->streams) finish_streaming();
}
