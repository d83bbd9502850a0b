/* Which launches let the next one start before they have their own inputs.
 *
 * Between two dense matrices of a decode step lie kernels that mostly wait for latency. If those
 * hand over at once, the second matrix starts to arrive as soon as the first leaves it room, and
 * DRAM stays busy. The small kernels around a persistent dense matrix ask for the same through
 * their launch_shape, in any step. assign_memory.c keeps that from breaking any EARLY read. */
#ifndef MOEC_CUDA_HANDOVER_H
#define MOEC_CUDA_HANDOVER_H

#include "passes/lower/lowering.h"

bool cuda_hands_over_early(const lowering *lower, const ir_op *op);

#endif
