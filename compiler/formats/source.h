/* Where a matrix's rows lie in the checkpoint. Only the formats look inside. */
#ifndef MOEC_FORMATS_SOURCE_H
#define MOEC_FORMATS_SOURCE_H

#include "compiler/formats/load.h"
#include "compiler/formats/matrix.h"

/* Row r of the matrix is stored row first_row + r * row_step, of stored_rows for each expert. */
typedef struct matrix_source {
    const tensor *values;
    const tensor *scales;
    const tensor *bias;
    int stored_rows;
    int first_row;
    int row_step;
    bool transposed;
    bool generated; /* Reading costs by the byte, where a file costs mostly by the call. */
} matrix_source;

extern const checkpoint_format float_format;
extern const checkpoint_format mxfp4_format;

/* Puts the dimension for experts, if the request has one, before the given ones. Those end at the
 * first 0. */
tensor_request source_tensor_request(const matrix_request *request, const char *name, int first,
                                     int second, int third);

MOEC_MUST_USE moec_status source_check_rows(const ir_matrix *matrix, matrix_rows rows,
                                            moec_error *err);

typedef enum {
    READ_BYTES,
    READ_BF16,
    READ_FLOATS,
} element_kind;

/* Reads rows from one of the source's tensors, in which each stored row has `width` elements. */
MOEC_MUST_USE moec_status source_read_rows(const matrix_source *source, const tensor *stored,
                                           element_kind kind, size_t width, matrix_rows rows,
                                           void *out_rows, moec_error *err);

#endif
