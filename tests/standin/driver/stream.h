/* Streams and graphs. Queued work happens as late as it may: when the host waits for it. */
#ifndef MOEC_STANDIN_STREAM_H
#define MOEC_STANDIN_STREAM_H

#include "runtime/base/bytes.h"
#include "runtime/cuda/driver.h"
#include "tests/standin/driver/launch.h"

typedef enum {
    WORK_TO_DEVICE,
    WORK_TO_HOST,
    WORK_WITHIN_DEVICE,
    WORK_FILL,
    WORK_GRAPH,
    WORK_WAIT,
} work_kind;

struct CUevent_st {
    cuda_stream stream;
    uint64_t queued; /* The stream's, when it was recorded. */
};

typedef struct {
    work_kind kind;
    void *device;
    void *host;
    size_t size;
    unsigned char fill;
    const struct CUgraphExec_st *graph;
    bool is_inline;            /* Its data was taken when it was queued, and waits in the stream. */
    const void *source;        /* Of a copy within the device. */
    struct CUevent_st awaited; /* As it was when the wait was queued. */
} stream_work;

struct CUgraph_st {
    moec_bytes launches; /* standin_launch */
    bool has_calls;
    cuda_stream branch;  /* The stream that has joined the capture, or NULL. */
    size_t branch_start; /* The size of `launches` at that time. */
    uint64_t branches;
};

struct CUgraphExec_st {
    moec_bytes launches;
    bool has_calls;
};

struct CUstream_st {
    moec_bytes queue; /* stream_work that is not done yet. */
    moec_bytes inline_data;
    uint64_t queued;
    uint64_t done;
    cuda_graph capture;
    bool is_branch; /* Then `capture` has only its own launches. */
};

void stream_drop_branch(cuda_graph graph);
void stream_queue(cuda_stream stream, stream_work work);

/* Does the first `count` pieces of work that were ever queued. Reports a fault and returns false.
 */
bool stream_finish(cuda_stream stream, uint64_t count);

#endif
