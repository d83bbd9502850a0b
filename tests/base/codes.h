/* What the codes of the weight formats mean, from their definitions. */
#ifndef MOEC_TESTS_BASE_CODES_H
#define MOEC_TESTS_BASE_CODES_H

#include <math.h>

#include "compiler/formats/matrix.h"

static inline double e2m1_value(unsigned code)
{
    static const double magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    return code & 8 ? -magnitudes[code & 7] : magnitudes[code & 7];
}

static inline double e4m3_value(unsigned code)
{
    int exponent = (int)(code >> 3 & 15);
    double magnitude = exponent == 0 ? ldexp(code & 7, -9) : ldexp(8 + (code & 7), exponent - 10);
    return code & 128 ? -magnitude : magnitude;
}

/* A weight of a matrix that has a group, from one row of what matrix_read_scaled gives. */
static inline double scaled_value(const ir_matrix *matrix, scaled_rows row, int column)
{
    double scale = row.scales[column / matrix->group];
    if (weight_is_e4m3(matrix->format))
        return scale * e4m3_value(row.codes[column]);
    if (matrix->format == WEIGHT_INT8)
        return scale * (int8_t)row.codes[column];
    int code = row.codes[column / 2] >> column % 2 * 4 & 15;
    if (matrix->format == WEIGHT_NVFP4)
        return scale * e4m3_value(row.blocks[column / NVFP4_BLOCK]) * e2m1_value((unsigned)code);
    int zero = row.blocks[column / matrix->group];
    return scale * (code - zero);
}

#endif
