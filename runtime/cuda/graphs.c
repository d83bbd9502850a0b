#include "runtime/cuda/graphs.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"

/* Kernels that ask for different splits of L1 and shared memory cannot be resident together, which
 * dependent launch needs. So all ask for the same. */
enum {
    CARVEOUT_PERCENT = 100
};

static moec_status load_kernel(const cuda_graphs *graphs, uint32_t index, moec_error *err)
{
    const cuda_driver *driver = &graphs->session->driver;
    const plan_file *plan = graphs->plan;
    const plan_kernel *kernel = &plan->kernels[index];
    loaded_kernel *loaded = &graphs->kernels[index];
    if (loaded->module)
        return MOEC_OK;
    MOEC_TRY(CUDA_CALL(driver, err, cuModuleLoadData, &loaded->module,
                       (const char *)plan->cubins.data + kernel->cubin_offset));
    MOEC_TRY(CUDA_CALL(driver, err, cuModuleGetFunction, &loaded->function, loaded->module,
                       plan->strings + kernel->symbol));
    MOEC_TRY(CUDA_CALL(driver, err, cuFuncSetAttribute, loaded->function,
                       DRIVER_FUNCTION_SHARED_BYTES, (int)kernel->shared_bytes));
    return CUDA_CALL(driver, err, cuFuncSetAttribute, loaded->function, DRIVER_FUNCTION_CARVEOUT,
                     CARVEOUT_PERCENT);
}

static moec_status name_kernel(const plan_file *plan, const plan_launch *launch, moec_status status,
                               moec_error *err)
{
    if (status != MOEC_OK)
        moec_error_prefix(err, "kernel %s", plan->strings + plan->kernels[launch->kernel].name);
    return status;
}

static bool is_used(const cuda_graphs *graphs, const plan_launch *launch)
{
    return launch->use == PLAN_USE_ALWAYS || graphs->placement->hosting.experts > 0;
}

static moec_status open_side_stream(cuda_graphs *graphs, moec_error *err)
{
    const cuda_driver *driver = &graphs->session->driver;
    if (graphs->side_stream)
        return MOEC_OK;
    MOEC_TRY(
        CUDA_CALL(driver, err, cuStreamCreate, &graphs->side_stream, DRIVER_STREAM_NON_BLOCKING));
    return CUDA_CALL(driver, err, cuEventCreate, &graphs->side_event, DRIVER_EVENT_NO_TIMING);
}

static moec_status load_kernels(cuda_graphs *graphs, int index, moec_error *err)
{
    const plan_file *plan = graphs->plan;
    const plan_program *program = &plan->programs[index];
    for (uint32_t i = 0; i < program->launch_count; i++) {
        const plan_launch *launch = &plan->launches[program->first_launch + i];
        if (launch->kind != PLAN_LAUNCH_KERNEL || !is_used(graphs, launch))
            continue;
        MOEC_TRY(name_kernel(plan, launch, load_kernel(graphs, launch->kernel, err), err));
        if (launch->use == PLAN_USE_BESIDE)
            MOEC_TRY(open_side_stream(graphs, err));
    }
    return MOEC_OK;
}

/* Weights may have moved, and the experts' cache is null unless it is in use. */
static void link_arguments(const cuda_graphs *graphs, const plan_launch *launch,
                           char *out_arguments)
{
    const plan_file *plan = graphs->plan;
    plan_link_arguments(plan, launch, graphs->buffer_addresses, out_arguments);
    for (uint32_t i = 0; i < launch->relocation_count; i++) {
        const plan_relocation *relocation = &plan->relocations[launch->first_relocation + i];
        uint32_t role = plan->buffers[relocation->buffer].role;
        uint64_t address = 0;
        if (role == PLAN_BUFFER_WEIGHTS)
            address = placement_address(graphs->placement, relocation->offset);
        else if (role != PLAN_BUFFER_EXPERT_CACHE || graphs->buffer_bytes[relocation->buffer] > 0)
            continue;
        memcpy(out_arguments + relocation->argument_offset, &address, sizeof address);
    }
}

/* Where in the graph a launch goes. */
typedef struct {
    const plan_program *program;
    bool follows_kernel; /* And nothing else, so that it may overlap that one. */
    bool has_branch;
} capture_point;

