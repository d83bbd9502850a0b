/* Turns sizes into an executor's layout. */
#include <stdlib.h>

#include "runtime/base/bytes.h"
#include "runtime/executor/sizing.h"

static void collect_list(void *lists, const program_list *list)
{
    bytes_append(lists, list, sizeof *list);
}

moec_status sizing_load(executor *device, const plan_file *plan, const engine_sizes *sizes,
                        bool (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes),
                        void *progress_context, moec_error *err)
{
    uint64_t *buffer_bytes = calloc(plan->buffer_count, sizeof *buffer_bytes);
    bool *program_used = calloc(plan->program_count, sizeof *program_used);
    moec_bytes joined = {0};
    programs_visit_joined(plan, sizes, collect_list, &joined);
    moec_status status =
        buffer_bytes && program_used ? bytes_check(&joined, err) : moec_out_of_memory(err);
    if (status == MOEC_OK) {
        for (size_t buffer = 0; buffer < plan->buffer_count; buffer++)
            buffer_bytes[buffer] = sizing_buffer_bytes(plan, sizes, buffer);
        for (size_t program = 0; program < plan->program_count; program++)
            program_used[program] = programs_include(sizes, &plan->programs[program]);
        executor_layout layout = {
            .buffer_bytes = buffer_bytes,
            .program_used = program_used,
            .progress = progress,
            .progress_context = progress_context,
            .sizes = sizes,
            .joined = (const program_list *)joined.data,
            .joined_count = joined.size / sizeof(program_list),
        };
        status = device->call->load(device, &layout, err);
    }
    if (status == MOEC_OK && sizes->sketches > 0)
        status = device->call->run(
            device, ONE_PROGRAM(programs_find(plan, PLAN_PROGRAM_MAKE_SKETCH, 0)), err);
    bytes_free(&joined);
    free(buffer_bytes);
    free(program_used);
    return status;
}
