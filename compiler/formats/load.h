/* Finds a matrix's tensors in a checkpoint, in whichever weight format they are. */
#ifndef MOEC_FORMATS_LOAD_H
#define MOEC_FORMATS_LOAD_H

#include "compiler/checkpoint/checkpoint.h"
#include "passes/ir/ir.h"

typedef struct {
    const char *name;      /* Of the tensor that holds the weights when they are not quantised. */
    const char *bias_name; /* NULL for no bias. */
    int experts;           /* 0 when the tensors have no dimension for experts. */
    int rows;
    int columns;
    bool transposed;   /* Unquantised weights are stored as [columns, rows]. */
    float random_gain; /* Random weights multiply an input's root mean square by about this. */
} matrix_request;

/* A row of the table of formats. */
typedef struct {
    const char *method; /* As quantization_config.quant_method spells it. */
    /* Whether this matrix is in this format, in a checkpoint whose config names the format. */
    bool (*holds)(const checkpoint *weights, const matrix_request *request);
    /* Requires the tensors, and sets the matrix's format. */
    moec_status (*bind)(checkpoint *weights, const matrix_request *request, ir_matrix *matrix,
                        struct matrix_source *source, moec_error *err);
} checkpoint_format;

/* NULL when there is none. */
const checkpoint_format *checkpoint_format_named(const char *method);
void checkpoint_format_list(moec_bytes *out_methods);

typedef struct {
    checkpoint *weights;
    const checkpoint_format *quantised; /* What the config names, or NULL. */
    moec_arena *arena;                  /* Gets the matrices. */
    int rounded_matrices;               /* How many so far are F16 or F32 in the checkpoint. */
} matrix_loader;

/* The request's names must outlive the matrix. */
MOEC_MUST_USE moec_status matrix_load(matrix_loader *loader, const matrix_request *request,
                                      const ir_matrix **out_matrix, moec_error *err);

/* Rows first, first + 2, first + 4 ... of a matrix. NULL when memory runs out. */
const ir_matrix *matrix_alternate_rows(moec_arena *arena, const ir_matrix *whole, int first,
                                       const char *name);

/* Whether two BF16 matrices of one shape hold the same bits. */
MOEC_MUST_USE moec_status matrix_compare(const ir_matrix *first, const ir_matrix *second,
                                         bool *out_equal, moec_error *err);

#endif
