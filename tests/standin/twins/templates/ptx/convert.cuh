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

/* Of a code without its sign, in a format with this many bits of mantissa and this bias. */
TWIN float twin_small_float(u32 code, int mantissa_bits, int bias)
{
    u32 exponent = code >> mantissa_bits;
    u32 digits = code % (1U << mantissa_bits) + (exponent > 0 ? 1U << mantissa_bits : 0);
    return static_cast<float>(digits << (exponent > 0 ? exponent : 1)) /
           static_cast<float>(1U << (bias + mantissa_bits));
}

TWIN float twin_e4m3(u32 code)
{
    float magnitude = code % 128 == 127 ? __builtin_nanf("") : twin_small_float(code % 128, 3, 7);
    return code / 128 ? -magnitude : magnitude;
}

TWIN float twin_e2m1(u32 code)
{
    return code / 8 ? -twin_small_float(code % 8, 1, 1) : twin_small_float(code % 8, 1, 1);
}

/* Bisects for the nearest code up to `last`, and takes the even one on a tie. */
TWIN u32 twin_nearest_code(float magnitude, float (*value_of)(u32), u32 last)
{
    u32 first = 0;
    while (first < last) {
        u32 code = (first + last) / 2;
        float middle = (value_of(code) + value_of(code + 1)) / 2;
        if (magnitude < middle || (magnitude == middle && code % 2 == 0))
            last = code;
        else
            first = code + 1;
    }
    return first;
}

TWIN u32 twin_round_to_e4m3(float value)
{
    return value != value
               ? 127
               : twin_nearest_code(fabsf(value), twin_e4m3, 126) | float_bits(value) >> 31 << 7;
}

TWIN float twin_f16(u32 bits)
{
    u32 exponent = bits >> 10 & 31;
    u32 digits = bits % 1024 + (exponent > 0 ? 1024 : 0);
    float unit = float_from_bits((127 - 25 + (exponent > 0 ? exponent : 1)) << 23);
    float magnitude = exponent < 31    ? static_cast<float>(digits) * unit
                      : digits == 1024 ? __builtin_inff()
                                       : __builtin_nanf("");
    return bits >> 15 & 1 ? -magnitude : magnitude;
}

TWIN u32 twin_round_to_f16(float value)
{
    return value != value
               ? 0x7fffU
               : twin_nearest_code(fabsf(value), twin_f16, 0x7bffU) | float_bits(value) >> 31 << 15;
}

TWIN u32 pack_f16(float first, float second)
{
    return twin_round_to_f16(first) | twin_round_to_f16(second) << 16;
}

template <bool HIGH>
TWIN u32 unpack_e4m3(u32 codes)
{
    codes >>= HIGH ? 16 : 0;
    return pack_f16(twin_e4m3(codes % 256), twin_e4m3(codes / 256 % 256));
}

TWIN u32 twin_round_to_e2m1(float value)
{
    return value != value
               ? 7
               : twin_nearest_code(fabsf(value), twin_e2m1, 7) | float_bits(value) >> 31 << 3;
}

TWIN u32 pack_e4m3(float first, float second)
{
    return twin_round_to_e4m3(first) | twin_round_to_e4m3(second) << 8;
}

TWIN u32 pack_e2m1(float first, float second)
{
    return twin_round_to_e2m1(first) | twin_round_to_e2m1(second) << 4;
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

DEVICE u32 select_bits(u32 mask, u32 inside, u32 outside)
{
    return (inside & mask) | (outside & ~mask);
}

TWIN u32 permute_bytes(u32 low, u32 high, u32 selector)
{
    u64 bytes = static_cast<u64>(high) << 32 | low;
    u32 result = 0;
    for (int i = 0; i < 4; i++)
        result |= static_cast<u32>(bytes >> 8 * (selector >> 4 * i & 7U) & 0xffU) << 8 * i;
    return result;
}

TWIN u32 extend_bytes(u32 word, int half)
{
    auto first = static_cast<u16>(static_cast<signed char>(word >> 16 * half));
    auto second = static_cast<u16>(static_cast<signed char>(word >> (16 * half + 8)));
    return first | static_cast<u32>(second) << 16;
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
