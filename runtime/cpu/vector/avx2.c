#include <immintrin.h>

#define LANES 8
#define TILE_INPUTS 4
#include "runtime/cpu/vector/lanes.h"

ALWAYS_INLINE floats multiply_add(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

ALWAYS_INLINE floats widen_fp4(words codes)
{
    const floats table = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    words magnitude = (words)_mm256_permutevar8x32_ps(table, (__m256i)codes);
    return (floats)(magnitude | (codes << 28 & 0x80000000U));
}

#include "runtime/cpu/vector/loops.h"

const vector_functions vector_avx2 = {"AVX2", multiply, exponentials, highest, fold};
