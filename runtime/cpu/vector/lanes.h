/* Vectors of LANES elements, which the including file defines. */
#ifndef MOEC_CPU_LANES_H
#define MOEC_CPU_LANES_H

#include <stdint.h>
#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));

ALWAYS_INLINE words load_words(const void *data)
{
    words result;
    memcpy(&result, data, sizeof result);
    return result;
}

ALWAYS_INLINE floats spread(float value)
{
    /* Unlike adding zero, taking it away changes no value, so this compiles to a broadcast. */
    return value - (floats){0};
}

/* `mask` is the result of a comparison. */
ALWAYS_INLINE floats pick(words mask, floats if_set, floats if_clear)
{
    return (floats)((mask & (words)if_set) | (~mask & (words)if_clear));
}

#endif
