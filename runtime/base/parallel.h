/* Runs independent, slow jobs (reading, packing, compiling) on short-lived threads. */
#ifndef MOEC_BASE_PARALLEL_H
#define MOEC_BASE_PARALLEL_H

#include <stddef.h>

#include "runtime/base/error.h"

enum {
    PARALLEL_MAX_WORKERS = 64
};

/* `worker` is below the number of workers, and no two jobs with the same one run at once. */
typedef moec_status parallel_job(void *context, size_t index, int worker, moec_error *err);

/* The processors that this process may run on. */
int parallel_processor_count(void);

/* Hands out indices 0 .. count - 1 in order. After a failure no further job starts, and the
 * failure with the lowest index is returned. Worker 0 is the calling thread. */
MOEC_MUST_USE moec_status parallel_run(parallel_job *job, void *context, size_t count, int workers,
                                       moec_error *err);

#endif
