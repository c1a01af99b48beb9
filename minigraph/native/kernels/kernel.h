/* What every CPU kernel looks like.
 *
 * A launch is cut into chunks by its shapes alone. Chunks write disjoint memory and may run in any
 * order on any thread, so results do not depend on the number of threads.
 */
#ifndef MINIGRAPH_KERNEL_H
#define MINIGRAPH_KERNEL_H

#include "indexing.h"

/* `args` is the kernel's own struct of 8-byte fields. An operand is NULL if it is not wanted.
 * `scratch` is aligned, private to this thread, and as large as the launch asked for. */
typedef void Kernel(const void *args, void *const *operands, i64 chunk, void *scratch);

/* A test may define both, to run another processor's tiles here. */
#if defined(VECTOR_BYTES)
#elif defined(__AVX512F__)
#define VECTOR_BYTES 64
#define VECTOR_REGISTERS 32
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#define VECTOR_REGISTERS 16
#elif defined(__aarch64__)
#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 32
#else
#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 16
#endif

enum { CACHE_LINE = 64 };

typedef struct {
    i64 first, count;
} Span;

/* Take the lowest digit off a chunk's number, as its share of `size` things cut into runs. */
INLINE Span take_span(i64 *chunk, i64 size, i64 each) {
    const i64 first = take_digit(chunk, divide_up(size, each)) * each;
    return (Span){first, least(each, size - first)};
}

/* Take whole cache lines off the front of a kernel's scratch space. */
INLINE void *carve(void **scratch, i64 count, i64 item_bytes) {
    char *start = *scratch;
    *scratch = start + divide_up(count * item_bytes, CACHE_LINE) * CACHE_LINE;
    return start;
}

/* The next loop's iterations are independent, though an output may be exactly an input. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define ROLLED_FOR _Pragma("clang loop unroll(disable)") for
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#define ROLLED_FOR _Pragma("GCC unroll 1") for /* so that a short loop is vectorised, not unrolled */
#endif

#endif
