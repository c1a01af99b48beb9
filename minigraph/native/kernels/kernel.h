/* What every CPU kernel looks like.
 *
 * A launch is divided into chunks. Chunks write disjoint memory and may run in any order on any
 * thread, so results do not depend on the number of threads.
 *
 * Python supplies what both languages need. The macros in constants.py are defined for every file.
 * Each structure of arguments has a twin in arguments.py, and the compiler checks their layouts.
 */
#ifndef MINIGRAPH_KERNEL_H
#define MINIGRAPH_KERNEL_H

#include "indexing.h"

/* `args` is the kernel's own structure. An operand is NULL if it is not wanted.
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

/* A test may define EMULATE_BFLOAT16, to run those kernels without their instruction. */
#if defined(EMULATE_BFLOAT16) || (defined(__AVX512BF16__) && VECTOR_BYTES == 64)
#define HAS_BFLOAT16 1
#else
#define HAS_BFLOAT16 0
#endif

/* How many vectors a kernel works on side by side, to hide the latency of each instruction. */
enum { MOST_VECTORS = VECTOR_REGISTERS / 8 };

typedef struct {
    i64 first, count;
} Span;

/* A chunk's number is an index into a grid. Take off its innermost coordinate, along which `size`
 * things are divided into runs of `each`, and return that run. */
INLINE Span take_span(i64 *chunk, i64 size, i64 each) {
    const i64 first = take_digit(chunk, divide_up(size, each)) * each;
    return (Span){first, least(each, size - first)};
}

/* Python lays out the scratch space. An argument that ends in `at` is the offset of a piece, in
 * bytes, and every piece starts on a cache line. */
INLINE void *piece(void *scratch, i64 at) { return (char *)scratch + at; }

/* A piece whose rows are `pitch` items apart. */
typedef struct {
    i64 at, pitch;
} Matrix;

/* The next loop's iterations are independent, though an output may be exactly an input. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define ROLLED_FOR _Pragma("clang loop unroll(disable)") for
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#define ROLLED_FOR _Pragma("GCC unroll 1") for /* so that a short loop is vectorised, not unrolled */
#endif

#endif
