/* One rank's NCCL communicators: one for each axis along which it has neighbours. */
#ifndef MOEC_CUDA_COLLECTIVES_H
#define MOEC_CUDA_COLLECTIVES_H

#include <pthread.h>

#include "runtime/cuda/nccl.h"
#include "runtime/plan/split.h"

/* The first rank along an axis makes the id, and the others need a copy. */
typedef struct {
    nccl_id of[PLAN_AXES];
} collective_ids;

typedef struct {
    const nccl_library *nccl;
    nccl_communicator communicator;
    pthread_t aborter;
    bool has_aborter;
} axis_group;

/* Start from COLLECTIVES_AT_FIRST. */
typedef struct cuda_collectives {
    pthread_mutex_t lock;
    bool is_in_use; /* Every graph is captured, and the communicators are not being closed. */
    bool is_aborted;
    nccl_library nccl;
    plan_split split;
    uint32_t rank;
    collective_ids ids;
    axis_group groups[PLAN_AXES];
    void *window; /* From windows.h. May be NULL. */
} cuda_collectives;

#define COLLECTIVES_AT_FIRST                                                                       \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER                                                          \
    }

/* Opens NCCL if the split needs it, and makes the ids that are this rank's to make. */
MOEC_MUST_USE moec_status collectives_open(cuda_collectives *self, const plan_split *split,
                                           uint32_t rank, moec_error *err);

/* Call the next four with the session entered. This one returns when the neighbours have called it
 * too, with the same ids. */
MOEC_MUST_USE moec_status collectives_connect(cuda_collectives *self, moec_error *err);
/* The addresses in `collective` must be filled in. */
MOEC_MUST_USE moec_status collectives_queue(const cuda_collectives *self, plan_launch_kind kind,
                                            const plan_collective *collective, cuda_stream stream,
                                            moec_error *err);
void collectives_finish_capturing(cuda_collectives *self);
/* Call this after the graphs are destroyed, since NCCL waits for that. It frees the window. */
void collectives_close(cuda_collectives *self);

/* Reports a fault that NCCL has met in the background, such as a broken network. Any thread may
 * call it. */
MOEC_MUST_USE moec_status collectives_check(cuda_collectives *self, moec_error *err);
/* Ends the collectives that wait for a rank which will never come. Any thread may call it. */
void collectives_abort(cuda_collectives *self);

#endif
