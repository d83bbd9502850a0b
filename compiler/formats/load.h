/* Finds a matrix's tensors in a checkpoint, in whichever weight format they are. */
#ifndef MOEC_FORMATS_LOAD_H
#define MOEC_FORMATS_LOAD_H

#include "compiler/checkpoint/checkpoint.h"
#include "compiler/checkpoint/config.h"
#include "passes/ir/ir.h"

typedef enum {
    MATRIX_ORDINARY,
    MATRIX_ROUTER,    /* Tools leave it unquantised without listing it, and so do random weights. */
    MATRIX_EMBEDDING, /* Never quantised. */
} matrix_role;

typedef struct {
    const char *name;      /* Of the tensor that holds the weights when they are not quantised. */
    const char *bias_name; /* NULL for no bias. */
    int experts;           /* 0 when the tensors have no dimension for experts. */
    int rows;
    int columns;
    bool transposed;   /* Unquantised weights are stored as [columns, rows]. */
    float random_gain; /* Random weights multiply an input's root mean square by about this. */
    bool separate; /* Each expert has tensors of its own, with its number for the * in `name`. */
    matrix_role role;
    bool may_reorder; /* The caller will follow matrix_column_order. */
    bool is_low_rank; /* As in ir_matrix. */
} matrix_request;

typedef struct quantisation_method quantisation_method;

/* As quantization_config.quant_method spells it. NULL when there is none. */
const quantisation_method *quantisation_method_named(const char *name);

/* Why a quantised matrix is dequantised to BF16 in the plan. */
typedef enum {
    WIDENED_FOR_OTHER_EXPERTS,
    WIDENED_FOR_GATE_AND_UP,
    WIDENED_FOR_ACTIVATION_ORDER,
    WIDENED_FOR_CUT_BLOCKS,
    WIDENED_FOR_STACKING,
    WIDENED_FOR_HEADS,
    WIDENING_REASONS,
} widening_reason;

typedef struct {
    int matrices;
    const char *first_name;
    uint64_t stored_bytes;
    uint64_t wide_bytes;
} widening_cost;

typedef struct {
    checkpoint *weights;
    const quantisation_method *method; /* What the config names, or NULL. */
    config_view settings;              /* The method's. */
    cJSON *settings_file;              /* Theirs, if not config.json. The owner deletes it. */
    moec_arena *arena;                 /* Gets the matrices. */
    bool has_fp8_cache;                /* The user has asked for that. */
    bool has_fp4_experts; /* Beside FP8, the routed experts are MXFP4, as in DeepSeek V4. */
    int rounded_matrices; /* How many so far are F16 or F32 in the checkpoint. */
    int rounded_scales;   /* How many have such scales, which kernels apply to BF16 operands. */
    bool names_single_experts; /* The settings may treat a layer's experts differently. */
    widening_cost widened[WIDENING_REASONS];
    int reordered_matrices;
    const ir_matrix *last_dense;
    int unjoined_matrices; /* Those that differ in format from the q, k or gate before them. */
    const char *first_unjoined;
} matrix_loader;

/* Sets the method and its settings, from config.json or a file beside it. A failure is kept in the
 * config's reader. */
void loader_read_quantisation(matrix_loader *loader, config_view config, const char *folder,
                              moec_bytes *out_notices);

/* After the last matrix. Refuses or names the settings that nothing has read, and says where
 * precision or memory was lost. */
void loader_finish(const matrix_loader *loader, moec_bytes *out_notices);

/* The request's names must outlive the matrix. */
MOEC_MUST_USE moec_status matrix_load(matrix_loader *loader, const matrix_request *request,
                                      const ir_matrix **out_matrix, moec_error *err);

/* NULL, or for each of the matrix's columns, the element of its input that it multiplies. */
const ir_vector *matrix_column_order(const ir_matrix *matrix);

/* One kernel reads the experts' gate and up. So if their formats differ, both become BF16. */
MOEC_MUST_USE moec_status matrix_match_formats(matrix_loader *loader, const ir_matrix **gate,
                                               const ir_matrix **up, moec_error *err);

/* `count` runs of `length` rows, which start at first, first + period, first + 2 * period ... */
typedef struct {
    int first;
    int length;
    int count;
    int period; /* Unused with one run. */
} row_runs;

/* Those rows of a matrix, in its own format where kernels can read that. If each head has 256 rows
 * of query and then 256 of gate, {256, 256, heads, 512} gives the gates. `name` must outlive it. */
MOEC_MUST_USE moec_status matrix_select_rows(matrix_loader *loader, const ir_matrix *whole,
                                             row_runs runs, const char *name,
                                             const ir_matrix **out_matrix, moec_error *err);

/* A BF16 matrix with an expert for each of the runs, which is that run or its transpose. A
 * quantised `whole` is replaced by its values in BF16. */
MOEC_MUST_USE moec_status matrix_cut_into_heads(matrix_loader *loader, const ir_matrix **whole,
                                                row_runs runs, bool transposed, const char *name,
                                                const ir_matrix **out_matrix, moec_error *err);

/* The same for equal runs that cover it, and in its own format where kernels can read that. */
MOEC_MUST_USE moec_status matrix_cut_into_groups(matrix_loader *loader, const ir_matrix *whole,
                                                 int groups, const ir_matrix **out_matrix,
                                                 moec_error *err);

/* One matrix with the rows of all the parts, which have as many columns and must outlive it. If
 * their formats differ, they are replaced by their values in BF16. */
MOEC_MUST_USE moec_status matrix_stack(matrix_loader *loader, const ir_matrix **parts, int count,
                                       const char *name, const ir_matrix **out_matrix,
                                       moec_error *err);

/* The request names a module, whose rows are in shard_0.weight and so on. All but the last have as
 * many, and there are at most `most_shards`. */
MOEC_MUST_USE moec_status matrix_load_table(matrix_loader *loader, const matrix_request *request,
                                            int most_shards, const ir_matrix **out_matrix,
                                            moec_error *err);

/* Rows first, first + 2, first + 4 ... of a matrix. NULL when memory runs out. */
const ir_matrix *matrix_alternate_rows(moec_arena *arena, const ir_matrix *whole, int first,
                                       const char *name);

/* The first or second half of a matrix's rows. NULL when memory runs out. */
const ir_matrix *matrix_half(moec_arena *arena, const ir_matrix *whole, int half, const char *name);

matrix_role matrix_role_of(const ir_matrix *matrix);

/* Replaces a matrix by its values as integers of 8 or 4 bits, which are worked out as it is read.
 */
MOEC_MUST_USE moec_status matrix_narrow(moec_arena *arena, int bits, const ir_matrix **matrix,
                                        moec_error *err);

/* Whether two matrices of one shape are BF16 and hold the same bits. */
MOEC_MUST_USE moec_status matrix_compare(const ir_matrix *first, const ir_matrix *second,
                                         bool *out_equal, moec_error *err);

#endif