static moec_status queue_launch(const cuda_graphs *graphs, const plan_launch *launch,
                                const capture_point *point, moec_error *err)
{
    const plan_kernel *kernel = &graphs->plan->kernels[launch->kernel];
    cuda_launch_attribute attributes[2] = {{0}};
    cuda_launch_config config = {
        .grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
        .block = {kernel->threads, 1, 1},
        .shared_bytes = kernel->shared_bytes,
        .stream = launch->use == PLAN_USE_BESIDE ? graphs->side_stream : graphs->session->stream,
        .attributes = attributes,
    };
    if (launch->most_blocks > 0)
        config.grid[0] = MOEC_MIN(launch->most_blocks, graphs->session->facts.multiprocessors);
    if (launch->dependency == PLAN_OVERLAPS_PREVIOUS && point->follows_kernel &&
        !graphs->no_overlap)
        attributes[config.attribute_count++] =
            (cuda_launch_attribute){.id = DRIVER_LAUNCH_OVERLAPS, .value.overlaps = 1};
    if (launch->cluster_size > 1)
        attributes[config.attribute_count++] = (cuda_launch_attribute){
            .id = DRIVER_LAUNCH_CLUSTER, .value.cluster = {launch->cluster_size, 1, 1}};

    _Alignas(16) char arguments[PLAN_MAX_ARGUMENT_BYTES] = {0};
    if (point->program->kind == PLAN_PROGRAM_PROBE) { /* It reads whatever the card's buffer has. */
        config.grid[0] =
            MOEC_MAX(hosting_probe_blocks(launch, graphs->buffer_bytes[PLAN_BUFFER_WEIGHTS]), 1);
        plan_link_arguments(graphs->plan, launch, graphs->buffer_addresses, arguments);
    } else {
        link_arguments(graphs, launch, arguments);
    }
    void *parameters[] = {arguments};
    return CUDA_CALL(&graphs->session->driver, err, cuLaunchKernelEx, &config,
                     graphs->kernels[launch->kernel].function, parameters, NULL);
}

static moec_status queue_collective(const cuda_graphs *graphs, const plan_launch *launch,
                                    moec_error *err)
{
    plan_collective collective;
    plan_link_arguments(graphs->plan, launch, graphs->buffer_addresses, &collective);
    return collectives_queue(graphs->collectives, launch->kind, &collective,
                             graphs->session->stream, err);
}

/* Starts the branch after the launches so far, or makes the later ones wait for its end. */
static moec_status set_branch(const cuda_graphs *graphs, capture_point *point, bool has_branch,
                              moec_error *err)
{
    const cuda_driver *driver = &graphs->session->driver;
    if (point->has_branch == has_branch)
        return MOEC_OK;
    cuda_stream streams[] = {graphs->session->stream, graphs->side_stream};
    point->has_branch = has_branch;
    point->follows_kernel = false;
    MOEC_TRY(CUDA_CALL(driver, err, cuEventRecord, graphs->side_event, streams[!has_branch]));
    return CUDA_CALL(driver, err, cuStreamWaitEvent, streams[has_branch], graphs->side_event, 0);
}

static moec_status queue_program(const cuda_graphs *graphs, int index, bool follows_kernel,
                                 moec_error *err)
{
    const plan_file *plan = graphs->plan;
    capture_point point = {&plan->programs[index], follows_kernel};
    for (uint32_t i = 0; i < point.program->launch_count; i++) {
        const plan_launch *launch = &plan->launches[point.program->first_launch + i];
        if (!is_used(graphs, launch))
            continue;
        if (launch->use != PLAN_USE_ALWAYS)
            MOEC_TRY(set_branch(graphs, &point, launch->use == PLAN_USE_BESIDE, err));
        if (launch->kind == PLAN_LAUNCH_KERNEL)
            MOEC_TRY(name_kernel(plan, launch, queue_launch(graphs, launch, &point, err), err));
        else
            MOEC_TRY(queue_collective(graphs, launch, err));
        point.follows_kernel = launch->kind == PLAN_LAUNCH_KERNEL && launch->use != PLAN_USE_BESIDE;
    }
    return set_branch(graphs, &point, false, err);
}

/* Kernels read the step before they wait, so none may overlap the one that writes it. */
static bool lets_next_overlap(const plan_file *plan, int program)
{
    return plan->programs[program].kind != PLAN_PROGRAM_PLACE_CHAINS;
}

