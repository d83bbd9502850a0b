/* The IR's values and attributes as the CUDA kernels take them. */
#ifndef MOEC_CUDA_VALUES_H
#define MOEC_CUDA_VALUES_H

#include "kernel_tables.h"

/* What a matrix kernel does with its products: the constants and arguments of epilogue.cuh. */
typedef struct {
    epilogue_constants constants;
    epilogue_data arguments;
} product_epilogue;

matrix_input cuda_matrix_input(placed_value place, ir_type type);
matrix_input cuda_value_as_input(const lowering *lower, ir_id value);

/* It is 0 for IR_NONE. */
int cuda_pitch(const lowering *lower, ir_id value);

/* Places the results after the first, which belong to the matrices from `first_matrix` on. */
void cuda_place_joined_results(lowering *lower, const ir_op *op, int first_matrix);
/* Places an operation's result, and the norm that it starts if any. */
norm_output cuda_norm_output(lowering *lower, const ir_op *op);
/* For a product whose result is floats, with whatever its operation has of an epilogue. */
product_epilogue cuda_float_epilogue(lowering *lower, const ir_op *op);

/* `rows` are BF16, and as wide as the padded gate. */
product_epilogue cuda_glu_epilogue(ir_glu glu, const ir_matrix *gate, operand rows);
/* A temporary for the activations of each of an IR_EXPERTS' pairs. */
operand cuda_expert_activations(lowering *lower, const ir_op *op);

/* Finishes a product that was written as `constants.top_k` rows of `results` for each token.
 * It sets the shape's grid. */
void cuda_launch_combine(lowering *lower, launch_shape shape, combine_constants constants,
                         operand results, operand weights, const product_epilogue *epilogue);

/* The grid of an element-wise kernel. */
launch_shape cuda_row_shape(const lowering *lower, int width);

sampling_data cuda_sampling_data(operand logits);

#endif
