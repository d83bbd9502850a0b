/* Dequantises a tile of each format (see strip_layout.h) to BF16 operands, in registers.
 *
 * No conversion instruction is used. Shifts and masks move a code's bits into a BF16 number, which
 * is then the code's value times a fixed power of two, and one multiplication by the scale undoes
 * that power as well. Every word holds two BF16, so each instruction serves two weights.
 *
 *   bit    15  14 13 12 11 10  9  8  7   6  5  4  3  2  1  0
 *   BF16    s   e  e  e  e  e  e  e  e   m  m  m  m  m  m  m
 *   E4M3    s   .  .  .  .  e  e  e  e   m  m  m  .  .  .  .    2^-120 times its value
 *   E2M1    s   .  .  .  .  .  .  e  e   m  .  .  .  .  .  .    2^-126 times its value
 *   INT8    s   .  .  .  .  .  .  .  .   m  m  m  m  m  m  m    2^-133 times its value
 *
 * A code with an exponent of zero becomes a subnormal BF16, and so needs no special case. */
#pragma once

#include "templates/weights/strip.cuh"

/* A Tile gives its A operand for each of its four steps of 16 columns. */
template <int FORMAT>
struct Tile;

template <>
struct Tile<FORMAT_BF16> {
    const Words *steps;

    template <class Run>
    DEVICE void load(const Run &run, int tile)
    {
        steps = reinterpret_cast<const Words *>(run.bytes) + tile * 4 * WARP + lane_index();
    }

    DEVICE Words operand(int step) const
    {
        return steps[step * WARP];
    }
};

/* The scales of a lane's two rows. Each fills both halves of a word, to multiply a pair. */
struct ScalePairs {
    bf16_pair upper;
    bf16_pair lower;

    static DEVICE ScalePairs from_halves(u32 both)
    {
        return {repeat_half<false>(both), repeat_half<true>(both)};
    }

    DEVICE Words times(Words codes) const
    {
        return {{multiply_pairs(codes.word[0], upper), multiply_pairs(codes.word[1], lower),
                 multiply_pairs(codes.word[2], upper), multiply_pairs(codes.word[3], lower)}};
    }
};

/* Gives the scales of a lane's two rows for half of a tile, as the halves of a word. The exponents
 * of the first 32 columns lie where a BF16 has its own. Rotating the word by a byte brings those of
 * the last 32 there. */
DEVICE u32 exponent_scales(u32 word, int half)
{
    constexpr u32 EXPONENTS = 0x7f807f80U;
    return (half == 0 ? word : permute_bytes(word, word, 0x0321)) & EXPONENTS;
}

/* A tile of 4-bit codes. The four lanes that hold the same rows load the same WORDS words of
 * scales. */
template <int WORDS>
struct NibbleTile {
    struct alignas(4 * WORDS) Scales {
        u32 word[WORDS];
    };

    Words codes;
    Scales scales;

    template <class Run>
    DEVICE void load(const Run &run, int tile)
    {
        codes = reinterpret_cast<const Words *>(run.bytes)[tile * WARP + lane_index()];
        scales = reinterpret_cast<const Scales *>(run.bytes +
                                                  Run::CODE_BYTES)[tile * 8 + lane_index() / 4];
    }
};

/* Each half of `word` holds four codes, A to D. The packer has spread their sign, high exponent,
 * low exponent and mantissa bits (s, h, l, m) so that A is already in place, and B and C are one
 * shift away. D takes the four bits that are left.
 *
 *   bit    15 14 13 12 11 10  9  8  7  6  5  4  3  2  1  0
 *   holds  As Ds Dm Bs Dh Dl Cs Ah Al Am Bh Bl Bm Ch Cl Cm
 *
 * Take B = 1101, which is -3. It sets bits 12, 5 and 3, so the half is 0x1028. Shifted left by 3
 * and masked, that is 0x8140: the BF16 -1.5 * 2^-125, or -3 * 2^-126. A scale of 1 is stored as
 * 2^126, so the product is -3.
 *
 * Lowering D by 7 bits puts its mantissa in place. One multiplication then adds two copies of it,
 * raised by 4 bits for the exponent and by 8 for the sign. Those overlap only in bits that are
 * dropped. Shifts and masks bound most kernels, and multiplications take another pipe.
 *
 *   bit        15 14 13 12 11 10  9  8  7  6  5  4  3
 *   lowered     .  .  .  .  .  .  .  . Ds Dm  . Dh Dl
 *   product    Ds Dm  ?  ?  ? Dm  . Dh Dl  .  .  .  .
 *   last       Ds  .  .  .  .  .  . Dh Dl Dm  .  .  . */