/* *out_graph may be set even after a failure. */
static moec_status capture(const cuda_graphs *graphs, const program_list *list,
                           cuda_graph *out_graph, moec_error *err)
{
    const cuda_driver *driver = &graphs->session->driver;
    cuda_stream stream = graphs->session->stream;
    MOEC_TRY(CUDA_CALL(driver, err, cuStreamBeginCapture_v2, stream, DRIVER_CAPTURE_THREAD_LOCAL));
    moec_status status = MOEC_OK;
    for (uint32_t i = 0; i < list->count && status == MOEC_OK; i++)
        status = queue_program(graphs, list->items[i],
                               i > 0 && lets_next_overlap(graphs->plan, list->items[i - 1]), err);
    cuda_result ended = driver->cuStreamEndCapture(stream, out_graph);
    MOEC_TRY(status);
    return cuda_check(driver, ended, "cuStreamEndCapture", err);
}

static moec_status prepare(cuda_graphs *graphs, const program_list *list, moec_error *err)
{
    const cuda_driver *driver = &graphs->session->driver;
    for (uint32_t i = 0; i < list->count; i++)
        MOEC_TRY(load_kernels(graphs, list->items[i], err));
    captured_graph *added = &graphs->captured[graphs->captured_count++];
    added->programs = *list;
    cuda_graph graph = NULL;
    moec_status status = capture(graphs, list, &graph, err);
    if (status == MOEC_OK)
        status = CUDA_CALL(driver, err, cuGraphInstantiateWithFlags, &added->executable, graph, 0);
    if (graph)
        driver->cuGraphDestroy(graph);
    MOEC_TRY(status);
    /* Without this, the first launch would allocate and upload. */
    return CUDA_CALL(driver, err, cuGraphUpload, added->executable, graphs->session->stream);
}

/* A program may have no launches. The heads of all stages but the last have none. */
static bool is_empty(const cuda_graphs *graphs, int program)
{
    return program >= 0 && (size_t)program < graphs->plan->program_count &&
           graphs->plan->programs[program].launch_count == 0;
}

moec_status graphs_capture(cuda_graphs *graphs, const executor_layout *layout, moec_error *err)
{
    const plan_file *plan = graphs->plan;
    graphs->kernels = calloc(plan->kernel_count + 1, sizeof *graphs->kernels);
    graphs->captured =
        calloc(plan->program_count + layout->joined_count + 1, sizeof *graphs->captured);
    if (!graphs->kernels || !graphs->captured)
        return moec_out_of_memory(err);
    for (int i = 0; (size_t)i < plan->program_count; i++)
        if (layout->program_used[i] && !is_empty(graphs, i))
            MOEC_TRY(prepare(graphs, ONE_PROGRAM(i), err));
    for (size_t i = 0; i < layout->joined_count; i++)
        MOEC_TRY(prepare(graphs, &layout->joined[i], err));
    return MOEC_OK;
}

void graphs_close(cuda_graphs *graphs)
{
    for (size_t i = 0; i < graphs->captured_count; i++)
        if (graphs->captured[i].executable)
            graphs->session->driver.cuGraphExecDestroy(graphs->captured[i].executable);
    for (size_t i = 0; graphs->kernels && i < graphs->plan->kernel_count; i++)
        if (graphs->kernels[i].module)
            graphs->session->driver.cuModuleUnload(graphs->kernels[i].module);
    if (graphs->side_event)
        graphs->session->driver.cuEventDestroy_v2(graphs->side_event);
    if (graphs->side_stream)
        graphs->session->driver.cuStreamDestroy_v2(graphs->side_stream);
    free(graphs->captured);
    free(graphs->kernels);
}

/* Gives the graph that has most of the first of these programs, or NULL. */
static const captured_graph *find_longest(const cuda_graphs *graphs, const int *programs,
                                          uint32_t count)
{
    const captured_graph *longest = NULL;
    for (size_t i = 0; i < graphs->captured_count; i++) {
        const program_list *own = &graphs->captured[i].programs;
        if (own->count <= count && (!longest || own->count > longest->programs.count) &&
            memcmp(own->items, programs, own->count * sizeof *programs) == 0)
            longest = &graphs->captured[i];
    }
    return longest;
}

moec_status graphs_launch(const cuda_graphs *graphs, const program_list *programs, moec_error *err)
{
    for (uint32_t done = 0; done < programs->count;) {
        const int *next = programs->items + done;
        const captured_graph *graph = find_longest(graphs, next, programs->count - done);
        if (graph)
            MOEC_TRY(CUDA_CALL(&graphs->session->driver, err, cuGraphLaunch, graph->executable,
                               graphs->session->stream));
        else if (!is_empty(graphs, *next))
            return moec_fail(err, MOEC_INTERNAL, "program %d was not loaded", *next);
        done += graph ? graph->programs.count : 1;
    }
    return MOEC_OK;
}
