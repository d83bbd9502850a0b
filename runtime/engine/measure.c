#include "runtime/base/numbers.h"
#include "runtime/base/units.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/interface/boundary.h"

enum {
    PROBE_ROUNDS = 3,
    MOST_PROBES_A_ROUND = 64,
};

/* Long enough for the cost of launching and waiting to vanish. */
static const double PROBE_ROUND_SECONDS = 0.01;

void moerun_read_statistics(moerun_engine *engine, moerun_statistics *out_statistics)
{
    moerun_statistics statistics = inbox_statistics(&engine->inbox);
    boundary_write(&statistics, sizeof statistics, out_statistics);
}

moerun_status moerun_sample_steps(moerun_engine *engine, uint32_t period, bool time_kernels,
                                  moerun_error *err)
{
    moec_error error;
    for (uint64_t step = engine->finished_steps; step < engine->queued_steps; step++)
        replicas_step(&engine->replicas, 0, step)->is_sampled = false;
    moec_status status =
        meter_restart(&engine->meter, engine->plan->file, period, time_kernels, &error);
    return boundary_status(status, &error, err);
}

static moec_status force(moerun_engine *engine, const moerun_forcing *given, moec_error *err)
{
    moerun_forcing forcing;
    MOEC_TRY(boundary_read(given, "moerun_forcing", &forcing, sizeof forcing, err));
    if (engine->replicas.items[0].scheduler.cache.is_on || moerun_has_work(engine, 0))
        return moec_fail(err, MOEC_BAD_ARGUMENT,
                         "only an idle engine without a prefix cache can be forced");
    if (!(forcing.acceptance >= 0 && forcing.acceptance <= 1))
        return moec_fail(err, MOEC_BAD_ARGUMENT, "acceptance is from 0 to 1, not %g",
                         forcing.acceptance);
    if (forcing.forces_acceptance && !engine->info.draft)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "acceptance is forced, but nothing drafts");
    if (forcing.text_routing && engine->plan->file->model->random_weights != PLAN_WEIGHTS_DRIFTING)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "routing can be forced only in a plan that this version has compiled "
                         "with --weights random");
    for (uint32_t index = 0; index < engine->replicas.count; index++)
        engine->replicas.items[index].staging.forcing = forcing;
    return MOEC_OK;
}

moerun_status moerun_force(moerun_engine *engine, const moerun_forcing *forcing, moerun_error *err)
{
    moec_error error;
    return boundary_status(force(engine, forcing, &error), &error, err);
}

void moerun_watch_launches(moerun_engine *engine,
                           void (*on_launch)(void *context, const moerun_launch *launch),
                           void *context)
{
    engine->meter.on_launch = on_launch;
    engine->meter.launch_context = context;
}

void moerun_read_step_profile(const moerun_engine *engine, moerun_phase phase,
                              moerun_step_profile *out_profile)
{
    moerun_step_profile profile = meter_step_profile(&engine->meter, phase);
    boundary_write(&profile, sizeof profile, out_profile);
}

bool moerun_read_kernel_profile(const moerun_engine *engine, moerun_phase phase, size_t index,
                                moerun_kernel_profile *out_profile)
{
    moerun_kernel_profile profile = {0};
    bool found = meter_kernel_profile(&engine->meter, phase, index, &profile);
    boundary_write(&profile, sizeof profile, out_profile);
    return found;
}

static moec_status drain(executor *device, moec_error *err)
{
    uint64_t mark = 0;
    MOEC_TRY(device->call->mark(device, &mark, err));
    return device->call->wait(device, mark, err);
}

/* `out_seconds` is for one run. */
static moec_status time_runs(executor *device, int program, int runs, double *out_seconds,
                             moec_error *err)
{
    double start = monotonic_seconds();
    for (int run = 0; run < runs; run++)
        MOEC_TRY(device->call->run(device, ONE_PROGRAM(program), err));
    MOEC_TRY(drain(device, err));
    *out_seconds = (monotonic_seconds() - start) / runs;
    return MOEC_OK;
}

