/* Brings a plan's weights from the file to their places, checking each extent on the way. */
#ifndef MOEC_CUDA_WEIGHTS_H
#define MOEC_CUDA_WEIGHTS_H

#include "runtime/cuda/placement.h"

typedef struct {
    const cuda_session *session;
    const plan_file *plan;
    const executor_layout *layout;
    const weight_placement *placement;
    uint64_t bytes; /* The extents that do not lie within so many are left out. */
    int threads;    /* As in executor_options. */
    /* Unless it is NULL, it runs once, with the session entered, on one of the reading threads
     * while the others read. The session's own stream is left to it. If it fails, the reading
     * stops. */
    moec_status (*meanwhile)(void *context, moec_error *err);
    void *meanwhile_context;
} weight_request;

/* Call it with the session entered. */
MOEC_MUST_USE moec_status cuda_load_weights(const weight_request *request, moec_error *err);

/* Gives the most pinned memory that cuda_load_weights takes. */
uint64_t cuda_weights_pinned_bytes(bool shares_host_memory);

#endif
