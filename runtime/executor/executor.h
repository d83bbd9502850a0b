/* What runs a plan's programs: the CPU, a CUDA device, or several ranks.
 *
 * Writes, runs and reads take effect in the order of the calls, but perhaps after they return.
 * One thread at a time may use an executor; it need not always be the same thread. */
#ifndef MOEC_EXECUTOR_EXECUTOR_H
#define MOEC_EXECUTOR_EXECUTOR_H

#include <stdbool.h>

#include "runtime/plan/plan.h"

enum {
    EXECUTOR_NO_PROGRAM = -1,
    /* This many marks may be outstanding at once, and one more for each further stage. */
    EXECUTOR_MAX_MARKS = 4,
    /* A step may run the draft model for each draft, and then five more programs. */
    EXECUTOR_MAX_PROGRAMS = CHAIN_MAX_DRAFTS + 5,
};

/* Indices of programs, in the order in which they run. */
typedef struct {
    uint32_t count;
    int items[EXECUTOR_MAX_PROGRAMS];
} program_list;

#define ONE_PROGRAM(index) (&(program_list){1, {index}})

typedef struct {
    int device;
    int threads;                          /* With 0, there is one for each processor. */
    bool no_overlap;                      /* Treat every launch as PLAN_AFTER_PREVIOUS. */
    struct cuda_collectives *collectives; /* For a part of a plan with several ranks. */
} executor_options;

typedef struct {
    /* One per buffer. The extents of the weights that do not fit theirs are left out. */
    const uint64_t *buffer_bytes;
    const bool *program_used; /* One per program. */
    /* May be NULL. Called on the loading thread; returning false gives MOEC_INTERRUPTED. */
    bool (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
    void *progress_context;
    const struct engine_sizes *sizes; /* buffer_bytes and program_used were made from these. */
    /* These often run together, so they are worth preparing as one. */
    const program_list *joined;
    size_t joined_count;
} executor_layout;

/* What a load takes on the device beside the bytes of its buffers. */
typedef struct {
    uint64_t fixed_bytes;
    uint32_t page_bytes;   /* Each buffer is rounded up to a multiple of this, unless it is 0. */
    uint32_t launch_bytes; /* Each launch of each prepared program takes this much. */
    uint64_t host_bytes;   /* It takes this much of the host's memory beside any weights there. */
} memory_overhead;

/* What a device could keep in the host's memory. */
typedef struct {
    bool is_apart; /* The device has a memory of its own, so that this would gain something. */
    uint64_t available_bytes;
} host_room;

typedef struct executor executor;

typedef void executor_alarm(void *context, moec_status status, const moec_error *cause);

typedef struct {
    /* Allocates every buffer, reads the weights and prepares each program in use. It may be called
     * only once. */
    moec_status (*load)(executor *self, const executor_layout *layout, moec_error *err);
    /* `data` may be reused as soon as this returns. */
    moec_status (*write)(executor *self, uint32_t buffer, uint64_t offset, const void *data,
                         size_t size, moec_error *err);
    moec_status (*run)(executor *self, const program_list *programs, moec_error *err);
    /* `out_data` is filled by the time that a later mark has been waited for. */
    moec_status (*read)(executor *self, uint32_t buffer, uint64_t offset, size_t size,
                        void *out_data, moec_error *err);
    moec_status (*mark)(executor *self, uint64_t *out_mark, moec_error *err);
    /* Returns when everything before the mark is done. Marks are waited for in order. */
    moec_status (*wait)(executor *self, uint64_t mark, moec_error *err);
    /* Drops reads that were not waited for. */
    void (*close)(executor *self);
    /* This is NULL unless the executor can fail between calls. When it does, it calls `alarm` once,
     * on any thread. */
    void (*watch)(executor *self, executor_alarm *alarm, void *context);
} executor_functions;

struct executor {
    const executor_functions *call;
    char device_name[128];
    uint64_t available_bytes; /* The buffers and the overhead may take this much. */
    memory_overhead overhead;
    host_room host;
    double link_bytes_per_s; /* From the host, as timed while the load filled the experts' cache. */
    /* With several ranks: an executor for each replica, which is loaded and closed with this one.
     * This one writes to and runs them all, and reads from the one that the caller names. */
    executor **replicas;
    uint32_t read_replica;
};

/* Each checks that the plan can run here, and allocates nothing large. `plan` must outlive it. */
MOEC_MUST_USE moec_status cpu_executor_open(const plan_file *plan, const executor_options *options,
                                            executor **out_executor, moec_error *err);
MOEC_MUST_USE moec_status cuda_executor_open(const plan_file *plan, const executor_options *options,
                                             executor **out_executor, moec_error *err);

#endif
