/* Which operations may leave out most rows of a prompt.
 *
 * Once the last layer has written its cache, the rest of it serves only the head, which reads one
 * row of a prompt. The engine marks the others as STEP_CACHE_ONLY. Attention, grouped experts and
 * the persistent matrix kernel then skip them, and so leave undefined what follows from them. */
#ifndef MOEC_CUDA_LAST_LAYER_H
#define MOEC_CUDA_LAST_LAYER_H

#include "passes/lower/lowering.h"

bool cuda_serves_only_the_head(const lowering *lower, const ir_op *op);

#endif
