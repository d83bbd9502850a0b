/* The entry points for streams, events and copies. */
#include <stdlib.h>
#include <string.h>

#include "tests/standin/driver/calls.h"
#include "tests/standin/driver/memory.h"
#include "tests/standin/driver/settings.h"
#include "tests/standin/driver/stream.h"

cuda_result cuStreamCreate(cuda_stream *out_stream, unsigned flags)
{
    (void)flags;
    BEGIN(CALL_ALLOCATES);
    *out_stream = must_have(calloc(1, sizeof **out_stream));
    return call_end(DRIVER_SUCCESS, 1);
}

cuda_result cuStreamDestroy_v2(cuda_stream stream)
{
    BEGIN(CALL_RELEASES);
    if (stream->capture) /* Only after an end of capture that was made to fail. */
        bytes_free(&stream->capture->launches);
    free(stream->capture);
    bytes_free(&stream->queue);
    bytes_free(&stream->inline_data);
    free(stream);
    return call_end(DRIVER_SUCCESS, -1);
}

cuda_result cuStreamSynchronize(cuda_stream stream)
{
    BEGIN(CALL_IN_CONTEXT);
    return call_end(stream_finish(stream, stream->queued) ? DRIVER_SUCCESS : DRIVER_LOST, 0);
}

static cuda_result queue(cuda_stream stream, stream_work work)
{
    if (stream->capture)
        return call_refuse("the stand-in captures only kernels");
    stream_queue(stream, work);
    return call_end(DRIVER_SUCCESS, 0);
}

cuda_result cuMemcpyHtoDAsync_v2(cuda_address device, const void *host, size_t size,
                                 cuda_stream stream)
{
    BEGIN(CALL_IN_CONTEXT);
    bool is_inline = size <= DRIVER_INLINE_COPY_BYTES && !memory_touch(host, size, true);
    return queue(stream, (stream_work){WORK_TO_DEVICE, (void *)(uintptr_t)device, (void *)host,
                                       size, .is_inline = is_inline});
}

cuda_result cuMemcpyDtoHAsync_v2(void *host, cuda_address device, size_t size, cuda_stream stream)
{
    BEGIN(CALL_IN_CONTEXT);
    return queue(stream, (stream_work){WORK_TO_HOST, (void *)(uintptr_t)device, host, size});
}

cuda_result cuMemcpyDtoDAsync_v2(cuda_address destination, cuda_address source, size_t size,
                                 cuda_stream stream)
{
    BEGIN(CALL_IN_CONTEXT);
    return queue(stream, (stream_work){WORK_WITHIN_DEVICE, (void *)(uintptr_t)destination,
                                       .size = size, .source = (void *)(uintptr_t)source});
}

cuda_result cuMemsetD8Async(cuda_address device, unsigned char fill, size_t size,
                            cuda_stream stream)
{
    BEGIN(CALL_IN_CONTEXT);
    return queue(stream, (stream_work){WORK_FILL, (void *)(uintptr_t)device, NULL, size, fill});
}

cuda_result cuGraphLaunch(cuda_executable graph, cuda_stream stream)
{
    BEGIN(CALL_IN_CONTEXT);
    if (!graph->has_calls || stream->capture)
        return queue(stream, (stream_work){WORK_GRAPH, .graph = graph});
    /* Other ranks may be waiting for its collectives, so it cannot be put off. */
    stream_queue(stream, (stream_work){WORK_GRAPH, .graph = graph});
    return call_end(stream_finish(stream, stream->queued) ? DRIVER_SUCCESS : DRIVER_LOST, 0);
}

cuda_result cuEventCreate(cuda_event *out_event, unsigned flags)
{
    (void)flags;
    BEGIN(CALL_ALLOCATES);
    *out_event = must_have(calloc(1, sizeof **out_event));
    return call_end(DRIVER_SUCCESS, 1);
}

cuda_result cuEventDestroy_v2(cuda_event event)
{
    BEGIN(CALL_RELEASES);
    free(event);
    return call_end(DRIVER_SUCCESS, -1);
}

cuda_result cuEventRecord(cuda_event event, cuda_stream stream)
{
    BEGIN(CALL_IN_CONTEXT);
    *event = (struct CUevent_st){stream, stream->queued};
    return call_end(DRIVER_SUCCESS, 0);
}

static cuda_result start_branch(cuda_stream origin, cuda_stream branch)
{
    if (origin->is_branch || origin->capture->branch)
        return call_refuse("the stand-in captures one branch at a time");
    origin->capture->branch = branch;
    origin->capture->branch_start = origin->capture->launches.size;
    branch->capture = must_have(calloc(1, sizeof *branch->capture));
    branch->is_branch = true;
    return call_end(DRIVER_SUCCESS, 0);
}

/* A branch may run at any time between its start and its end. So by turns it runs first, where it
 * must not spoil what the others read, and last, where they must not need it. */
static cuda_result end_branch(cuda_graph graph)
{
    const moec_bytes *own = &graph->branch->capture->launches;
    size_t size = graph->launches.size;
    size_t place = (graph->branches++ + settings.seed) % 2 ? graph->branch_start : size;
    must_have(bytes_extend(&graph->launches, own->size));
    memmove(graph->launches.data + place + own->size, graph->launches.data + place, size - place);
    memcpy(graph->launches.data + place, own->data, own->size);
    stream_drop_branch(graph);
    return call_end(DRIVER_SUCCESS, 0);
}

cuda_result cuStreamWaitEvent(cuda_stream stream, cuda_event event, unsigned flags)
{
    (void)flags;
    BEGIN(CALL_IN_CONTEXT);
    if (event->stream && event->stream->capture && !stream->capture)
        return start_branch(event->stream, stream);
    if (event->stream && stream->capture && stream->capture->branch == event->stream)
        return end_branch(stream->capture);
    if (!event->stream)
        return call_refuse("the event was never recorded");
    return queue(stream, (stream_work){WORK_WAIT, .awaited = *event});
}

cuda_result cuEventSynchronize(cuda_event event)
{
    BEGIN(CALL_IN_CONTEXT);
    if (!event->stream)
        return call_refuse("the event was never recorded");
    return call_end(stream_finish(event->stream, event->queued) ? DRIVER_SUCCESS : DRIVER_LOST, 0);
}
