/* The entry points for streams, events and copies. */
#include <stdlib.h>

#include "tests/standin/driver/calls.h"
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
    return queue(stream,
                 (stream_work){WORK_TO_DEVICE, (void *)(uintptr_t)device, (void *)host, size});
}

cuda_result cuMemcpyDtoHAsync_v2(void *host, cuda_address device, size_t size, cuda_stream stream)
{
    BEGIN(CALL_IN_CONTEXT);
    return queue(stream, (stream_work){WORK_TO_HOST, (void *)(uintptr_t)device, host, size});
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

cuda_result cuEventSynchronize(cuda_event event)
{
    BEGIN(CALL_IN_CONTEXT);
    if (!event->stream)
        return call_refuse("the event was never recorded");
    return call_end(stream_finish(event->stream, event->queued) ? DRIVER_SUCCESS : DRIVER_LOST, 0);
}
