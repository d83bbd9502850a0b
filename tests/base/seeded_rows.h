/* Rows of the formats that have a group, each a function of its place. */
#ifndef MOEC_TESTS_BASE_SEEDED_ROWS_H
#define MOEC_TESTS_BASE_SEEDED_ROWS_H

#include <math.h>

#include "runtime/base/numbers.h"
#include "tests/base/codes.h"

/* A group that suits the format, and leaves most rows a short last one. */
static inline int seeded_group(weight_format format, int columns)
{
    static const int groups[WEIGHT_FORMATS] = {[WEIGHT_INT4] = 128,
                                               [WEIGHT_INT4_FINE] = 32,
                                               [WEIGHT_FP8_BLOCK] = 128,
                                               [WEIGHT_INT8] = 64,
                                               [WEIGHT_MXFP8] = MX_BLOCK};
    if (format == WEIGHT_BF16 || format == WEIGHT_MXFP4)
        return 0;
    return groups[format] > 0 ? MOEC_MIN(groups[format], columns) : columns;
}

/* Every code but NaN and -128 occurs. Scales are BF16 of both signs, and one in sixteen is 0, but
 * for MXFP8's powers of two. The
 * weights have a root mean square of about `deviation`. */
static inline void seeded_row(const ir_matrix *matrix, uint64_t seed, int row, float deviation,
                              scaled_rows out_row)
{
    bool is_fp8 = weight_is_e4m3(matrix->format);
    bool is_int8 = matrix->format == WEIGHT_INT8;
    bool is_nvfp4 = matrix->format == WEIGHT_NVFP4;
    uint64_t draw = mix_bits(seed + (uint64_t)row);
    for (size_t i = 0; i < matrix_code_bytes(matrix->format, matrix->columns); i++) {
        uint8_t code = (uint8_t)mix_bits(draw++);
        out_row.codes[i] = (is_fp8 && code % 128 == 127) || (is_int8 && code == 128) ? 0 : code;
    }
    for (size_t i = 0; i < matrix_block_bytes(matrix); i++)
        out_row.blocks[i] = (uint8_t)(mix_bits(draw++) % (is_nvfp4 ? 127 : 16));
    if (matrix->format == WEIGHT_FP8_BLOCK)
        draw = mix_bits(~seed + (uint64_t)row / 8);
    float unit = deviation / (is_fp8 || is_int8 ? 100.0F : is_nvfp4 ? 300.0F : 6.5F);
    for (size_t i = 0; i < matrix_groups(matrix); i++) {
        uint64_t bits = mix_bits(draw++);
        float scale = bits % 16 == 0 ? 0 : unit * ((float)(bits >> 54) - 511.5F) / 300;
        if (matrix->format == WEIGHT_MXFP8)
            scale = ldexpf(1, ilogbf(unit) + (int)(bits % 4) - 2);
        out_row.scales[i] = bf16_to_float(float_to_bf16(scale));
    }
}

#endif