DEVICE Words spread_e2m1(u32 word)
{
    constexpr u32 CODE_BITS = 0x81c081c0U;
    u32 lowered = word >> 7 & 0x00d800d8U;
    u32 last = select_bits(0x81988198U, lowered * 0x110U, lowered);
    return {{word & CODE_BITS, word << 3 & CODE_BITS, word << 6 & CODE_BITS, last}};
}

/* It also gives an operand's two factors apart, for late_scales.cuh. */
template <>
struct Tile<FORMAT_MXFP4> : NibbleTile<1> {
    DEVICE Words unscaled(int step) const
    {
        return spread_e2m1(codes.word[step]);
    }

    DEVICE u32 half_scales(int half) const
    {
        return exponent_scales(scales.word[0], half);
    }

    DEVICE Words operand(int step) const
    {
        return ScalePairs::from_halves(half_scales(step / 2)).times(unscaled(step));
    }
};

template <>
struct Tile<FORMAT_NVFP4> : NibbleTile<2> {
    DEVICE Words operand(int step) const
    {
        /* A stored byte is bits 11 to 4 of the scale, whose top four bits are always 0x7. */
        u32 word = scales.word[step / 2];
        u32 both = mask_and_set(step % 2 == 0 ? word << 4 : word >> 4, 0x0ff00ff0U, 0x70007000U);
        return ScalePairs::from_halves(both).times(spread_e2m1(codes.word[step]));
    }
};

/* The low byte of a BF16 counts in steps of 2^-133, so two codes need only a mask: the upper row's
 * counts single steps, and the lower row's sixteens. Their zero points are built in the same way,
 * with a sign. For the code 11 and the zero point 8, 0x000b plus 0x8008 is 0x0003. That sum is
 * exact, so only the product with the scale is rounded. The row's factor undoes the steps. */
template <int WORDS>
struct IntegerTile : NibbleTile<WORDS> {
    DEVICE Words operand(int step) const
    {
        u32 word = this->scales.word[step * WORDS / 4];
        ScalePairs scale = ScalePairs::from_halves(
            mask_and_set(word, 0x0fff0fffU, STRIP_INT4_RAISED_BITS * 0x00010001U));
        ScalePairs minus_zero_point = ScalePairs::from_halves(mask_and_set(
            word >> 12, 0x0000000fU, mask_and_set(word >> 8, 0x00f00000U, 0x80008000U)));
        Words centred;
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            bf16_pair codes = this->codes.word[step] >> pair / 2 * 8 & 0x000f000fU << pair % 2 * 4;
            centred.word[pair] =
                add_pairs(codes, pair % 2 ? minus_zero_point.lower : minus_zero_point.upper);
        }
        return scale.times(centred);
    }
};

template <>
struct Tile<FORMAT_INT4> : IntegerTile<1> {
};

template <>
struct Tile<FORMAT_INT4_FINE> : IntegerTile<2> {
};

constexpr bf16_pair TWO_TO_THE_119 = 0x7b007b00U;
constexpr bf16_pair TWO_TO_THE_120 = 0x7b807b80U;

/* These codes are stored for the NVFP4 instruction, which gives each lane other columns than the
 * BF16 instruction does. So a lane picks its bytes out of the words of the four lanes that hold its
 * rows. */
template <>
struct Tile<FORMAT_NVFP4_NATIVE> {
    Words codes[2];
    NibbleTile<2>::Scales scales;

    template <class Run>
    DEVICE void load(const Run &run, int tile)
    {
        const Words *quad =
            reinterpret_cast<const Words *>(run.bytes) + tile * WARP + lane_index() / 4 * 4;
        codes[0] = quad[lane_index() % 4 / 2];
        codes[1] = quad[lane_index() % 4 / 2 + 2];
        scales = reinterpret_cast<const NibbleTile<2>::Scales *>(
            run.bytes + Run::CODE_BYTES)[tile * 8 + lane_index() / 4];
    }

