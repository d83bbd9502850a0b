/* Keys and values as E4M3 codes, for --kv fp8. They are widened to 16 bits before any product,
 * since the FP8 tensor cores' short sums lose too much over a long context.
 *
 * Each 16 columns of a key or a value are stored in the order 0, 8, 1, 9 ... 7, 15. So in any word
 * that ldmatrix gives, transposed or not, bytes 0 and 2 are a pair of the operand for columns 0 to
 * 7, and bytes 1 and 3 the same pair for columns 8 to 15. */
#pragma once

#include "templates/common/kernel.cuh"

template <bool IS_FP8>
struct CacheFormat {
    using Element = bf16;
};

template <>
struct CacheFormat<true> {
    using Element = u8;
};

/* Rounds to nearest, ties to even, and saturates. Only sm_89 and later have an instruction. */
DEVICE u8 round_to_e4m3(float value)
{
    constexpr u32 EXPONENT_SHIFT = (127 - 7) << 3;
    float magnitude = fminf(fabsf(value), 448);
    u32 bits = float_bits(magnitude);
    u32 normal = ((bits + 0x7ffffU + (bits >> 20 & 1)) >> 20) - EXPONENT_SHIFT;
    /* The last bit of the float 2^14 is worth 2^-9, as is that of a subnormal code. */
    u32 subnormal = float_bits(magnitude + 0x1p14F) & 0xfU;
    return static_cast<u8>((magnitude < 0x1p-6F ? subnormal : normal) |
                           (float_bits(value) >> 24 & 0x80U));
}

/* Stores four columns of a key or a value, from a multiple of four on. */
DEVICE void store_codes(void *vector, int column, FourFloats x, float factor)
{
    u8 *first = static_cast<u8 *>(vector) + (column & ~15) + (column & 7) * 2 + (column >> 3 & 1);
#pragma unroll
    for (int i = 0; i < 4; i++)
        first[2 * i] = round_to_e4m3(x.value[i] * factor);
}

/* Gives the pair for the first or the second eight columns. A code's bits become a BF16 of 2^-120
 * times its value, as weights/dequantise.cuh shows. */
DEVICE bf16_pair widen_codes(u32 word, int eight)
{
    constexpr bf16_pair TWO_TO_THE_120 = 0x7b807b80U;
    u32 signs = (eight ? word : word << 8) & 0x80008000U;
    u32 both = mask_and_set(eight ? word >> 4 : word << 4, 0x07f007f0U, signs);
    return multiply_pairs(both, TWO_TO_THE_120);
}

/* Turns an A operand of BF16 into one of FP16 whose 16 columns are in the codes' order. Lane t of
 * four then has columns t and 8 + t, and 4 + t and 12 + t. FP16 holds every BF16 from 2^-17 up to
 * 65,280 exactly. All 32 lanes must call it. */
DEVICE Words in_stored_order_as_f16(const Words &operand)
{
    auto column_of = [](u32 pair, int source_lane) {
        return bf16_to_float(
            static_cast<bf16>(shuffle(pair, source_lane) >> lane_index() % 2 * 16));
    };
    Words stored;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int source_lane = lane_index() / 4 * 4 + i / 2 * 2 + lane_index() % 4 / 2;
        stored.word[i] = pack_f16(column_of(operand.word[i % 2], source_lane),
                                  column_of(operand.word[i % 2 + 2], source_lane));
    }
    return stored;
}

/* Sorts the accumulators of 16 columns that were summed in the codes' order. All 32 lanes must call
 * it. */
DEVICE void restore_column_order(float (&first)[4], float (&second)[4])
{
    float sorted[2][4];
#pragma unroll
    for (int i = 0; i < 8; i++) {
        int eight = i / 4;
        int side = i / 2 % 2;
        int source_lane = lane_index() / 4 * 4 + lane_index() % 2 * 2 + i % 2;
        float of_first = shuffle(first[2 * side + eight], source_lane);
        float of_second = shuffle(second[2 * side + eight], source_lane);
        sorted[eight][i % 4] = lane_index() % 4 < 2 ? of_first : of_second;
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        first[i] = sorted[0][i];
        second[i] = sorted[1][i];
    }
}
