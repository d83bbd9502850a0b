#include "runtime/cuda/weights.h"

#include <stdatomic.h>

#include "runtime/base/numbers.h"
#include "runtime/base/parallel.h"

enum {
    MAX_READERS = 16,
    /* Pinning memory is slow too, so a reader is started only for this much work. */
    BYTES_PER_READER = 64 << 20,
};

/* Fills one half of its pinned memory from the file while the device drains the other. */
typedef struct {
    void *pinned;
    cuda_event drained[2];
    size_t extents_read;
} weight_reader;

typedef struct {
    const cuda_session *session;
    const plan_file *plan;
    const executor_layout *layout;
    cuda_address destination;
    size_t half_bytes;
    atomic_uint_least64_t done_bytes;
    weight_reader readers[MAX_READERS];
} weight_load;

static moec_status reader_open(const weight_load *load, weight_reader *reader, moec_error *err)
{
    const cuda_driver *driver = &load->session->driver;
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

static moec_status copy_extent(const weight_load *load, weight_reader *reader, size_t extent,
                               moec_error *err)
{
    const cuda_driver *driver = &load->session->driver;
    const plan_file *plan = load->plan;
    if (!reader->pinned)
        MOEC_TRY(reader_open(load, reader, err));
    size_t half = reader->extents_read % 2;
    char *staged = (char *)reader->pinned + half * load->half_bytes;
    if (reader->extents_read++ >= 2)
        MOEC_TRY(CUDA_CALL(driver, err, cuEventSynchronize, reader->drained[half]));
    MOEC_TRY(plan_read_extent(plan, extent, staged, err));
    MOEC_TRY(CUDA_CALL(driver, err, cuMemcpyHtoDAsync_v2,
                       load->destination + plan->extent_offsets[extent], staged,
                       plan->extents[extent].bytes, load->session->stream));
    return CUDA_CALL(driver, err, cuEventRecord, reader->drained[half], load->session->stream);
}

static moec_status report_progress(const weight_load *load, moec_error *err)
{
    const executor_layout *layout = load->layout;
    if (layout->progress && !layout->progress(layout->progress_context, load->done_bytes,
                                              load->plan->header.weight_bytes))
        return moec_fail(err, MOEC_INTERRUPTED, "interrupted");
    return MOEC_OK;
}

static moec_status extent_job(void *context, size_t extent, int worker, moec_error *err)
{
    weight_load *load = context;
    MOEC_TRY(cuda_session_enter(load->session, err));
    moec_status status = copy_extent(load, &load->readers[worker], extent, err);
    cuda_session_leave(load->session);
    MOEC_TRY(status);
    load->done_bytes += load->plan->extents[extent].bytes;
    return worker == 0 ? report_progress(load, err) : MOEC_OK;
}

static int reader_count(const plan_file *plan, int threads)
{
    int allowed = threads > 0 ? threads : parallel_processor_count();
    uint64_t useful = plan->header.weight_bytes / BYTES_PER_READER + 1;
    return (int)MOEC_MIN(useful, (uint64_t)MOEC_MIN(allowed, MAX_READERS));
}

moec_status cuda_load_weights(const cuda_session *session, const plan_file *plan,
                              cuda_address destination, int threads, const executor_layout *layout,
                              moec_error *err)
{
    const cuda_driver *driver = &session->driver;
    weight_load load = {session, plan, layout, destination};
    for (size_t i = 0; i < plan->extent_count; i++)
        load.half_bytes = MOEC_MAX(load.half_bytes, plan->extents[i].bytes);

    moec_status status =
        parallel_run(extent_job, &load, plan->extent_count, reader_count(plan, threads), err);
    if (status == MOEC_OK)
        status = CUDA_CALL(driver, err, cuStreamSynchronize, session->stream);
    if (status == MOEC_OK)
        status = report_progress(&load, err);
    else
        driver->cuStreamSynchronize(session->stream); /* Copies may still read the pinned memory. */
    for (int i = 0; i < MAX_READERS; i++)
        reader_close(driver, &load.readers[i]);
    return status;
}
