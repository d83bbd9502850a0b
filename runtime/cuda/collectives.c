#include "runtime/cuda/collectives.h"

moec_status collectives_open(cuda_collectives *self, const plan_split *split, uint32_t rank,
                             moec_error *err)
{
    self->split = *split;
    self->rank = rank;
    for (plan_axis axis = 0; axis < PLAN_AXES; axis++) {
        if (!split_talks_along(split, axis))
            continue;
        MOEC_TRY(nccl_open(&self->nccl, err));
        self->groups[axis].nccl = &self->nccl;
        if (split_place(split, rank, axis) == 0)
            MOEC_TRY(NCCL_CALL(&self->nccl, err, ncclGetUniqueId, &self->ids.of[axis]));
    }
    return MOEC_OK;
}

moec_status collectives_connect(cuda_collectives *self, moec_error *err)
{
    for (plan_axis axis = 0; axis < PLAN_AXES; axis++) {
        if (!split_talks_along(&self->split, axis))
            continue;
        nccl_communicator communicator = NULL;
        MOEC_TRY(NCCL_CALL(&self->nccl, err, ncclCommInitRank, &communicator,
                           (int)split_size(&self->split, axis), self->ids.of[axis],
                           (int)split_place(&self->split, self->rank, axis)));
        self->groups[axis].communicator = communicator;
    }
    return MOEC_OK;
}

moec_status collectives_queue(const cuda_collectives *self, plan_launch_kind kind,
                              const plan_collective *collective, cuda_stream stream,
                              moec_error *err)
{
    const nccl_library *nccl = &self->nccl;
    nccl_communicator group = self->groups[collective->axis].communicator;
    const void *source = (const void *)(uintptr_t)collective->source;
    void *destination = (void *)(uintptr_t)collective->destination;
    size_t floats = collective->floats;
    int place = (int)split_place(&self->split, self->rank, collective->axis);
    switch (kind) {
    case PLAN_LAUNCH_ALL_REDUCE:
        return NCCL_CALL(nccl, err, ncclAllReduce, source, destination, floats, NCCL_FLOAT32,
                         NCCL_SUM, group, stream);
    case PLAN_LAUNCH_ALL_GATHER:
        return NCCL_CALL(nccl, err, ncclAllGather, source, destination, floats, NCCL_FLOAT32, group,
                         stream);
    case PLAN_LAUNCH_REDUCE_SCATTER:
        return NCCL_CALL(nccl, err, ncclReduceScatter, source, destination, floats, NCCL_FLOAT32,
                         NCCL_SUM, group, stream);
    case PLAN_LAUNCH_SEND:
        return NCCL_CALL(nccl, err, ncclSend, source, floats, NCCL_FLOAT32, place + 1, group,
                         stream);
    default:
        return NCCL_CALL(nccl, err, ncclRecv, destination, floats, NCCL_FLOAT32, place - 1, group,
                         stream);
    }
}

void collectives_finish_capturing(cuda_collectives *self)
{
    pthread_mutex_lock(&self->lock);
    self->is_in_use = true;
    pthread_mutex_unlock(&self->lock);
}

void collectives_close(cuda_collectives *self)
{
    pthread_mutex_lock(&self->lock);
    bool is_orderly = self->is_in_use && !self->is_aborted;
    self->is_in_use = false;
    pthread_mutex_unlock(&self->lock);
    for (plan_axis axis = 0; axis < PLAN_AXES; axis++) {
        const axis_group *group = &self->groups[axis];
        if (group->has_aborter)
            pthread_join(group->aborter, NULL);
        else if (group->communicator && is_orderly)
            self->nccl.ncclCommDestroy(group->communicator);
        else if (group->communicator)
            self->nccl.ncclCommAbort(group->communicator);
    }
    if (self->window)
        self->nccl.ncclMemFree(self->window);
}

moec_status collectives_check(cuda_collectives *self, moec_error *err)
{
    moec_status status = MOEC_OK;
    pthread_mutex_lock(&self->lock);
    for (plan_axis axis = 0; axis < PLAN_AXES && self->is_in_use && !self->is_aborted; axis++) {
        nccl_result state = NCCL_SUCCESS;
        if (self->groups[axis].communicator)
            self->nccl.ncclCommGetAsyncError(self->groups[axis].communicator, &state);
        if (state != NCCL_SUCCESS && state != NCCL_IN_PROGRESS)
            status = nccl_check(&self->nccl, state, "NCCL", err);
    }
    pthread_mutex_unlock(&self->lock);
    return status;
}

static void *abort_group(void *context)
{
    const axis_group *group = context;
    group->nccl->ncclCommAbort(group->communicator);
    return NULL;
}

/* An abort stops its kernels at once, but returns only when the graphs are gone, and they may be
 * stuck in another communicator. So each gets a thread. During capture none does, since it would
 * free a communicator that is being called. */
void collectives_abort(cuda_collectives *self)
{
    pthread_mutex_lock(&self->lock);
    for (plan_axis axis = 0; axis < PLAN_AXES && self->is_in_use && !self->is_aborted; axis++) {
        axis_group *group = &self->groups[axis];
        if (group->communicator)
            group->has_aborter = pthread_create(&group->aborter, NULL, abort_group, group) == 0;
    }
    self->is_aborted = true;
    pthread_mutex_unlock(&self->lock);
}
