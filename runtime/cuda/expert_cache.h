/* The first state of the experts' cache (runtime/plan/expert_cache.h). Kernels do all the rest. */
#ifndef MOEC_CUDA_EXPERT_CACHE_H
#define MOEC_CUDA_EXPERT_CACHE_H

#include "runtime/cuda/placement.h"
#include "runtime/cuda/staging.h"

typedef struct {
    const weight_placement *placement; /* It is pinned. */
    cuda_staging *staging;
    cuda_address buffer;
    cuda_address first_slot;
} cache_request;

/* Gives each layer an equal share of the slots, so that even the first prompt copies fewer experts.
 * It times those copies. Call it with the session entered. */
MOEC_MUST_USE moec_status cuda_fill_expert_cache(const cache_request *request,
                                                 double *out_bytes_per_s, moec_error *err);

#endif
