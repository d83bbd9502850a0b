/* How a matrix is stored for CUDA targets. Plain C, so that the packer and the kernels share it.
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
 *
 * Rows and columns past a matrix's end are zeros. */
#ifndef MOEC_TEMPLATES_STRIP_LAYOUT_H
#define MOEC_TEMPLATES_STRIP_LAYOUT_H

enum {
    FORMAT_BF16,
    FORMAT_MXFP4,
};

enum {
    STRIP_ROWS = 16,
    TILE_COLUMNS = 64,
    STRIP_ROW_BYTES = STRIP_ROWS * 2 * 4,
    STRIP_UNIT_SCALE = 253,
};

#define TILE_CODE_BYTES(format) ((format) == FORMAT_BF16 ? 2048 : 512)
#define TILE_SCALE_BYTES(format) ((format) == FORMAT_BF16 ? 0 : 32)
#define TILE_BYTES(format) (TILE_CODE_BYTES(format) + TILE_SCALE_BYTES(format))
#define STRIP_BYTES(format, tiles)                                                                 \
    (((tiles)*TILE_BYTES(format) + STRIP_ROW_BYTES + 127) / 128 * 128)

#endif
