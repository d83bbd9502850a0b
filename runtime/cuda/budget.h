/* What a plan costs on a CUDA device beside its buffers, and what the device has for it. */
#ifndef MOEC_CUDA_BUDGET_H
#define MOEC_CUDA_BUDGET_H

#include "runtime/cuda/session.h"
#include "runtime/executor/executor.h"

/* Needs no driver, so that the compiler can say what would fit. */
memory_overhead cuda_overhead(bool shares_host_memory, const plan_split *split);

/* What this machine could spare for all of its ranks together. */
host_room cuda_host_room(bool shares_host_memory);

/* Call it with the session entered. */
MOEC_MUST_USE moec_status cuda_available_bytes(const cuda_session *session, uint64_t *out_bytes,
                                               moec_error *err);

#endif
