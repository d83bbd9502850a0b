/* Small arithmetic that every part needs. */
#ifndef MOEC_BASE_NUMBERS_H
#define MOEC_BASE_NUMBERS_H

#include <stdint.h>
#include <string.h>

#define MOEC_MIN(a, b) ((a) < (b) ? (a) : (b))
#define MOEC_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline uint64_t round_up(uint64_t value, uint64_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

/* The two codes that mean NaN give 480 and -480. */
static inline float e4m3_to_float(uint8_t code)
{
    unsigned exponent = code >> 3 & 15;
    unsigned mantissa = code & 7;
    unsigned units = exponent == 0 ? mantissa : (8 + mantissa) << (exponent - 1);
    return (code & 0x80 ? -0x1p-9F : 0x1p-9F) * (float)units;
}

/* A byte that is the exponent of a power of two, as in a float. The highest means NaN. */
static inline float e8m0_to_float(uint8_t exponent)
{
    uint32_t bits = exponent == 0           ? 1U << 22
                    : exponent == UINT8_MAX ? UINT32_MAX
                                            : (uint32_t)exponent << 23;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float bf16_to_float(uint16_t value)
{
    uint32_t bits = (uint32_t)value << 16;
    float result;
    memcpy(&result, &bits, sizeof result);
    return result;
}

/* Rounds to nearest, ties to even. NaN stays NaN. */
static inline uint16_t float_to_bf16(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if ((bits & 0x7fffffffU) > 0x7f800000U)
        return (uint16_t)(bits >> 16 | 0x40U);
    return (uint16_t)((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

/* SplitMix64's output function: well-spread bits from a counter. */
static inline uint64_t mix_bits(uint64_t value)
{
    value += 0x9e3779b97f4a7c15ULL;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ULL;
    value = (value ^ value >> 27) * 0x94d049bb133111ebULL;
    return value ^ value >> 31;
}

#endif