static moec_status time_probe(executor *device, int probe, double *out_seconds, moec_error *err)
{
    MOEC_TRY(time_runs(device, probe, 1, out_seconds, err));
    for (int round = 0; round < PROBE_ROUNDS; round++) {
        int runs = (int)MOEC_MIN(PROBE_ROUND_SECONDS / *out_seconds + 1, MOST_PROBES_A_ROUND);
        double seconds = 0;
        MOEC_TRY(time_runs(device, probe, runs, &seconds, err));
        *out_seconds = MOEC_MIN(*out_seconds, seconds);
    }
    return MOEC_OK;
}

static moec_status check_idle(moerun_engine *engine, const char *task, moec_error *err)
{
    if (engine->failure != MOEC_OK)
        return moec_fail(err, engine->failure, "%s", engine->failure_cause.message);
    if (moerun_has_work(engine, 0))
        return moec_fail(err, MOEC_BAD_ARGUMENT, "%s only on an idle engine", task);
    return MOEC_OK;
}

static moec_status stop_if_failed(moerun_engine *engine, moec_status status, moec_error *err)
{
    if (status != MOEC_OK) {
        engine_shut_down(engine, status, err);
        engine_publish_statistics(engine);
    }
    return status;
}

static double probed_bytes(const step_staging *staging, const plan_program *probe)
{
    const plan_file *file = staging->plan;
    uint64_t buffer_bytes = sizing_buffer_bytes(file, &staging->sizes, PLAN_BUFFER_WEIGHTS);
    double bytes = 0;
    for (uint32_t index = 0; index < probe->launch_count; index++) {
        const plan_launch *launch = &file->launches[probe->first_launch + index];
        double share = hosting_is_used(staging->sizes.hosting)
                           ? (double)hosting_probe_blocks(launch, buffer_bytes) / launch->grid[0]
                           : 1;
        bytes += share * (double)launch->traffic.weight_bytes;
    }
    return bytes;
}

static moec_status measure_bandwidth(moerun_engine *engine, double *out_bytes_per_s,
                                     moec_error *err)
{
    const plan_file *file = engine->plan->file;
    MOEC_TRY(check_idle(engine, "bandwidth is measured", err));
    int probe = programs_find(file, PLAN_PROGRAM_PROBE, 0);
    if (probe < 0)
        return moec_fail(err, MOEC_UNSUPPORTED, "%s: the plan has no bandwidth probe", file->path);
    double seconds = 0;
    const step_staging *staging = &engine->replicas.items[0].staging;
    MOEC_TRY(stop_if_failed(engine, time_probe(staging->device, probe, &seconds, err), err));
    *out_bytes_per_s = probed_bytes(staging, &file->programs[probe]) / seconds;
    return MOEC_OK;
}

moerun_status moerun_measure_bandwidth(moerun_engine *engine, double *out_bytes_per_s,
                                       moerun_error *err)
{
    moec_error error;
    *out_bytes_per_s = 0;
    return boundary_status(measure_bandwidth(engine, out_bytes_per_s, &error), &error, err);
}

/* Reads come from the last stage, which may have no experts. */
static moec_status read_expert_counts(moerun_engine *engine, expert_counts *out_counts,
                                      moec_error *err)
{
    const step_staging *staging = &engine->replicas.items[0].staging;
    const plan_file *last = plan_part_of(staging->plan, split_ranks(&staging->plan->split) - 1);
    executor *device = staging->device;
    MOEC_TRY(check_idle(engine, "the experts' traffic is read", err));
    if (hosting_experts(last, staging->sizes.hosting) == 0)
        return MOEC_OK;
    uint32_t buffer = (uint32_t)plan_find_buffer(last, PLAN_BUFFER_EXPERT_CACHE);
    moec_status status = device->call->read(device, buffer, offsetof(expert_cache, counts),
                                            sizeof *out_counts, out_counts, err);
    return stop_if_failed(engine, status == MOEC_OK ? drain(device, err) : status, err);
}

moerun_status moerun_read_expert_traffic(moerun_engine *engine, moerun_expert_traffic *out_traffic,
                                         moerun_error *err)
{
    moec_error error;
    expert_counts counts = {0};
    moec_status status = read_expert_counts(engine, &counts, &error);
    moerun_expert_traffic traffic = {sizeof traffic, counts.chosen, counts.missed,
                                     counts.missed_bytes};
    boundary_write(&traffic, sizeof traffic, out_traffic);
    return boundary_status(status, &error, err);
}
