/* The register tile of the contraction kernels. Define ITEM (f32 or f64). */
#include "kernel.h"
#include "convolution.h"

typedef ITEM Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(ITEM)), may_alias));
enum { LANES = VECTOR_BYTES / sizeof(ITEM), MAX_VECTORS = 4, MAX_ROWS = 12 };

/* The rows in a tile of so many vectors of filters: what the registers have room for. */
#define ROWS(vectors) ((vectors) == 1 ? MAX_ROWS : VECTOR_REGISTERS * 3 / 4 / (vectors))

/* Expand CALL(n), with n the constant that `vectors` equals. */
#if VECTOR_REGISTERS == 32
#define WITH_CONSTANT(vectors, CALL) \
    ((vectors) == 1 ? CALL(1) : (vectors) == 2 ? CALL(2) : (vectors) == 3 ? CALL(3) : CALL(4))
#else
#define WITH_CONSTANT(vectors, CALL) ((vectors) == 1 ? CALL(1) : CALL(2))
#endif
