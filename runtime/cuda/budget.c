#include "runtime/cuda/budget.h"

#include "runtime/base/host.h"
#include "runtime/base/numbers.h"
#include "runtime/cuda/staging.h"
#include "runtime/cuda/weights.h"

/* The driver does not say beforehand what it will take, so the first three are upper estimates.
 * bench/start.py holds them against a real device. */
enum {
    CODE_BYTES = 64 << 20,
    GRAPH_BYTES_PER_LAUNCH = 8 << 10,
    ALLOCATION_PAGE_BYTES = 2 << 20,
    /* This much of the free memory is left alone. Where that is the host's memory, so is a
     * sixteenth of it. */
    SPARE_BYTES = 64 << 20,
    /* Pinned memory never gives way, so the host keeps this and a sixteenth for all else. */
    SPARE_HOST_BYTES = 1 << 30,
    HOST_TABLE_BYTES = 128 << 20, /* The plan's metadata, the tokenizer and the graphs. */
    NCCL_BYTES = 512 << 20,
    NCCL_COMMUNICATOR_BYTES = 512 << 20,
};

/* NCCL sizes its buffers by the links that it finds, so this is an estimate too. */
static uint64_t nccl_bytes(const plan_split *split)
{
    uint64_t communicators = 0;
    for (plan_axis axis = 0; axis < PLAN_AXES; axis++)
        communicators += split_talks_along(split, axis);
    return communicators == 0 ? 0 : NCCL_BYTES + communicators * NCCL_COMMUNICATOR_BYTES;
}

memory_overhead cuda_overhead(bool shares_host_memory, const plan_split *split)
{
    uint64_t pinned_bytes = STAGING_RING_BYTES + cuda_weights_pinned_bytes(shares_host_memory);
    return (memory_overhead){
        .fixed_bytes = CODE_BYTES + nccl_bytes(split) + (shares_host_memory ? pinned_bytes : 0),
        .page_bytes = ALLOCATION_PAGE_BYTES,
        .launch_bytes = GRAPH_BYTES_PER_LAUNCH,
        .host_bytes = pinned_bytes + HOST_TABLE_BYTES,
    };
}

host_room cuda_host_room(bool shares_host_memory)
{
    uint64_t available = host_available_bytes("");
    available -= MOEC_MIN(available, available / 16 + SPARE_HOST_BYTES);
    return (host_room){!shares_host_memory, available};
}

moec_status cuda_available_bytes(const cuda_session *session, uint64_t *out_bytes, moec_error *err)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    if (session->facts.shares_host_memory) {
        /* The driver would count cached files as used, though they give way. */
        free_bytes = host_available_bytes("");
        free_bytes -= free_bytes / 16;
    } else {
        MOEC_TRY(CUDA_CALL(&session->driver, err, cuMemGetInfo_v2, &free_bytes, &total_bytes));
    }
    *out_bytes = free_bytes - MOEC_MIN(free_bytes, (size_t)SPARE_BYTES);
    return MOEC_OK;
}
