#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/engine/device.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/interface/boundary.h"

_Static_assert((int)MOERUN_PAGE_TOKENS == (int)PAGE_TOKENS, "moerun.h states the size of a page");
_Static_assert((int)MOERUN_MAX_DRAFT_TOKENS == (int)CHAIN_MAX_DRAFTS, "and that of a chain");

static const uint64_t DEFAULT_HOST_IDLE_BYTES = 2ULL << 30;

/* Host memory is taken only when it is first used, and other programs want it too. So unless the
 * caller has set a budget, old prefixes do not get to fill all of it. */
static bool spares_host_memory(const plan_file *file, const moerun_load_options *options)
{
    return is_for_cpu(file) && !options->memory && options->memory_fraction <= 0 &&
           !options->cache_tokens;
}

static uint32_t limit_state_copies(const plan_file *file, const moerun_load_options *options,
                                   uint32_t copies)
{
    uint64_t most = DEFAULT_HOST_IDLE_BYTES / MOEC_MAX(sizing_bytes_per_state(file), 1);
    return spares_host_memory(file, options) ? (uint32_t)MOEC_MIN(copies, most) : copies;
}

static uint32_t choose_idle_limit(const plan_file *file, const moerun_load_options *options)
{
    if (options->no_prefix_cache)
        return 0;
    if (!spares_host_memory(file, options))
        return UINT32_MAX;
    engine_sizes one_page = {0};
    for (uint32_t kind = 0; kind < STEP_MAX_CACHE_KINDS; kind++)
        one_page.pages[kind] = 1;
    uint64_t page_bytes = sizing_role_bytes(file, &one_page, PLAN_BUFFER_CACHE);
    return (uint32_t)(DEFAULT_HOST_IDLE_BYTES / MOEC_MAX(page_bytes, 1));
}

static void take_alarm(void *context, moec_status status, const moec_error *cause)
{
    moerun_engine *engine = context;
    inbox_raise_alarm(&engine->inbox, status, cause);
    if (engine->on_rank_failure)
        engine->on_rank_failure(engine->rank_failure_context, cause->message);
}

static const char *name_drafts(const moerun_plan *plan, draft_source source)
{
    if (source == DRAFT_NONE)
        return NULL;
    return source == DRAFT_LOOKUP ? "lookup" : plan->info.draft;
}

static moec_status set_up(moerun_engine *engine, const moerun_load_options *options,
                          moec_error *err)
{
    const plan_file *file = engine->plan->file;
    engine_sizes sizes;
    MOEC_TRY(device_choose_sizes(engine->device, file, options, &sizes, err));
    sizes.state_copies = limit_state_copies(file, options, sizes.state_copies);
    MOEC_TRY(replicas_open(&engine->replicas, file, engine->device, &sizes,
                           choose_idle_limit(file, options), err));
    for (uint32_t index = 0; index < engine->replicas.count; index++)
        MOEC_TRY(drafter_open(&engine->replicas.items[index].scheduler.drafter, file, &sizes,
                              options->draft_tokens > 0, err));
    MOEC_TRY(device_fill(engine->device, file, &sizes, options, err));
    const plan_file *fullest = sizing_fullest_part(file, &sizes);
    engine->info = (moerun_engine_info){
        .device = engine->device->device_name,
        .context = sizes.context,
        .max_sequences = sizing_all_sequences(file, &sizes),
        .max_step_tokens = sizing_step_rows(&sizes),
        .cache_tokens = sizing_cache_tokens(file, &sizes),
        .memory_bytes = sizing_total_bytes(file, &sizes),
        .cache_bytes = sizing_role_bytes(fullest, &sizes, PLAN_BUFFER_CACHE),
        .scratch_bytes = sizing_role_bytes(fullest, &sizes, PLAN_BUFFER_SCRATCH),
        .sketch_bytes = sizing_role_bytes(fullest, &sizes, PLAN_BUFFER_SKETCH),
        .draft = name_drafts(engine->plan, sizes.drafts.source),
        .host_bytes = hosting_host_bytes(file, &sizes),
        .expert_slots = sizes.hosting.slots,
        .link_bytes_per_s = engine->device->link_bytes_per_s,
    };
    engine_publish_statistics(engine);
    engine->on_rank_failure = options->on_rank_failure;
    engine->rank_failure_context = options->rank_failure_context;
    if (engine->device->call->watch)
        engine->device->call->watch(engine->device, take_alarm, engine);
    return MOEC_OK;
}

moec_status engine_load(const moerun_plan *plan, executor *device,
                        const moerun_load_options *options, moerun_engine **out_engine,
                        moec_error *err)
{
    *out_engine = NULL;
    moerun_engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        device->call->close(device);
        return moec_out_of_memory(err);
    }
    engine->plan = plan;
    engine->device = device;
    /* The CPU does a step's work when it is queued, so running ahead would only delay tokens. */
    engine->runs_ahead = !is_for_cpu(plan->file);
    inbox_open(&engine->inbox);
    moec_status status = set_up(engine, options, err);
    if (status == MOEC_OK)
        *out_engine = engine;
    else
        moerun_unload(engine);
    return status;
}

static moec_status load(const moerun_plan *plan, const moerun_load_options *given,
                        moerun_engine **out_engine, moec_error *err)
{
    moerun_load_options options;
    MOEC_TRY(device_read_options(given, &options, err));
    executor *device = NULL;
    MOEC_TRY(device_open(plan->file, &options, &device, err));
    return engine_load(plan, device, &options, out_engine, err);
}

moerun_status moerun_load(const moerun_plan *plan, const moerun_load_options *options,
                          moerun_engine **out_engine, moerun_error *err)
{
    *out_engine = NULL;
    moec_error error;
    return boundary_status(load(plan, options, out_engine, &error), &error, err);
}

moerun_status moerun_follow(const moerun_plan *plan, int socket, const moerun_load_options *options,
                            moerun_error *err)
{
    moec_error error;
    moerun_load_options own;
    moec_status status = device_read_options(options, &own, &error);
    if (status == MOEC_OK) {
        rank_options chosen = device_rank_options(&own);
        status = ranks_follow(plan->file, &chosen, socket, &error);
    }
    return boundary_status(status, &error, err);
}

void moerun_unload(moerun_engine *engine)
{
    if (!engine)
        return;
    moec_error cause;
    moec_error_set(&cause, "the engine is being unloaded");
    engine_shut_down(engine, MOEC_INTERRUPTED, &cause);
    /* First, because reads that are still queued point into the queued steps. */
    engine->device->call->close(engine->device);
    replicas_close(&engine->replicas);
    meter_close(&engine->meter);
    inbox_close(&engine->inbox);
    free(engine);
}

const moerun_engine_info *moerun_describe_engine(const moerun_engine *engine)
{
    return &engine->info;
}
