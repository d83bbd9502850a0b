#include "runtime/cuda/staging.h"

#include <inttypes.h>

#include "runtime/base/numbers.h"

enum {
    PIECE_BYTES = STAGING_RING_BYTES / 4,
    PIECE_ALIGNMENT = 64,
};

static moec_status open_relay(cuda_staging *staging, moec_error *err)
{
    const cuda_driver *driver = &staging->session->driver;
    MOEC_TRY(CUDA_CALL(driver, err, cuMemAlloc_v2, &staging->relay_slots,
                       (size_t)STAGING_RELAY_SLOTS * STAGING_RELAY_SLOT_BYTES));
    MOEC_TRY(
        CUDA_CALL(driver, err, cuStreamCreate, &staging->relay_stream, DRIVER_STREAM_NON_BLOCKING));
    return CUDA_CALL(driver, err, cuEventCreate, &staging->relay_event, DRIVER_EVENT_NO_TIMING);
}

static void close_relay(cuda_staging *staging)
{
    if (staging->relay_stream) {
        staging->session->driver.cuStreamSynchronize(staging->relay_stream);
        staging->session->driver.cuStreamDestroy_v2(staging->relay_stream);
    }
    if (staging->relay_event)
        staging->session->driver.cuEventDestroy_v2(staging->relay_event);
    if (staging->relay_slots)
        staging->session->driver.cuMemFree_v2(staging->relay_slots);
}

moec_status staging_open(cuda_staging *staging, const cuda_session *session, uint32_t stages,
                         moec_error *err)
{
    staging->session = session;
    staging->mark_count = EXECUTOR_MAX_MARKS + stages - 1;
    void *ring = NULL;
    MOEC_TRY(CUDA_CALL(&session->driver, err, cuMemHostAlloc, &ring, STAGING_RING_BYTES, 0));
    staging->ring = ring;
    for (uint32_t i = 0; i < staging->mark_count; i++)
        MOEC_TRY(CUDA_CALL(&session->driver, err, cuEventCreate, &staging->mark_events[i],
                           DRIVER_EVENT_NO_TIMING));
    return open_relay(staging, err);
}

void staging_close(cuda_staging *staging)
{
    close_relay(staging);
    for (uint32_t i = 0; i < staging->mark_count; i++)
        if (staging->mark_events[i])
            staging->session->driver.cuEventDestroy_v2(staging->mark_events[i]);
    if (staging->ring)
        staging->session->driver.cuMemFreeHost(staging->ring);
}

static char *ring_at(const cuda_staging *staging, uint64_t position)
{
    return staging->ring + position % STAGING_RING_BYTES;
}

/* The device has finished every copy before `position`. */
static void free_up_to(cuda_staging *staging, uint64_t position)
{
    for (; staging->reads_delivered < staging->reads_queued; staging->reads_delivered++) {
        const staging_read *read = &staging->reads[staging->reads_delivered % STAGING_MAX_READS];
        if (read->position >= position)
            break;
        memcpy(read->destination, ring_at(staging, read->position), read->size);
    }
    staging->freed_position = MOEC_MAX(staging->freed_position, position);
}

/* After this, the relay's stream becomes idle only when everything that has been queued is done. */
static moec_status forward_reads(cuda_staging *staging, moec_error *err)
{
    const cuda_driver *driver = &staging->session->driver;
    MOEC_TRY(CUDA_CALL(driver, err, cuEventRecord, staging->relay_event, staging->session->stream));
    MOEC_TRY(
        CUDA_CALL(driver, err, cuStreamWaitEvent, staging->relay_stream, staging->relay_event, 0));
    for (; staging->reads_forwarded < staging->reads_queued; staging->reads_forwarded++) {
        const staging_read *read = &staging->reads[staging->reads_forwarded % STAGING_MAX_READS];
        if (read->relay_slot)
            MOEC_TRY(CUDA_CALL(driver, err, cuMemcpyDtoHAsync_v2, ring_at(staging, read->position),
                               read->relay_slot, read->size, staging->relay_stream));
    }
    return MOEC_OK;
}

