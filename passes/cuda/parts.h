/* The lowerings of the fused operations, a file for each family of kernels. */
#ifndef MOEC_CUDA_PARTS_H
#define MOEC_CUDA_PARTS_H

#include "passes/lower/lowering.h"

/* IR_LINEAR, IR_SELECT_LINEAR, IR_QKV, IR_LINEAR_GLU, IR_LINEAR_ADD and IR_LINEAR_ADD_NORM. */
void cuda_lower_dense(lowering *lower, const ir_op *op);
void cuda_lower_attention(lowering *lower, const ir_op *op);
/* What sharding added or changed. False for any other operation. */
bool cuda_lower_across_ranks(lowering *lower, const ir_op *op);

#endif
