/* Vectors of bfloat16. The processor's own rounding also flushes subnormal numbers to zero. */
#ifndef MINIGRAPH_BFLOAT16_H
#define MINIGRAPH_BFLOAT16_H

#include "kernel.h"

#define IS_BFLOAT16_bf16 1 /* for testing a type's name with #if */

#if HAS_BFLOAT16
typedef f32 Floats __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Bits __attribute__((vector_size(VECTOR_BYTES)));
typedef bf16 Halves __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));

/* Each lane of `pairs` holds two values, the first in its lower half. */
INLINE Floats first_of(Floats pairs) { return (Floats)((Bits)pairs << 16); }
INLINE Floats second_of(Floats pairs) { return (Floats)((Bits)pairs & 0xffff0000); }

#ifdef EMULATE_BFLOAT16
INLINE Floats widen_halves(Halves halves) {
    return (Floats)(__builtin_convertvector(halves, Bits) << 16);
}

INLINE Halves narrow_floats(Floats floats) {
    Halves halves;
    for (unsigned l = 0; l < sizeof floats / sizeof(f32); l++) halves[l] = narrow_bf16(floats[l]);
    return halves;
}

INLINE Floats pair_up(Floats first, Floats second) {
    const Bits lower = (Bits)widen_halves(narrow_floats(first)) >> 16;
    return (Floats)(lower | (Bits)widen_halves(narrow_floats(second)));
}

INLINE void add_pair_products(Floats *sum, Floats a, Floats b) {
    *sum += second_of(a) * second_of(b);
    *sum += first_of(a) * first_of(b);
}
#else
/* These are written as instructions because the header of intrinsics is slow to compile. */
INLINE Floats widen_halves(Halves halves) {
    Bits bits;
    __asm__("vpmovzxwd %1, %0" : "=v"(bits) : "vm"(halves));
    return (Floats)(bits << 16);
}

INLINE Halves narrow_floats(Floats floats) {
    Halves halves;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(floats));
    return halves;
}

INLINE Floats pair_up(Floats first, Floats second) {
    const Bits interleaved = (Bits){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001;
    Floats pairs;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(first), "v"(second));
    __asm__("vpermw %0, %1, %0" : "+v"(pairs) : "v"(interleaved + 0x100000));
    return pairs;
}

INLINE void add_pair_products(Floats *sum, Floats a, Floats b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
}
#endif
#endif

#endif
