/* The entry points for modules, launches and graphs. A function is its module. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/standin/driver/calls.h"
#include "tests/standin/driver/settings.h"
#include "tests/standin/driver/stream.h"

enum {
    MAX_GRID_Y_OR_Z = 65535
};

static atomic_int graphs_with_calls;

cuda_result cuModuleLoadData(cuda_module *out_module, const void *cubin)
{
    BEGIN(CALL_ALLOCATES);
    standin_module *module = must_have(malloc(sizeof *module));
    if (!module_open(module, cubin)) {
        free(module);
        return call_end(DRIVER_INVALID_IMAGE, 0);
    }
    *out_module = (cuda_module)module;
    return call_end(DRIVER_SUCCESS, 1);
}

cuda_result cuModuleUnload(cuda_module module)
{
    BEGIN(CALL_RELEASES);
    module_close((standin_module *)module);
    free(module);
    return call_end(DRIVER_SUCCESS, -1);
}

cuda_result cuModuleGetFunction(cuda_function *out_function, cuda_module module, const char *symbol)
{
    BEGIN(CALL_IN_CONTEXT);
    if (strcmp(((standin_module *)module)->symbol, symbol) != 0)
        return call_refuse("the cubin has no such entry point");
    *out_function = (cuda_function)module;
    return call_end(DRIVER_SUCCESS, 0);
}

cuda_result cuFuncSetAttribute(cuda_function function, unsigned attribute, int value)
{
    BEGIN(CALL_IN_CONTEXT);
    if (attribute == DRIVER_FUNCTION_CARVEOUT)
        return call_end(DRIVER_SUCCESS, 0);
    if (attribute != DRIVER_FUNCTION_SHARED_BYTES || (unsigned)value > device_shared_bytes())
        return call_refuse("an unknown attribute, or more shared memory than the device has");
    ((standin_module *)function)->max_shared_bytes = value;
    return call_end(DRIVER_SUCCESS, 0);
}

static bool ends_in_kernel(const struct CUgraph_st *graph)
{
    const moec_bytes *launches = &graph->launches;
    return launches->size > 0 &&
           ((const standin_launch *)(launches->data + launches->size))[-1].module;
}

static const char *why_not_launch(const cuda_launch_config *config, const standin_module *module)
{
    if (!config->stream->capture)
        return "the stand-in runs kernels only in graphs";
    if (config->block[0] == 0 || config->block[0] % STANDIN_LANES != 0 || config->block[1] != 1 ||
        config->block[2] != 1)
        return "the stand-in runs only one-dimensional blocks of whole warps";
    if (config->block[0] > module->max_threads)
        return "more threads than the kernel's launch bounds";
    if (config->grid[0] == 0 || config->grid[1] == 0 || config->grid[2] == 0 ||
        config->grid[1] > MAX_GRID_Y_OR_Z || config->grid[2] > MAX_GRID_Y_OR_Z)
        return "the grid is empty or too large";
    if (config->shared_bytes > module->max_shared_bytes)
        return "more shared memory than the function's attribute allows";
    if (module->argument_bytes > PLAN_MAX_ARGUMENT_BYTES)
        return "more bytes of arguments than a plan holds";
    for (unsigned i = 0; i < config->attribute_count; i++)
        if (config->attributes[i].id != DRIVER_LAUNCH_OVERLAPS || settings.capability < 90 ||
            !ends_in_kernel(config->stream->capture))
            return "the only attribute known is an overlap, from sm_90 and after a kernel";
    return NULL;
}

static void record_grid(const standin_module *module, const unsigned *grid)
{
    FILE *file = settings.grids ? fopen(settings.grids, "ae") : NULL;
    if (file) {
        fprintf(file, "%s %u %u %u\n", module->symbol, grid[0], grid[1], grid[2]);
        fclose(file);
    }
}

cuda_result cuLaunchKernelEx(const cuda_launch_config *config, cuda_function function,
                             void **parameters, void **extra)
{
    (void)extra;
    BEGIN(CALL_IN_CONTEXT);
    standin_module *module = (standin_module *)function;
    const char *refusal = why_not_launch(config, module);
    if (refusal)
        return call_refuse(refusal);
    standin_launch *launch =
        must_have(bytes_extend(&config->stream->capture->launches, sizeof *launch));
    record_grid(module, config->grid);
    launch->module = module;
    memcpy(launch->grid, config->grid, sizeof launch->grid);
    launch->threads = config->block[0];
    launch->shared_bytes = config->shared_bytes;
    launch->overlaps = config->attribute_count > 0 && config->attributes[0].value.overlaps;
    memcpy(launch->arguments, parameters[0], module->argument_bytes);
    return call_end(DRIVER_SUCCESS, 0);
}

cuda_result standin_capture_call(cuda_stream stream, host_call *call, const void *arguments,
                                 size_t size)
{
    BEGIN(CALL_IN_CONTEXT);
    if (!stream->capture)
        return call_refuse("the stand-in runs collectives only in graphs");
    standin_launch *launch = must_have(bytes_extend(&stream->capture->launches, sizeof *launch));
    launch->call = call;
    memcpy(launch->arguments, arguments, size);
    stream->capture->has_calls = true;
    return call_end(DRIVER_SUCCESS, 0);
}

int standin_graphs_with_calls(void)
{
    return graphs_with_calls;
}

cuda_result cuStreamBeginCapture_v2(cuda_stream stream, unsigned mode)
{
    (void)mode;
    BEGIN(CALL_IN_CONTEXT);
    if (stream->capture)
        return call_refuse("the stream is being captured already");
    stream->capture = must_have(calloc(1, sizeof *stream->capture));
    return call_end(DRIVER_SUCCESS, 0);
}

cuda_result cuStreamEndCapture(cuda_stream stream, cuda_graph *out_graph)
{
    BEGIN(CALL_IN_CONTEXT);
    if (!stream->capture)
        return call_refuse("the stream is not being captured");
    if (stream->capture->branch) {
        stream_drop_branch(stream->capture);
        return call_refuse("a branch of the capture has not been waited for");
    }
    *out_graph = stream->capture;
    stream->capture = NULL;
    return call_end(DRIVER_SUCCESS, 1);
}

cuda_result cuGraphInstantiateWithFlags(cuda_executable *out_executable, cuda_graph graph,
                                        unsigned long long flags)
{
    (void)flags;
    BEGIN(CALL_ALLOCATES);
    *out_executable = must_have(calloc(1, sizeof **out_executable));
    bytes_append(&(*out_executable)->launches, bytes_text(&graph->launches), graph->launches.size);
    must_have((*out_executable)->launches.data);
    (*out_executable)->has_calls = graph->has_calls;
    graphs_with_calls += graph->has_calls;
    return call_end(DRIVER_SUCCESS, 1);
}

cuda_result cuGraphUpload(cuda_executable executable, cuda_stream stream)
{
    (void)executable;
    (void)stream;
    BEGIN(CALL_ALLOCATES);
    return call_end(DRIVER_SUCCESS, 0);
}

cuda_result cuGraphDestroy(cuda_graph graph)
{
    BEGIN(CALL_RELEASES);
    bytes_free(&graph->launches);
    free(graph);
    return call_end(DRIVER_SUCCESS, -1);
}

cuda_result cuGraphExecDestroy(cuda_executable executable)
{
    BEGIN(CALL_RELEASES);
    graphs_with_calls -= executable->has_calls;
    bytes_free(&executable->launches);
    free(executable);
    return call_end(DRIVER_SUCCESS, -1);
}
