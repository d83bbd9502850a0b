/* Where a matrix's rows lie in the checkpoint. Only the formats look inside. */
#ifndef MOEC_FORMATS_SOURCE_H
#define MOEC_FORMATS_SOURCE_H

#include "compiler/formats/methods.h"

/* The root mean square of random E4M3 elements. */
#define FP8_RANDOM_SPREAD 13.5

/* Row r of the matrix is stored row first_row + r * row_step, of stored_rows for each expert. A
 * matrix with a `group` has all of its tensors' rows. */
typedef struct matrix_source {
    /* With one of these six, the rows come from other matrices, and there are no tensors. */
    const ir_matrix *const *experts; /* Each expert's own. */
    const ir_matrix *const *stacked; /* The matrices whose rows it has, one after another. */
    const ir_matrix *widened;        /* The quantised matrix whose values this one has in BF16. */
    const ir_matrix *narrowed;       /* The matrix whose values this one has in fewer bits. */
    const ir_matrix *viewed;         /* The matrix whose `runs` this one has. */
    const ir_matrix *heads; /* The same with a run for each expert, which may be `transposed`. */
    row_runs runs;

    matrix_role role;
    weight_scheme scheme;
    const tensor *values;
    const tensor *scales;
    const tensor *zeros;
    const tensor *global;
    const tensor *bias;
    /* In activation order, this holds each column's group, unless the weights are random. */
    const tensor *column_groups;
    bool has_scattered_groups;
    const ir_vector *column_order; /* In place of those two, once the columns are sorted. */
    int stored_rows;
    int first_row;
    int row_step;
    bool transposed;
    bool generated; /* Reading costs by the byte, where a file costs mostly by the call. */
} matrix_source;

/* A matrix that is being found in a checkpoint. */
typedef struct {
    checkpoint *weights;
    const matrix_request *request;
    ir_matrix *matrix;
    matrix_source *source;
} matrix_binding;

/* A way to store a matrix in tensors. */
struct checkpoint_format {
    const char *name;
    int row_multiple; /* The shapes that it can hold. */
    int column_multiple;
    /* Requires the tensors, and sets the matrix's format and group. */
    moec_status (*bind)(matrix_binding binding, moec_error *err);
    /* Only where there is a group. */
    moec_status (*read)(const ir_matrix *matrix, matrix_rows rows, scaled_rows out_rows,
                        moec_error *err);
};

extern const checkpoint_format awq_format;
extern const checkpoint_format float_format;
extern const checkpoint_format fp8_format;
extern const checkpoint_format gptq_format;
extern const checkpoint_format mxfp4_format;
extern const checkpoint_format mxfp8_format;
extern const checkpoint_format nvfp4_format;

typedef struct {
    char text[256];
} tensor_name;

/* The request's name without ".weight", then `suffix`. */
tensor_name source_name(const matrix_request *request, const char *suffix);

/* Requires the tensor whose name is the module's and then that of `wanted`. */
MOEC_MUST_USE moec_status source_require(matrix_binding binding, tensor_request wanted,
                                         const tensor **out_tensor, moec_error *err);

/* Sets the matrix's input from its scheme. A scale that is missing is noted there, since only some
 * targets need it. */
MOEC_MUST_USE moec_status source_bind_input(matrix_binding binding, moec_arena *arena,
                                            moec_error *err);

/* These require the E4M3 codes, and the exponents for codes with this root mean square. */
MOEC_MUST_USE moec_status fp8_bind_codes(matrix_binding binding, moec_error *err);
MOEC_MUST_USE moec_status mx_bind_scales(matrix_binding binding, double code_spread,
                                         moec_error *err);

/* The scale that gives random codes with this root mean square the request's gain. */
float source_random_scale(const matrix_request *request, double code_spread);

/* Puts the dimension for experts, if the request has one, before the given ones. Those end at the
 * first 0. */
tensor_request source_tensor_request(const matrix_request *request, const char *name, int first,
                                     int second, int third);

/* Reads rows that follow each other in a matrix which is neither a view nor a list of others.
 * `done` rows have been written to `out_rows` before these. */
typedef moec_status run_reader(const ir_matrix *stored, matrix_rows rows, size_t done,
                               void *out_rows, moec_error *err);

/* Checks that the rows exist, and calls `read` for each such run of them. */
MOEC_MUST_USE moec_status source_read_runs(const ir_matrix *matrix, matrix_rows rows,
                                           run_reader *read, void *out_rows, moec_error *err);

/* The group of each column, as the checkpoint has them. */
MOEC_MUST_USE moec_status source_read_column_groups(const ir_matrix *matrix, int32_t *out_groups,
                                                    moec_error *err);

/* Gives a matrix with scattered groups a column_order, unless its groups differ in size. */
MOEC_MUST_USE moec_status source_sort_columns(matrix_binding binding, moec_arena *arena,
                                              moec_error *err);
/* Puts rows of 4-bit codes, as the checkpoint has them, into that order. */
MOEC_MUST_USE moec_status source_reorder_codes(const ir_matrix *matrix, int rows, uint8_t *codes,
                                               moec_error *err);

/* Replaces a matrix by its values in BF16, unless it is that already. */
MOEC_MUST_USE moec_status source_widen(matrix_loader *loader, widening_reason reason,
                                       const ir_matrix **matrix, moec_error *err);
MOEC_MUST_USE moec_status source_read_widened(const ir_matrix *stored, matrix_rows rows,
                                              uint16_t *out_values, moec_error *err);

MOEC_MUST_USE moec_status source_read_transposed_head(const ir_matrix *matrix, matrix_rows rows,
                                                      uint16_t *out_values, moec_error *err);

MOEC_MUST_USE moec_status source_read_narrowed(const ir_matrix *matrix, matrix_rows rows,
                                               scaled_rows out_rows, moec_error *err);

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
