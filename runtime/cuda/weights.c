#include "runtime/cuda/weights.h"

#include <stdatomic.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/base/parallel.h"

enum {
    MAX_READERS = 16,
    /* Where the device uses the host's memory, pinned memory comes out of the budget, and four
     * readers are enough to keep a disk busy. */
    MAX_READERS_IN_SHARED_MEMORY = 4,
    /* Pinning memory is slow too, so a reader is started only for this much work. */
    BYTES_PER_READER = 64 << 20,
    /* The system caches a file in pieces of up to this size, and drops only whole ones. */
    CACHE_PIECE_BYTES = 2 << 20,
};

/* Fills one half of its pinned memory from the file while the device drains the other. */
typedef struct {
    void *pinned;
    cuda_event drained[2];
    size_t extents_read;
} weight_reader;

typedef struct {
    const weight_request *request;
    const cuda_driver *driver;
    cuda_stream stream;
    size_t half_bytes;
    size_t extent_count;
    atomic_uint_least64_t done_bytes;
    weight_reader readers[MAX_READERS];
} weight_load;

static int most_readers(bool shares_host_memory)
{
    return shares_host_memory ? MAX_READERS_IN_SHARED_MEMORY : MAX_READERS;
}

uint64_t cuda_weights_pinned_bytes(bool shares_host_memory)
{
    return (uint64_t)most_readers(shares_host_memory) * 2 * PLAN_MAX_EXTENT_BYTES;
}

static moec_status reader_open(const weight_load *load, weight_reader *reader, moec_error *err)
{
    const cuda_driver *driver = load->driver;
    MOEC_TRY(CUDA_CALL(driver, err, cuMemHostAlloc, &reader->pinned, 2 * load->half_bytes, 0));
    for (int half = 0; half < 2; half++)
        MOEC_TRY(
            CUDA_CALL(driver, err, cuEventCreate, &reader->drained[half], DRIVER_EVENT_NO_TIMING));
    return MOEC_OK;
}

static void reader_close(const cuda_driver *driver, const weight_reader *reader)
{
    for (int half = 0; half < 2; half++)
        if (reader->drained[half])
            driver->cuEventDestroy_v2(reader->drained[half]);
    if (reader->pinned)
        driver->cuMemFreeHost(reader->pinned);
}

/* Where weights end up in the host's memory, the system's cache of the file is a second copy. */
static void drop_second_copy(const weight_request *request, uint64_t offset, uint64_t bytes)
{
    if (!request->session->facts.shares_host_memory && !request->placement->mapping)
        return;
    uint64_t lead = MOEC_MIN(offset, (uint64_t)CACHE_PIECE_BYTES);
    plan_uncache_weights(request->plan, offset - lead, lead + bytes);
}

static moec_status distribute(const weight_load *load, const char *staged, uint64_t offset,
                              uint64_t bytes, moec_error *err)
{
    const weight_placement *placement = load->request->placement;
    for (uint64_t done = 0; done < bytes;) {
        placed_run run = placement_run_at(placement, offset + done, bytes - done);
        if (!run.on_host)
            MOEC_TRY(CUDA_CALL(load->driver, err, cuMemcpyHtoDAsync_v2, run.on_card, staged + done,
                               run.bytes, load->stream));
        else if (!placement->maps_file)
            memcpy(run.on_host, staged + done, run.bytes);
        done += run.bytes;
    }
    return MOEC_OK;
}

static moec_status copy_extent(weight_load *load, weight_reader *reader, size_t extent,
                               moec_error *err)
{
    const cuda_driver *driver = load->driver;
    const plan_file *plan = load->request->plan;
    uint64_t offset = plan->extent_offsets[extent];
    uint64_t bytes = plan->extents[extent].bytes;
    if (!reader->pinned)
        MOEC_TRY(reader_open(load, reader, err));
    size_t half = reader->extents_read % 2;
    char *staged = (char *)reader->pinned + half * load->half_bytes;
    if (reader->extents_read++ >= 2)
        MOEC_TRY(CUDA_CALL(driver, err, cuEventSynchronize, reader->drained[half]));
    MOEC_TRY(plan_read_extent(plan, extent, staged, err));
    MOEC_TRY(distribute(load, staged, offset, bytes, err));
    MOEC_TRY(CUDA_CALL(driver, err, cuEventRecord, reader->drained[half], load->stream));
    drop_second_copy(load->request, offset, bytes);
    load->done_bytes += bytes;
    return MOEC_OK;
}

static moec_status report_progress(const weight_load *load, moec_error *err)
{
    const executor_layout *layout = load->request->layout;
    if (layout->progress &&
        !layout->progress(layout->progress_context, load->done_bytes,
                          load->request->plan->extent_offsets[load->extent_count]))
        return moec_fail(err, MOEC_INTERRUPTED, "interrupted");
    return MOEC_OK;
}

/* Job 0 is the caller's, and job 1 + i is extent i. */
static moec_status run_job(void *context, size_t index, int worker, moec_error *err)
{
    weight_load *load = context;
    const weight_request *request = load->request;
    if (index == 0 && !request->meanwhile)
        return MOEC_OK;
    MOEC_TRY(cuda_session_enter(request->session, err));
    moec_status status = index == 0 ? request->meanwhile(request->meanwhile_context, err)
                                    : copy_extent(load, &load->readers[worker], index - 1, err);
    cuda_session_leave(request->session);
    MOEC_TRY(status);
    return worker == 0 ? report_progress(load, err) : MOEC_OK;
}

static int reader_count(const weight_request *request)
{
    int allowed = request->threads > 0 ? request->threads : parallel_processor_count();
    allowed = MOEC_MIN(allowed, most_readers(request->session->facts.shares_host_memory));
    uint64_t useful = request->plan->header.weight_bytes / BYTES_PER_READER + 1;
    return (int)MOEC_MIN(useful, (uint64_t)allowed);
}

moec_status cuda_load_weights(const weight_request *request, moec_error *err)
{
    const plan_file *plan = request->plan;
    const cuda_driver *driver = &request->session->driver;
    weight_load load = {request, driver};
    load.extent_count = plan_extents_within(plan, request->bytes);
    for (size_t i = 0; i < load.extent_count; i++)
        load.half_bytes = MOEC_MAX(load.half_bytes, plan->extents[i].bytes);
    MOEC_TRY(CUDA_CALL(driver, err, cuStreamCreate, &load.stream, DRIVER_STREAM_NON_BLOCKING));

    moec_status status =
        parallel_run(run_job, &load, 1 + load.extent_count, reader_count(request), err);
    if (status == MOEC_OK)
        status = CUDA_CALL(driver, err, cuStreamSynchronize, load.stream);
    if (status == MOEC_OK)
        status = report_progress(&load, err);
    else
        driver->cuStreamSynchronize(load.stream); /* Copies may still read the pinned memory. */
    for (int i = 0; i < MAX_READERS; i++)
        reader_close(driver, &load.readers[i]);
    driver->cuStreamDestroy_v2(load.stream);
    drop_second_copy(request, 0, plan->header.weight_bytes);
    return status;
}
