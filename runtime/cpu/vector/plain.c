#if defined(__aarch64__)
#include <arm_neon.h>
#define NAME "NEON"
#define TILE_INPUTS 8
#else
#define NAME "128-bit vectors"
#define TILE_INPUTS 4
#endif

#define LANES 4
#include "runtime/cpu/vector/lanes.h"

ALWAYS_INLINE floats multiply_add(floats a, floats b, floats c)
{
#if defined(__aarch64__)
    return (floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#else
    return a * b + c;
#endif
}

ALWAYS_INLINE floats widen_fp4(words codes)
{
    /* Read as the bits of a normal number, codes 0 and 1 give 0.5 and 0.75 for 0 and 0.5. */
    floats normal = (floats)(((codes & 7U) << 22) + (126U << 23));
    floats magnitude = pick((words)(normal < 1.0F), normal + normal - 1.0F, normal);
    return (floats)((words)magnitude | (codes << 28 & 0x80000000U));
}

#include "runtime/cpu/vector/loops.h"

const vector_functions vector_plain = {NAME, multiply, exponentials, highest, fold};
