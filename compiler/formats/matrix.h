/* Reads a matrix's rows out of a checkpoint, however the checkpoint arranges them. Thread-safe. */
#ifndef MOEC_FORMATS_MATRIX_H
#define MOEC_FORMATS_MATRIX_H

#include "passes/ir/ir.h"

enum {
    MXFP4_BLOCK = 32
};

typedef struct {
    int expert;
    int first_row;
    int count;
} matrix_rows;

/* out_values: bf16 [count, columns]. */
MOEC_MUST_USE moec_status matrix_read_bf16(const ir_matrix *matrix, matrix_rows rows,
                                           uint16_t *out_values, moec_error *err);

/* out_codes: [count, columns / 2], the even column in the low nibble.
 * out_scales: E8M0 [count, columns / MXFP4_BLOCK]. A NaN scale (255) is refused. */
MOEC_MUST_USE moec_status matrix_read_mxfp4(const ir_matrix *matrix, matrix_rows rows,
                                            uint8_t *out_codes, uint8_t *out_scales,
                                            moec_error *err);

/* Zeros when the matrix has no bias. */
MOEC_MUST_USE moec_status matrix_read_bias(const ir_matrix *matrix, matrix_rows rows,
                                           float *out_bias, moec_error *err);

#endif
