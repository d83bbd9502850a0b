/* A registration that fails can leave its communicator aborted, and all ranks must take part in it.
 * So it is tried on a copy of the communicator, and the ranks use the original to agree whether to
 * try, and whether the copy then takes its place. */
#include "runtime/cuda/windows.h"

#include "runtime/base/numbers.h"

enum {
    WINDOW_GRAIN = 4096
};

typedef struct {
    cuda_collectives *collectives;
    const cuda_session *session;
    size_t bytes;
    cuda_address ballot; /* These two are one float each. */
    float *objections;
} window_setup;

/* `*inout_agrees` stays true only if it is true on every rank of the group. */
static moec_status vote(const window_setup *setup, nccl_communicator group, bool *inout_agrees,
                        moec_error *err)
{
    const cuda_driver *driver = &setup->session->driver;
    cuda_stream stream = setup->session->stream;
    void *ballot = (void *)(uintptr_t)setup->ballot;
    *setup->objections = *inout_agrees ? 0 : 1;
    MOEC_TRY(CUDA_CALL(driver, err, cuMemcpyHtoDAsync_v2, setup->ballot, setup->objections,
                       sizeof(float), stream));
    MOEC_TRY(NCCL_CALL(&setup->collectives->nccl, err, ncclAllReduce, ballot, ballot, 1,
                       NCCL_FLOAT32, NCCL_SUM, group, stream));
    MOEC_TRY(CUDA_CALL(driver, err, cuMemcpyDtoHAsync_v2, setup->objections, setup->ballot,
                       sizeof(float), stream));
    MOEC_TRY(CUDA_CALL(driver, err, cuStreamSynchronize, stream));
    *inout_agrees = *setup->objections == 0;
    return MOEC_OK;
}

/* NULL unless the copy has the window. Where the links do not suit one, NCCL succeeds without it.
 * A communicator drops its windows when it ends. */
static nccl_communicator copy_with_window(const window_setup *setup, plan_axis axis)
{
    const cuda_collectives *collectives = setup->collectives;
    const nccl_library *nccl = &collectives->nccl;
    int place = (int)split_place(&collectives->split, collectives->rank, axis);
    nccl_communicator copy = NULL;
    nccl_window window = NULL;
    if (nccl->ncclCommSplit(collectives->groups[axis].communicator, 0, place, &copy, NULL) !=
        NCCL_SUCCESS)
        return NULL;
    if (nccl->ncclCommWindowRegister(copy, collectives->window, setup->bytes, &window,
                                     NCCL_WINDOW_SYMMETRIC) == NCCL_SUCCESS &&
        window)
        return copy;
    nccl->ncclCommAbort(copy);
    return NULL;
}

static moec_status try_along(const window_setup *setup, plan_axis axis, moec_error *err)
{
    const nccl_library *nccl = &setup->collectives->nccl;
    nccl_communicator *group = &setup->collectives->groups[axis].communicator;
    bool works = setup->collectives->window != NULL;
    MOEC_TRY(vote(setup, *group, &works, err));
    if (!works)
        return MOEC_OK;
    nccl_communicator copy = copy_with_window(setup, axis);
    works = copy != NULL;
    moec_status status = vote(setup, *group, &works, err);
    if (status == MOEC_OK && works) {
        nccl->ncclCommDestroy(*group);
        *group = copy;
    } else if (copy) {
        nccl->ncclCommAbort(copy);
    }
    return status;
}

moec_status windows_open(cuda_collectives *collectives, const cuda_session *session, uint64_t bytes,
                         moec_error *err)
{
    const nccl_library *nccl = &collectives->nccl;
    window_setup setup = {collectives, session, round_up(MOEC_MAX(bytes, 1), WINDOW_GRAIN)};
    if (nccl->ncclCommWindowRegister &&
        nccl->ncclMemAlloc(&collectives->window, setup.bytes) != NCCL_SUCCESS)
        collectives->window = NULL;
    MOEC_TRY(CUDA_CALL(&session->driver, err, cuMemAlloc_v2, &setup.ballot, sizeof(float)));
    moec_status status = CUDA_CALL(&session->driver, err, cuMemHostAlloc,
                                   (void **)&setup.objections, sizeof(float), 0);
    for (plan_axis axis = 0; axis < PLAN_AXES && status == MOEC_OK; axis++)
        if (axis != PLAN_AXIS_STAGE && collectives->groups[axis].communicator)
            status = try_along(&setup, axis, err);
    if (setup.objections)
        session->driver.cuMemFreeHost(setup.objections);
    session->driver.cuMemFree_v2(setup.ballot);
    return status;
}
