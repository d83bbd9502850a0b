/* Host twins of templates/ptx/convert.cuh. */
#pragma once

#include "templates/types.cuh"

DEVICE u32 float_bits(float value)
{
    return __builtin_bit_cast(u32, value);
}

DEVICE float float_from_bits(u32 bits)
{
    return __builtin_bit_cast(float, bits);
}

DEVICE u32 twin_round_to_bf16(float value)
{
    u32 bits = float_bits(value);
    return value != value ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
}

DEVICE float twin_flush_subnormal(float value)
{
    return fabsf(value) < 0x1p-126F ? copysignf(0.0F, value) : value;
}

TWIN bf16_pair pack_bf16(float first, float second)
{
    return twin_round_to_bf16(first) | twin_round_to_bf16(second) << 16;
}

/* A product of two bf16 is exact in a float, so this rounds only once. */
TWIN bf16_pair multiply_pairs(bf16_pair a, bf16_pair b)
{
    return pack_bf16(float_from_bits(a << 16) * float_from_bits(b << 16),
                     float_from_bits(a & 0xffff0000U) * float_from_bits(b & 0xffff0000U));
}

/* A float has more than twice the digits of a bf16, so rounding a sum twice does no harm. */
TWIN bf16_pair add_pairs(bf16_pair a, bf16_pair b)
{
    return pack_bf16(float_from_bits(a << 16) + float_from_bits(b << 16),
                     float_from_bits(a & 0xffff0000U) + float_from_bits(b & 0xffff0000U));
}

template <bool HIGH>
DEVICE bf16_pair repeat_half(bf16_pair pair)
{
    return (HIGH ? pair >> 16 : pair & 0xffffU) * 0x10001U;
}

DEVICE u32 mask_and_set(u32 word, u32 mask, u32 bits)
{
    return (word & mask) | bits;
}

TWIN u32 permute_bytes(u32 low, u32 high, u32 selector)
{
    u64 bytes = static_cast<u64>(high) << 32 | low;
    u32 result = 0;
    for (int i = 0; i < 4; i++)
        result |= static_cast<u32>(bytes >> 8 * (selector >> 4 * i & 7U) & 0xffU) << 8 * i;
    return result;
}

TWIN float fast_exp2(float value)
{
    return twin_flush_subnormal(exp2f(value));
}

TWIN float fast_reciprocal(float value)
{
    return twin_flush_subnormal(1.0F / twin_flush_subnormal(value));
}

template <class Value>
DEVICE void settle(Value &)
{
}
