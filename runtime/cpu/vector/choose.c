#include "runtime/cpu/vector/vector.h"

const vector_functions *vector_supported(size_t index)
{
    const vector_functions *supported[3];
    size_t count = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f"))
        supported[count++] = &vector_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        supported[count++] = &vector_avx2;
#endif
    supported[count++] = &vector_plain;
    return index < count ? supported[index] : NULL;
}