    DEVICE Words operand(int step) const
    {
        /* The first factor makes each E4M3 scale its true value, and the second gives it the form
         * that FORMAT_NVFP4 stores. Their product would overflow. */
        u32 bytes = permute_bytes(scales.word[0], scales.word[1], 0x0400 + 0x0101 * step);
        ScalePairs scale = ScalePairs::from_halves(multiply_pairs(
            multiply_pairs(bytes << 4 & 0x07f007f0U, TWO_TO_THE_120), TWO_TO_THE_119));
        const u32 *rows = codes[step % 2].word + step / 2 * 2;
        u32 word = permute_bytes(rows[0], rows[1], lane_index() % 2 ? 0x7362 : 0x5140);
        Words spread;
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            /* Multiplying by 0x1040 copies a code to bits 15 to 12 and to bits 9 to 6. The mask
             * keeps the sign of the first copy and the rest of the second. */
            u32 nibbles = word >> pair % 2 * 8 & 0x000f000fU << pair / 2 * 4;
            spread.word[pair] = nibbles * (0x1040U >> pair / 2 * 4) & 0x81c081c0U;
        }
        return scale.times(spread);
    }
};

/* A tile of E4M3 codes. Stored scales already include the factor of 2^120. */
template <bool HAS_SCALES>
struct ByteTile {
    const Words *halves;
    ScalePairs scales;

    template <class Run>
    DEVICE void load(const Run &run, int tile)
    {
        halves = reinterpret_cast<const Words *>(run.bytes) + tile * 2 * WARP + lane_index();
        scales = {TWO_TO_THE_120, TWO_TO_THE_120};
        if constexpr (HAS_SCALES) {
            Words stored = reinterpret_cast<const Words *>(run.bytes + Run::CODE_BYTES)[tile];
            scales = {stored.word[0], stored.word[1]};
        }
    }

    DEVICE Words operand(int step) const
    {
        Words codes = halves[step / 2 * WARP];
        Words spread;
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            /* Extending the sign and shifting puts the sign at bit 15 and the rest at bits 10 to 4.
             * The code 0xc4, which is -3, becomes 0xffc4, then 0xfc40, and after the mask 0x8440,
             * which is -3 * 2^-120. */
            u32 both = extend_bytes(codes.word[step % 2 * 2 + pair % 2], pair / 2) << 4;
            spread.word[pair] = both & 0x87f087f0U;
        }
        return scales.times(spread);
    }
};

template <>
struct Tile<FORMAT_FP8> : ByteTile<false> {
};

template <>
struct Tile<FORMAT_FP8_BLOCK> : ByteTile<true> {
};

/* A byte for each weight, and a word of scales for each two rows. */
struct ScaledBytes {
    const Words *halves;
    u32 scales;

    template <class Run>
    DEVICE void load(const Run &run, int tile)
    {
        halves = reinterpret_cast<const Words *>(run.bytes) + tile * 2 * WARP + lane_index();
        scales =
            reinterpret_cast<const u32 *>(run.bytes + Run::CODE_BYTES)[tile * 8 + lane_index() / 4];
    }
};

template <>
struct Tile<FORMAT_MXFP8> : ScaledBytes {
    DEVICE Words operand(int step) const
    {
        ScalePairs pairs = ScalePairs::from_halves(exponent_scales(scales, step / 2));
        return ByteTile<true>{halves, pairs}.operand(step);
    }
};

/* An integer's sign and magnitude are a subnormal BF16 as they stand. */
template <>
struct Tile<FORMAT_INT8> : ScaledBytes {
    DEVICE Words operand(int step) const
    {
        Words codes = halves[step / 2 * WARP];
        Words spread;
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            u32 word = codes.word[step % 2 * 2 + pair % 2];
            spread.word[pair] = (pair < 2 ? word : permute_bytes(word, word, 0x2301)) & 0x807f807fU;
        }
        return ScalePairs::from_halves(scales).times(spread);
    }
};
