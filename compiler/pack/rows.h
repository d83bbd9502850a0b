/* Rows of a matrix in any format, as the checkpoint gives them: what a packer starts from. */
#ifndef MOEC_PACK_ROWS_H
#define MOEC_PACK_ROWS_H

#include "compiler/formats/matrix.h"

/* Start from {0}. */
typedef struct {
    const ir_matrix *matrix;
    matrix_rows rows;
    scaled_rows data; /* BF16 values count as codes, and MXFP4's scales as blocks. */
    float *biases;
} source_rows;

/* All zeros for a row that does not exist. */
typedef struct {
    int columns;
    int group;
    const uint8_t *codes;
    const uint8_t *blocks;
    const float *scales;
    float bias;
} source_row;

/* Free the result even after a failure. */
MOEC_MUST_USE moec_status source_rows_read(const ir_matrix *matrix, matrix_rows rows,
                                           source_rows *out_rows, moec_error *err);
void source_rows_free(source_rows *rows);

/* `row` counts from the matrix's start. */
source_row source_rows_at(const source_rows *rows, int row);

#endif
