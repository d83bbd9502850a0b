/* The CUDA targets' side of the passes. It takes the graph fused. */
#ifndef MOEC_PASSES_CUDA_H
#define MOEC_PASSES_CUDA_H

#include "passes/lower/lowering.h"

void cuda_lower_op(lowering *lower, const ir_op *op);
/* The program that measures bandwidth. */
void cuda_lower_probe(lowering *lower);

#endif