/* A piece never wraps, and comes with a free entry in `reads`. */
static moec_status take_piece(cuda_staging *staging, size_t size, uint64_t *out_position,
                              moec_error *err)
{
    uint64_t position = round_up(staging->taken_position, PIECE_ALIGNMENT);
    if (position % STAGING_RING_BYTES + size > STAGING_RING_BYTES)
        position = round_up(position, STAGING_RING_BYTES);
    if (position + size - staging->freed_position > STAGING_RING_BYTES ||
        staging->reads_queued - staging->reads_delivered == STAGING_MAX_READS) {
        MOEC_TRY(forward_reads(staging, err));
        MOEC_TRY(
            CUDA_CALL(&staging->session->driver, err, cuStreamSynchronize, staging->relay_stream));
        free_up_to(staging, position);
    }
    staging->taken_position = position + size;
    *out_position = position;
    return MOEC_OK;
}

moec_status staging_queue_write(cuda_staging *staging, cuda_address destination, const void *data,
                                size_t size, moec_error *err)
{
    const cuda_session *session = staging->session;
    if (size > 0 && size <= DRIVER_INLINE_COPY_BYTES)
        return CUDA_CALL(&session->driver, err, cuMemcpyHtoDAsync_v2, destination, data, size,
                         session->stream);
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        size_t piece = MOEC_MIN(size - done, (size_t)PIECE_BYTES);
        uint64_t position = 0;
        MOEC_TRY(take_piece(staging, piece, &position, err));
        memcpy(ring_at(staging, position), (const char *)data + done, piece);
        MOEC_TRY(CUDA_CALL(&session->driver, err, cuMemcpyHtoDAsync_v2, destination + done,
                           ring_at(staging, position), piece, session->stream));
    }
    return MOEC_OK;
}

/* Reads take the slots in turn, so one is free once the read that had it last is delivered. */
static cuda_address find_relay_slot(const cuda_staging *staging, size_t size)
{
    if (size > STAGING_RELAY_SLOT_BYTES ||
        staging->reads_queued - staging->reads_delivered >= STAGING_RELAY_SLOTS)
        return 0;
    return staging->relay_slots +
           staging->reads_queued % STAGING_RELAY_SLOTS * STAGING_RELAY_SLOT_BYTES;
}

moec_status staging_queue_read(cuda_staging *staging, cuda_address source, size_t size,
                               void *out_data, moec_error *err)
{
    const cuda_session *session = staging->session;
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        size_t piece = MOEC_MIN(size - done, (size_t)PIECE_BYTES);
        uint64_t position = 0;
        MOEC_TRY(take_piece(staging, piece, &position, err));
        cuda_address slot = find_relay_slot(staging, piece);
        if (slot)
            MOEC_TRY(CUDA_CALL(&session->driver, err, cuMemcpyDtoDAsync_v2, slot, source + done,
                               piece, session->stream));
        else
            MOEC_TRY(CUDA_CALL(&session->driver, err, cuMemcpyDtoHAsync_v2,
                               ring_at(staging, position), source + done, piece, session->stream));
        staging->reads[staging->reads_queued++ % STAGING_MAX_READS] =
            (staging_read){position, piece, (char *)out_data + done, slot};
    }
    return MOEC_OK;
}

moec_status staging_mark(cuda_staging *staging, uint64_t *out_mark, moec_error *err)
{
    if (staging->marks_made - staging->marks_passed == staging->mark_count)
        return moec_fail(err, MOEC_INTERNAL, "more than %u marks are outstanding",
                         staging->mark_count);
    MOEC_TRY(forward_reads(staging, err));
    size_t entry = staging->marks_made % staging->mark_count;
    MOEC_TRY(CUDA_CALL(&staging->session->driver, err, cuEventRecord, staging->mark_events[entry],
                       staging->relay_stream));
    staging->mark_positions[entry] = staging->taken_position;
    *out_mark = staging->marks_made++;
    return MOEC_OK;
}

moec_status staging_wait(cuda_staging *staging, uint64_t mark, moec_error *err)
{
    if (mark >= staging->marks_made)
        return moec_fail(err, MOEC_INTERNAL, "mark %" PRIu64 " was never made", mark);
    if (mark < staging->marks_passed)
        return MOEC_OK;
    size_t entry = mark % staging->mark_count;
    MOEC_TRY(
        CUDA_CALL(&staging->session->driver, err, cuEventSynchronize, staging->mark_events[entry]));
    free_up_to(staging, staging->mark_positions[entry]);
    staging->marks_passed = mark + 1;
    return MOEC_OK;
}
