/* Reads a matrix's rows out of a checkpoint, however the checkpoint arranges them. Thread-safe. */
#ifndef MOEC_FORMATS_MATRIX_H
#define MOEC_FORMATS_MATRIX_H

#include "passes/ir/ir.h"

enum {
    MX_BLOCK = 32, /* The columns that share a scale in MXFP4 and MXFP8. */
    NVFP4_BLOCK = 16,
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
 * out_scales: E8M0 [count, columns / MX_BLOCK]. A NaN scale (255) is refused. */
MOEC_MUST_USE moec_status matrix_read_mxfp4(const ir_matrix *matrix, matrix_rows rows,
                                            uint8_t *out_codes, uint8_t *out_scales,
                                            moec_error *err);

/* The rows of a matrix that has a `group`. */
typedef struct {
    uint8_t *codes;  /* [count, matrix_code_bytes]; of 4 bits, the even column in the low nibble. */
    uint8_t *blocks; /* [count, matrix_block_bytes]: INT4's zeros, or NVFP4's E4M3 scales. */
    float *scales;   /* [count, matrix_groups] */
} scaled_rows;

static inline size_t matrix_code_bytes(weight_format format, int columns)
{
    return (size_t)columns * (size_t)weight_code_bits(format) / 8;
}

static inline size_t matrix_groups(const ir_matrix *matrix)
{
    return matrix->group > 0 ? (size_t)((matrix->columns + matrix->group - 1) / matrix->group) : 0;
}

/* MXFP4's are its scales. */
static inline size_t matrix_block_bytes(const ir_matrix *matrix)
{
    if (matrix->format == WEIGHT_INT4 || matrix->format == WEIGHT_INT4_FINE)
        return matrix_groups(matrix);
    if (matrix->format == WEIGHT_NVFP4)
        return (size_t)matrix->columns / NVFP4_BLOCK;
    return matrix->format == WEIGHT_MXFP4 ? (size_t)matrix->columns / MX_BLOCK : 0;
}

static inline scaled_rows scaled_row_at(const ir_matrix *matrix, scaled_rows rows, size_t row)
{
    return (scaled_rows){rows.codes + row * matrix_code_bytes(matrix->format, matrix->columns),
                         rows.blocks + row * matrix_block_bytes(matrix),
                         rows.scales + row * matrix_groups(matrix)};
}

/* Whatever means NaN or infinity is refused, and so is a negative E4M3 scale. */
MOEC_MUST_USE moec_status matrix_read_scaled(const ir_matrix *matrix, matrix_rows rows,
                                             scaled_rows out_rows, moec_error *err);

/* Zeros when the matrix has no bias. */
MOEC_MUST_USE moec_status matrix_read_bias(const ir_matrix *matrix, matrix_rows rows,
                                           float *out_bias, moec_error *err);

#endif
