/* A plan's programs as CUDA graphs. Call these with the session entered. */
#ifndef MOEC_CUDA_GRAPHS_H
#define MOEC_CUDA_GRAPHS_H

#include "runtime/cuda/collectives.h"
#include "runtime/cuda/placement.h"

typedef struct {
    cuda_module module;
    cuda_function function;
} loaded_kernel;

typedef struct {
    program_list programs;
    cuda_executable executable;
} captured_graph;

/* The caller sets the first seven fields and zeroes the rest. */
typedef struct {
    const cuda_session *session;
    const plan_file *plan;
    const uint64_t *buffer_addresses;
    const uint64_t *buffer_bytes;
    const weight_placement *placement;
    bool no_overlap;
    const cuda_collectives *collectives; /* NULL with one rank. */
    loaded_kernel *kernels;
    captured_graph *captured;
    size_t captured_count;
    /* These two make the branch for launches that run beside others. They come with the first. */
    cuda_stream side_stream;
    cuda_event side_event;
} cuda_graphs;

/* Loads the kernels of the programs in use and captures a graph for each, and for each joined
 * list. Close it even after a failure, once the stream is idle. */
MOEC_MUST_USE moec_status graphs_capture(cuda_graphs *graphs, const executor_layout *layout,
                                         moec_error *err);
void graphs_close(cuda_graphs *graphs);

/* As executor_functions.run, with as few graphs as will do. */
MOEC_MUST_USE moec_status graphs_launch(const cuda_graphs *graphs, const program_list *programs,
                                        moec_error *err);

#endif
