#include "runtime/engine/device.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/engine/boundary.h"

moec_status device_read_options(const moerun_load_options *given, moerun_load_options *out_options,
                                moec_error *err)
{
    MOEC_TRY(boundary_read(given, "moerun_load_options", out_options, sizeof *out_options, err));
    if (out_options->device < 0 || out_options->threads < 0)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "device (%d) and threads (%d) cannot be negative",
                         out_options->device, out_options->threads);
    return MOEC_OK;
}

moec_status device_open(const plan_file *file, const moerun_load_options *options,
                        executor **out_device, moec_error *err)
{
    executor_options device_options = {
        .device = options->device,
        .threads = options->threads,
        .no_overlap = options->no_dependent_launch,
    };
    return is_for_cpu(file) ? cpu_executor_open(file, &device_options, out_device, err)
                            : cuda_executor_open(file, &device_options, out_device, err);
}

uint64_t device_budget(const executor *device, const moerun_load_options *options)
{
    uint64_t available = device->available_bytes;
    return options->memory ? MOEC_MIN(options->memory, available) : available;
}

moec_status device_choose_sizes(const executor *device, const plan_file *file,
                                const moerun_load_options *options, engine_sizes *out_sizes,
                                moec_error *err)
{
    sizing_wishes wishes = {
        .memory = device_budget(device, options),
        .context = options->context,
        .sequences = options->max_sequences,
        .step_tokens = options->max_step_tokens,
        .cache_tokens = options->cache_tokens,
        .for_scoring = options->for_scoring,
        .for_prefix_cache = !options->no_prefix_cache,
        .overhead = device->overhead,
    };
    moec_status status = sizing_choose(file, &wishes, out_sizes, err);
    if (status != MOEC_OK)
        moec_error_prefix(err, "%s", file->path);
    return status;
}

moec_status device_fill(executor *device, const plan_file *file, const engine_sizes *sizes,
                        const moerun_load_options *options, moec_error *err)
{
    uint64_t *buffer_bytes = calloc(file->buffer_count, sizeof *buffer_bytes);
    bool *program_used = calloc(file->program_count, sizeof *program_used);
    moec_status status = buffer_bytes && program_used ? MOEC_OK : moec_out_of_memory(err);
    if (status == MOEC_OK) {
        for (size_t buffer = 0; buffer < file->buffer_count; buffer++)
            buffer_bytes[buffer] = sizing_buffer_bytes(file, sizes, buffer);
        for (size_t program = 0; program < file->program_count; program++)
            program_used[program] = sizing_uses_program(sizes, &file->programs[program]);
        executor_layout layout = {
            .buffer_bytes = buffer_bytes,
            .program_used = program_used,
            .progress = options->progress,
            .progress_context = options->progress_context,
        };
        status = device->call->load(device, &layout, err);
    }
    free(buffer_bytes);
    free(program_used);
    return status;
}
