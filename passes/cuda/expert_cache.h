/* What lets any MoE backend run with its experts in the host's memory. See
 * runtime/plan/expert_cache.h. A draft model's experts always stay on the card. */
#ifndef MOEC_CUDA_EXPERT_CACHE_H
#define MOEC_CUDA_EXPERT_CACHE_H

#include "passes/lower/lowering.h"

/* A backend calls this before its own launches. Its first one must read no expert before it has
 * waited for the launch before it. */
void cuda_fetch_experts(lowering *lower, const ir_op *op);

/* For expert_strip() in templates/weights/strip.cuh. */
operand cuda_expert_addresses(const lowering *lower, const ir_op *op, plan_movable_kind matrix);

#endif
