/* The matrices and vectors that operations read. The passes know their shapes and formats. */
#ifndef MOEC_IR_WEIGHTS_H
#define MOEC_IR_WEIGHTS_H

#include <stdbool.h>

typedef enum {
    WEIGHT_BF16,
    WEIGHT_MXFP4,
    WEIGHT_INT4,      /* (code - zero) * scale, in groups of whole rows or a multiple of 64. */
    WEIGHT_INT4_FINE, /* The same in groups of any multiple of 32. */
    WEIGHT_FP8,       /* E4M3 times a scale for the row. */
    WEIGHT_FP8_BLOCK, /* The same with a scale for a multiple of 8 rows and of 64 columns. */
    WEIGHT_NVFP4,     /* E2M1 times an E4M3 for 16 columns, times a scale for the row. */
    WEIGHT_INT8,      /* A code from -127 to 127 times a scale for 64 columns. */
    WEIGHT_MXFP8,     /* E4M3 times a power of two for 32 columns. */
    WEIGHT_FORMATS,
} weight_format;

enum {
    FP8_BLOCK_ROW_MULTIPLE = 8 /* CUDA kernels keep one scale for so many rows. */
};

typedef enum {
    INPUT_16_BITS,
    INPUT_FP8_BY_BLOCK, /* E4M3, with a scale from the largest of each 128 columns. */
    INPUT_FP8_BY_TOKEN, /* The same with one for the whole row. */
    INPUT_FP8_STATIC,   /* The same with the checkpoint's scale. */
    INPUT_NVFP4,        /* As the weights are, with the checkpoint's scale for the whole. */
} input_format;

/* How the checkpoint asks for a matrix's input to be quantised. A kernel may keep to 16 bits. */
typedef struct {
    input_format format;
    float scale;         /* Where the checkpoint gives it: the largest of any expert's. */
    const char *lacking; /* The tensor that should hold that scale and does not, or NULL. */
} ir_input;

/* For two matrices that must read the same codes. */
static inline ir_input ir_join_inputs(ir_input a, ir_input b)
{
    if (a.format != b.format)
        return (ir_input){INPUT_16_BITS};
    return (ir_input){a.format, a.scale > b.scale ? a.scale : b.scale,
                      a.lacking ? a.lacking : b.lacking};
}

/* y = W x + bias, with W of [rows, columns], for each of `experts` (1 in a dense layer). */
typedef struct ir_matrix {
    const char *name;
    weight_format format;
    int experts;
    int rows;
    int columns;
    bool has_bias;
    bool is_low_rank; /* Its input is a bottleneck, too narrow to be worth cutting among ranks. */
    const struct matrix_source *source; /* The passes never look inside. */
    int group; /* From WEIGHT_INT4 on, the columns that share a scale. A row's last may be short. */
    ir_input input;
    /* A rank's share is a slice of `whole` that starts at these three. Rows past the end of the
     * whole are zeros. */
    const struct ir_matrix *whole;
    int first_expert;
    int first_row;
    int first_column;
} ir_matrix;

typedef struct {
    const char *name;
    int size;
    const float *values;
} ir_vector;

const char *weight_format_name(weight_format format);
/* The bits of a weight with its part of the scales, in a checkpoint with the usual group size. */
double weight_format_bits(weight_format format);

static inline bool weight_is_e4m3(weight_format format)
{
    return format == WEIGHT_FP8 || format == WEIGHT_FP8_BLOCK || format == WEIGHT_MXFP8;
}

static inline int weight_code_bits(weight_format format)
{
    if (format == WEIGHT_BF16)
        return 16;
    return weight_is_e4m3(format) || format == WEIGHT_INT8 ? 8 : 4;
}

/* The matrix as the checkpoint has it, of which a rank may hold only a slice. */
static inline const ir_matrix *ir_whole_matrix(const ir_matrix *matrix)
{
    return matrix->whole ? matrix->whole : matrix;
}

#endif
