#include <immintrin.h>

#define LANES 16
#define TILE_INPUTS 8
#include "runtime/cpu/vector/lanes.h"

ALWAYS_INLINE floats multiply_add(floats a, floats b, floats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

ALWAYS_INLINE floats widen_fp4(words codes)
{
    const floats table = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    return _mm512_permutexvar_ps((__m512i)codes, table);
}

#include "runtime/cpu/vector/loops.h"

const vector_functions vector_avx512 = {"AVX-512", multiply, exponentials, highest, fold};
