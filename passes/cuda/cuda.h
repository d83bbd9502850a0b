/* The CUDA targets' side of the passes. It takes a graph with device types, fused or not. */
#ifndef MOEC_PASSES_CUDA_H
#define MOEC_PASSES_CUDA_H

#include "passes/lower/lowering.h"

op_lowering cuda_lower_op;
/* The program that measures bandwidth. */
void cuda_lower_probe(lowering *lower);
void cuda_lower_make_sketch(lowering *lower);
void cuda_lower_place_chains(lowering *lower);
void cuda_lower_accept(lowering *lower);

#endif
