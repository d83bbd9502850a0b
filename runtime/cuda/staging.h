/* Copies between the host and the device that do not wait for the device.
 *
 * Both directions go through one pinned ring, in the stream's order. Waiting for a mark hands the
 * reads before it to their owners and frees that part of the ring. Only a call that finds the ring
 * full waits for the stream. Call these with the session entered.
 *
 * A copy to or from pinned memory holds up the stream for five to ten microseconds, so small ones
 * take other ways. A small write goes straight to the driver. A driver that waited for the stream
 * there would be slower, but still right. A small read is relayed: the stream only copies it to a
 * slot on the device, and a second stream takes it from there while the next step runs. */
#ifndef MOEC_CUDA_STAGING_H
#define MOEC_CUDA_STAGING_H

#include "runtime/cuda/session.h"
#include "runtime/executor/executor.h"

enum {
    STAGING_MAX_MARKS = EXECUTOR_MAX_MARKS + PLAN_MAX_STAGES - 1,
    STAGING_MAX_READS = 1024,
    STAGING_RING_BYTES = 8 << 20,
    STAGING_RELAY_SLOTS = 64,
    STAGING_RELAY_SLOT_BYTES = 8 << 10,
};

/* Positions count every byte that ever went through the ring. */
typedef struct {
    uint64_t position;
    size_t size;
    void *destination;
    cuda_address relay_slot; /* It is 0 unless the read is relayed. */
} staging_read;

typedef struct {
    const cuda_session *session;
    char *ring;
    uint64_t taken_position;
    uint64_t freed_position;
    staging_read reads[STAGING_MAX_READS];
    uint64_t reads_queued;
    uint64_t reads_forwarded;
    uint64_t reads_delivered;
    cuda_address relay_slots;
    cuda_stream relay_stream; /* Marks are made on it too. */
    cuda_event relay_event;
    uint32_t mark_count;
    cuda_event mark_events[STAGING_MAX_MARKS];
    uint64_t mark_positions[STAGING_MAX_MARKS];
    uint64_t marks_made;
    uint64_t marks_passed;
} cuda_staging;

/* Start from {0}. Close it even after a failure, once the stream is idle. */
MOEC_MUST_USE moec_status staging_open(cuda_staging *staging, const cuda_session *session,
                                       uint32_t stages, moec_error *err);
void staging_close(cuda_staging *staging);

/* As in executor_functions. */
MOEC_MUST_USE moec_status staging_queue_write(cuda_staging *staging, cuda_address destination,
                                              const void *data, size_t size, moec_error *err);
MOEC_MUST_USE moec_status staging_queue_read(cuda_staging *staging, cuda_address source,
                                             size_t size, void *out_data, moec_error *err);
MOEC_MUST_USE moec_status staging_mark(cuda_staging *staging, uint64_t *out_mark, moec_error *err);
MOEC_MUST_USE moec_status staging_wait(cuda_staging *staging, uint64_t mark, moec_error *err);

#endif
