#include "runtime/engine/device.h"

#include "runtime/base/numbers.h"
#include "runtime/engine/interface/boundary.h"

moec_status device_read_options(const moerun_load_options *given, moerun_load_options *out_options,
                                moec_error *err)
{
    MOEC_TRY(boundary_read(given, "moerun_load_options", out_options, sizeof *out_options, err));
    if (out_options->device < 0 || out_options->threads < 0)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "device (%d) and threads (%d) cannot be negative",
                         out_options->device, out_options->threads);
    if (!(out_options->memory_fraction >= 0 && out_options->memory_fraction <= 1))
        return moec_fail(err, MOEC_BAD_ARGUMENT, "memory_fraction is from 0 to 1, not %g",
                         out_options->memory_fraction);
    if ((unsigned)out_options->draft > MOERUN_DRAFT_OFF)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "draft is %d, which is no moerun_draft",
                         (int)out_options->draft);
    if (out_options->draft == MOERUN_DRAFT_OFF && out_options->draft_tokens > 0)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "%u draft tokens are asked for, but drafts are off",
                         out_options->draft_tokens);
    return MOEC_OK;
}

rank_options device_rank_options(const moerun_load_options *options)
{
    return (rank_options){options->device, options->threads, options->memory};
}

static moec_status open_ranks(const plan_file *file, const moerun_load_options *options,
                              executor **out_device, moec_error *err)
{
    uint32_t ranks = split_ranks(&file->split);
    if (options->rank_socket_count != ranks - 1)
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "%s has %u rank%s, so rank_socket_count must be %u, not %zu; each other "
                         "rank is a process in moerun_follow",
                         file->path, ranks, ranks == 1 ? "" : "s", ranks - 1,
                         options->rank_socket_count);
    MOEC_TRY(boundary_check_array(options->rank_sockets, ranks - 1, "rank_sockets", err));
    rank_options own = device_rank_options(options);
    return ranks_open(file, &own, options->no_dependent_launch, options->rank_sockets, out_device,
                      err);
}

moec_status device_open(const plan_file *file, const moerun_load_options *options,
                        executor **out_device, moec_error *err)
{
    if (split_ranks(&file->split) > 1 || options->rank_socket_count > 0)
        return open_ranks(file, options, out_device, err);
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
    if (options->memory_fraction > 0)
        available = (uint64_t)((double)available * options->memory_fraction);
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
        .for_sketch = !options->no_sketch && !options->for_scoring,
        .overhead = device->overhead,
        .looks_up_drafts = options->draft == MOERUN_DRAFT_LOOKUP && !options->for_scoring,
        .takes_draft_model = options->draft == MOERUN_DRAFT_AUTO && !options->for_scoring,
        .draft_tokens = options->draft_tokens,
        .host_memory = options->host_memory,
        .host = device->host,
        .expert_slots = options->expert_slots,
    };
    moec_status status = sizing_choose(file, &wishes, out_sizes, err);
    if (status != MOEC_OK)
        moec_error_prefix(err, "%s", file->path);
    return status;
}

moec_status device_fill(executor *device, const plan_file *file, const engine_sizes *sizes,
                        const moerun_load_options *options, moec_error *err)
{
    return sizing_load(device, file, sizes, options->progress, options->progress_context, err);
}
