/* How a matrix is stored for CUDA targets. The packer includes this too, so it is plain C.
 *
 * A matrix is a run of strips of 16 rows, and a strip is a run of tiles of 64 columns:
 *
 *   codes    for each tile, in the order of the A operand of mma.m16n8k16 (see ptx/matrix.cuh)
 *   scales   for each tile, if the format has any
 *   rows     for each of the 16 rows two floats, factor and bias: y = factor * sum + bias
 *   zeros    up to a multiple of 128 bytes
 *
 * A tile has four steps of 16 columns. With lane = 4 * g + t, a lane's operand for a step is four
 * pairs, from (row g, column 2t), (g + 8, 2t), (g, 2t + 8) and (g + 8, 2t + 8).
 *
 * BF16     u32 [step][lane][pair].
 * MXFP4    u32 [lane][step]. The low half holds the first code of each pair and the high half the
 *          second. Within a half, the (sign, exponent high, exponent low, mantissa) of the four
 *          codes lie at bits (15,8,7,6), (12,5,4,3), (9,2,1,0) and (14,11,10,13), so that shifts
 *          and masks make BF16 numbers of 2^-126 times their value.
 *          Scales are u32 [g]: the bytes (row g, first 32 columns), (g, last 32), (g + 8, first),
 *          (g + 8, last), rotated left by 7 bits so that they are BF16 exponents. A row's largest
 *          is 253, which undoes the 2^-126; what that leaves out is in the row's factor.
 * NVFP4    Codes as in MXFP4. Scales are u32 [g][2], each for two steps: the bytes (row g, even
 *          step), (g, odd step), (g + 8, even), (g + 8, odd). A byte is bits 11 to 4 of a BF16
 *          under 0x7000, which is 2^119 times the E4M3 scale; the factor has the other 2^7.
 * INT4     u32 [lane][step], with halves as in MXFP4. Pair p lies at bits 4p to 4p + 3. Scales are
 *          u32 [g], with row g in the low half and g + 8 in the high. A half has the zero point in
 *          its top four bits. The others are the low twelve bits of a BF16, whose top four are
 *          those of STRIP_INT4_SCALE_BITS. The factor makes up for what dequantising loses.
 * INT4_FINE  The same with scales u32 [g][2], one for each 32 columns.
 * FP8      u32 [step / 2][lane][step % 2][row / 8]: the codes of columns 2t, 2t + 1, 2t + 8 and
 *          2t + 9. That is also the A operand of multiply_add_e4m3, for an input with its
 *          columns in this order. The scale is the factor.
 * FP8_BLOCK  The same with scales u32 [4], for the upper and for the lower eight rows: first each
 *          scale over the factor, times 2^120, as a pair of equal BF16; then without that, as
 *          floats.
 * MXFP8    Codes as in FP8, and scales as in MXFP4, with 247 for a row's largest.
 * INT8     Words as in FP8, but the low half holds columns 2t and 2t + 8, and the high half the two
 *          after those. A half has the first one's sign at bit 15 and its magnitude at bits 6 to 0,
 *          and the second one's likewise once its bytes are swapped. Scales are u32 [g], with row g
 *          in the low half: the BF16 of 2^126 * STRIP_INT8_GAIN times the scale over the factor.
 * NVFP4_NATIVE  In place of NVFP4 where the target has multiply_add_nvfp4. Codes are its A
 *          operand, u32 [lane][4], with each 16 columns in the order 0, 8, 1, 9 ... 7, 15.
 *          Scales are E4M3 [g][row / 8][step]. The factor is as in NVFP4.
 *
 * dequantise.cuh has a sketch and a worked example of these bit layouts.
 *
 * Rows past a matrix's end are zeros. Columns past it meet inputs of zero. */
#ifndef MOEC_WEIGHTS_STRIP_LAYOUT_H
#define MOEC_WEIGHTS_STRIP_LAYOUT_H

enum {
    FORMAT_BF16,
    FORMAT_MXFP4,
    FORMAT_INT4,
    FORMAT_INT4_FINE,
    FORMAT_FP8,
    FORMAT_FP8_BLOCK,
    FORMAT_NVFP4,
    FORMAT_NVFP4_NATIVE,
    FORMAT_INT8,
    FORMAT_MXFP8,
    FORMAT_COUNT,
};

enum {
    STRIP_ROWS = 16,
    TILE_COLUMNS = 64,
    GROUP_TOKENS = 8, /* One mma.sync multiplies a strip by a group of this many tokens. */
    STRIP_ROW_BYTES = STRIP_ROWS * 2 * 4,
    STRIP_UNIT_SCALE = 253,
    STRIP_MXFP8_UNIT_SCALE = 247,
    /* An NVFP4 row's factor is this many times the checkpoint's scale of the whole tensor. */
    STRIP_NVFP4_GAIN = 128,
    STRIP_INT8_GAIN = 128, /* Dequantising leaves INT8 weights this many times too small. */
    STRIP_INT4_SCALE_BITS = 0x3000,
    /* Kernels put these bits in their place, which raises a scale by 2^96. A strip's upper INT4
     * weights then come out too small by the first of these powers of two, and its lower by the
     * second. */
    STRIP_INT4_RAISED_BITS = 0x6000,
    STRIP_INT4_UPPER_LOSS = 37,
    STRIP_INT4_LOWER_LOSS = 33,
};

#define FORMAT_IS(format, one, other) ((format) == (one) || (format) == (other))
#define FORMAT_HAS_BYTES(format)                                                                   \
    (FORMAT_IS(format, FORMAT_FP8, FORMAT_FP8_BLOCK) ||                                            \
     FORMAT_IS(format, FORMAT_INT8, FORMAT_MXFP8))
#define TILE_CODE_BYTES(format)                                                                    \
    ((format) == FORMAT_BF16 ? 2048 : FORMAT_HAS_BYTES(format) ? 1024 : 512)
#define TILE_SCALE_BYTES(format)                                                                   \
    (32 * FORMAT_IS(format, FORMAT_MXFP4, FORMAT_INT4) +                                           \
     32 * FORMAT_IS(format, FORMAT_INT8, FORMAT_MXFP8) +                                           \
     64 * FORMAT_IS(format, FORMAT_NVFP4, FORMAT_NVFP4_NATIVE) +                                   \
     64 * ((format) == FORMAT_INT4_FINE) + 16 * ((format) == FORMAT_FP8_BLOCK))
#define TILE_BYTES(format) (TILE_CODE_BYTES(format) + TILE_SCALE_BYTES(format))
#define STRIP_BYTES(format, tiles)                                                                 \
    (((tiles)*TILE_BYTES(format) + STRIP_ROW_BYTES + 127) / 128 * 128)

#endif
