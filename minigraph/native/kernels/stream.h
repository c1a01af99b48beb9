/* Non-temporal stores, which write results that are too large for the cache straight to memory. */
#ifndef MINIGRAPH_STREAM_H
#define MINIGRAPH_STREAM_H

#include "kernel.h"

/* In bytes: roughly what one core can read while a request to memory is under way. */
enum { PREFETCH_DISTANCE = 2048 };

/* Asking for an address outside any buffer is harmless. */
INLINE void prefetch_ahead(const void *from, i64 bytes) {
    for (i64 at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)from + PREFETCH_DISTANCE + at));
}

/* Store one vector, at an aligned address. These are the builtins behind immintrin.h, which alone
 * would triple the time that a kernel takes to compile. */
INLINE void stream_vector(void *to, const void *from) {
    typedef long long Vector __attribute__((vector_size(VECTOR_BYTES)));
    Vector vector;
    memcpy(&vector, from, sizeof vector);
#if defined(__SSE2__) && defined(__clang__)
    __builtin_nontemporal_store(vector, (Vector *)to);
#elif defined(__AVX512F__) && VECTOR_BYTES == 64
    __builtin_ia32_movntdq512(to, vector);
#elif defined(__AVX__) && VECTOR_BYTES == 32
    __builtin_ia32_movntdq256(to, vector);
#elif defined(__SSE2__) && VECTOR_BYTES == 16
    __builtin_ia32_movntdq(to, vector);
#else
    memcpy(to, &vector, sizeof vector);
#endif
}

/* memcpy, past the cache for whole lines. */
INLINE void stream(char *to, const char *from, i64 bytes) {
    i64 at = least(-(uintptr_t)to % CACHE_LINE, bytes);
    if (at) memcpy(to, from, at);
    for (; at + CACHE_LINE <= bytes; at += CACHE_LINE)
        UNROLLED_FOR (int part = 0; part < CACHE_LINE; part += VECTOR_BYTES)
            stream_vector(to + at + part, from + at + part);
    if (at < bytes) memcpy(to + at, from + at, bytes - at);
}

/* Call this before another thread may read what was streamed. */
INLINE void finish_streaming(void) {
#ifdef __SSE2__
    __builtin_ia32_sfence();
#endif
}

#endif
