#include "tests/standin/driver/stream.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "tests/standin/driver/memory.h"
#include "tests/standin/driver/settings.h"

static bool run_graph(const struct CUgraphExec_st *graph)
{
    const standin_launch *launches = (const standin_launch *)graph->launches.data;
    size_t count = graph->launches.size / sizeof *launches;
    standin_module **modules = must_have(calloc(count + 1, sizeof(standin_module *)));
    size_t kernels = 0;
    for (size_t i = 0; i < count; i++)
        if (launches[i].module)
            modules[kernels++] = launches[i].module;
    bool sound = modules_prepare(modules, kernels);
    free(modules);
    for (size_t i = 0; sound && i < count; i++) {
        sound =
            launches[i].module ? launch_run(&launches[i]) : launches[i].call(launches[i].arguments);
        if (!sound)
            report("that was launch %zu of its graph, counted from 0", i);
    }
    return sound;
}

static bool is_on_device(const char *work, const void *address, size_t size)
{
    if (memory_touch(address, size, false))
        return true;
    report("out of bounds: a %s of %zu bytes at %s", work, size, memory_describe(address));
    return false;
}

static bool is_pinned(const void *address, size_t size)
{
    if (memory_touch(address, size, true))
        return true;
    report("the host memory of a copy is not pinned, or was freed before the copy was done");
    return false;
}

static bool has_sound_addresses(const stream_work *work)
{
    if (!is_on_device("copy", work->device, work->size))
        return false;
    if (work->kind == WORK_WITHIN_DEVICE)
        return is_on_device("copy", work->source, work->size);
    return work->kind == WORK_FILL || work->is_inline || is_pinned(work->host, work->size);
}

/* The other stream may get ahead of the one that waits for it, so at times it runs to its end. */
static bool await(struct CUevent_st event)
{
    bool gets_ahead = mix_bits(event.queued + settings.seed) % 2;
    return stream_finish(event.stream, gets_ahead ? event.stream->queued : event.queued);
}

static bool do_work(const stream_work *work)
{
    if (work->kind == WORK_GRAPH)
        return run_graph(work->graph);
    if (work->kind == WORK_WAIT)
        return await(work->awaited);
    if (!has_sound_addresses(work))
        return false;
    if (work->kind == WORK_FILL)
        memset(work->device, work->fill, work->size);
    else if (work->kind == WORK_TO_DEVICE)
        memcpy(work->device, work->host, work->size);
    else if (work->kind == WORK_TO_HOST)
        memcpy(work->host, work->device, work->size);
    else
        memcpy(work->device, work->source, work->size);
    return true;
}

bool standin_check_range(const void *address, size_t size)
{
    return is_on_device("collective", address, size);
}

void stream_drop_branch(cuda_graph graph)
{
    bytes_free(&graph->branch->capture->launches);
    free(graph->branch->capture);
    graph->branch->capture = NULL;
    graph->branch->is_branch = false;
    graph->branch = NULL;
}

void stream_queue(cuda_stream stream, stream_work work)
{
    memcpy(must_have(bytes_extend(&stream->queue, sizeof work)), &work, sizeof work);
    if (work.is_inline)
        memcpy(must_have(bytes_extend(&stream->inline_data, work.size)), work.host, work.size);
    stream->queued++;
}

static void drop_front(moec_bytes *bytes, size_t size)
{
    if (size == 0)
        return;
    memmove(bytes->data, bytes->data + size, bytes->size - size);
    bytes_truncate(bytes, bytes->size - size);
}

bool stream_finish(cuda_stream stream, uint64_t count)
{
    if (count <= stream->done)
        return true;
    stream_work *queue = (stream_work *)stream->queue.data;
    size_t due = count - stream->done;
    size_t inline_bytes = 0;
    for (size_t i = 0; i < due; i++) {
        if (queue[i].is_inline) {
            queue[i].host = stream->inline_data.data + inline_bytes;
            inline_bytes += queue[i].size;
        }
        if (!do_work(&queue[i]))
            return false;
    }
    drop_front(&stream->queue, due * sizeof *queue);
    drop_front(&stream->inline_data, inline_bytes);
    stream->done = count;
    return true;
}
