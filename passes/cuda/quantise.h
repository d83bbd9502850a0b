/* Launches of quantise.cu, and the sizes of what it writes. */
#ifndef MOEC_CUDA_QUANTISE_H
#define MOEC_CUDA_QUANTISE_H

#include "kernel_tables.h"

typedef struct {
    ir_input wanted;
    matrix_input input;
    int columns;
    int token_rows;       /* Of the result. */
    operand pair_weights; /* If any, the input has one row for a token, which each multiplies. */
    bool is_older;        /* The input is several launches old, so it is read early. */
} quantisation;

/* Whether a dense operation's input is quantised in this program. */
bool cuda_dense_quantises(const lowering *lower, const ir_op *op);

/* For a pass of quantise.cu before gemm_persistent.cu, which gets one scale for a token. Scales for
 * each block take as much of shared memory's bandwidth as FP8 saves. */
ir_input cuda_persistent_input(ir_input wanted);
int cuda_quantise_mode(input_format format);
/* A temporary for the result. */
operand cuda_quantised_rows(lowering *lower, const quantisation *work);
matrix_input cuda_quantise(lowering *lower, const char *role, const quantisation *work);

/* As in "fp8_qkv", for the kernel that reads the result. */
const char *cuda_quantised_role(lowering *lower, input_format format, const char *role);

/* Whether a dense product is a router's or the head's, whose inputs are never quantised. */
bool cuda_makes_logits(const lowering *lower, const ir_op *op);

#endif
