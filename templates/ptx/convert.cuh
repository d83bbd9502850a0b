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

/* Does the same for FP16, and saturates at the largest number. */
DEVICE f16_pair pack_f16(float first, float second)
{
    f16_pair pair;
    asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

/* Gives the two E4M3 codes in the low or the high half as FP16. It exists from sm_89 on. */
template <bool HIGH>
DEVICE f16_pair unpack_e4m3([[maybe_unused]] u32 codes)
{
    f16_pair pair = 0;
#if __CUDA_ARCH__ >= 890
    u16 low;
    u16 high;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(codes));
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(HIGH ? high : low));
#endif
    return pair;
}

/* pack_e4m3 and pack_e2m1 round to nearest, ties to even, and saturate at the largest number. The
 * first code takes the low bits. The E4M3 conversion exists from sm_89 on, and keeps a NaN. */
DEVICE u32 pack_e4m3([[maybe_unused]] float first, [[maybe_unused]] float second)
{
    u16 pair = 0;
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
#endif
    return pair;
}

/* It is used only on sm_120 and sm_121. */
DEVICE u32 pack_e2m1([[maybe_unused]] float first, [[maybe_unused]] float second)
{
    u32 pair = 0;
#if __CUDA_ARCH__ >= 1200
    asm("{ .reg .b8 codes;"
        "  cvt.rn.satfinite.e2m1x2.f32 codes, %1, %2;"
        "  cvt.u32.u8 %0, codes; }"
        : "=r"(pair)
        : "f"(second), "f"(first));
#endif
    return pair;
}

/* It keeps subnormal inputs, which dequantising relies on. Before sm_90 there is only a fused
 * multiply-add, and adding -0 changes nothing. */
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

/* Before sm_90 there is only a fused multiply-add, which gets a factor of 1. */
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

/* Copies one half of a pair into both. This costs no instruction when the result feeds an operation
 * on pairs. */
template <bool HIGH>
DEVICE bf16_pair repeat_half(bf16_pair pair)
{
    u16 low;
    u16 high;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(pair));
    asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(HIGH ? high : low));
    return pair;
}

/* Gives (word & mask) | bits in one instruction. The compiler would make two of it when both are
 * constants. */
DEVICE u32 mask_and_set(u32 word, u32 mask, u32 bits)
{
    u32 result;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
    return result;
}

/* Takes the bits of `inside` where the mask has ones, and else those of `outside`. It is one
 * instruction too. */
DEVICE u32 select_bits(u32 mask, u32 inside, u32 outside)
{
    u32 result;
    asm("lop3.b32 %0, %1, %2, %3, 0xe4;" : "=r"(result) : "r"(inside), "r"(outside), "r"(mask));
    return result;
}

/* Byte i of the result is the byte of (low, high) that nibble i of `selector` names, 0 to 7. */
DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector)
{
    return __byte_perm(low, high, selector);
}

/* Sign-extends the two bytes of the low or the high half to 16 bits each. */
DEVICE u32 extend_bytes(u32 word, int half)
{
    u32 result;
    asm("prmt.b32 %0, %1, %1, %2;" : "=r"(result) : "r"(word), "r"(half ? 0xb3a2 : 0x9180));
    return result;
}

/* The result is within 2 units in the last place, and a subnormal one becomes 0. */
DEVICE float fast_exp2(float value)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(value));
    return power;
}

/* The result is within 1 unit in the last place. Subnormal inputs and results become 0. */
DEVICE float fast_reciprocal(float value)
{
    float reciprocal;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(value));
    return reciprocal;
}

/* `settle` emits no instruction. It makes the compiler compute a value at this point and keep it in
 * a register, where it might otherwise delay or repeat the computation. */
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
