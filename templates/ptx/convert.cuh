/* Conversions and the arithmetic that has an instruction of its own. */
#pragma once

#include "templates/types.cuh"

DEVICE u32 float_bits(float value)
{
    return __float_as_uint(value);
}

DEVICE float float_from_bits(u32 bits)
{
    return __uint_as_float(bits);
}

/* Rounds to nearest, ties to even. */
DEVICE bf16_pair pack_bf16(float first, float second)
{
    bf16_pair pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

/* Keeps subnormal inputs. Before sm_90 there is only the fused form; adding -0 changes nothing. */
DEVICE bf16_pair multiply_pairs(bf16_pair a, bf16_pair b)
{
    bf16_pair product;
#if __CUDA_ARCH__ >= 900
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
#else
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(product) : "r"(a), "r"(b), "r"(0x80008000U));
#endif
    return product;
}

/* Before sm_90 there is only the fused form, here with a factor of 1. */
DEVICE bf16_pair add_pairs(bf16_pair a, bf16_pair b)
{
    bf16_pair sum;
#if __CUDA_ARCH__ >= 900
    asm("add.rn.bf16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
#else
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(0x3f803f80U), "r"(b));
#endif
    return sum;
}

/* One half of a pair, twice. An operation on pairs that takes the result does this for free. */
template <bool HIGH>
DEVICE bf16_pair repeat_half(bf16_pair pair)
{
    u16 low;
    u16 high;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(pair));
    asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(HIGH ? high : low));
    return pair;
}

/* (word & mask) | bits in one instruction. The compiler makes two of it when both are constants. */
DEVICE u32 mask_and_set(u32 word, u32 mask, u32 bits)
{
    u32 result;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
    return result;
}

/* Byte i of the result is the byte of (low, high) that nibble i of `selector` names, 0 to 7. */
DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector)
{
    return __byte_perm(low, high, selector);
}

/* Within 2 units in the last place; subnormal results become 0. */
DEVICE float fast_exp2(float value)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(value));
    return power;
}

/* Within 1 unit in the last place; subnormal inputs and results become 0. */
DEVICE float fast_reciprocal(float value)
{
    float reciprocal;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(value));
    return reciprocal;
}

/* These three emit nothing. They make the compiler work a value out here, and not later or again.
 */
DEVICE void settle(u32 &value)
{
    asm volatile("" : "+r"(value));
}

DEVICE void settle(float &value)
{
    asm volatile("" : "+f"(value));
}

template <class Element>
DEVICE void settle(const Element *&pointer)
{
    asm volatile("" : "+l"(pointer));
}
