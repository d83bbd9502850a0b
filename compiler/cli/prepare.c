/* moec prepare: prints the path of a model's plan in the cache, and compiles it first if need be.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "compiler/cli/commands.h"
#include "compiler/cli/machine.h"
#include "compiler/cli/plan_cache.h"
#include "compiler/cli/report.h"

/* The options as they were written. Another order costs another plan, but no new option can be
 * left out of the key. */
static const char *join_options(const compile_options *options, moec_arena *arena)
{
    const char *joined = "";
    for (char *const *argument = options->arguments; joined && *argument; argument++) {
        if (*argument != options->model && strcmp(*argument, "--") != 0)
            joined = arena_format(arena, "%s%s%s", joined, *joined ? " " : "", *argument);
    }
    return joined;
}

static moec_status compile_entry(const compile_options *options, const cache_entry *entry,
                                 const atomic_bool *interrupted, moec_error *err)
{
    int lock = -1;
    MOEC_TRY(plan_cache_lock(entry, interrupted, &lock, err));
    moec_status status = MOEC_OK;
    if (access(entry->plan, F_OK) != 0) { /* The last holder of the lock may have made it. */
        report("Compiling %s, once for this machine", entry->model);
        compile_options into_cache = *options;
        into_cache.output = entry->plan;
        into_cache.is_for_cache = true;
        status = run_compile(&into_cache, interrupted, err);
    }
    plan_cache_unlock(entry, lock);
    return status;
}

static moec_status prepare(const compile_options *options, const atomic_bool *interrupted,
                           moec_arena *arena, moec_error *err)
{
    cache_entry entry = {.options = join_options(options, arena)};
    if (!entry.options)
        return moec_out_of_memory(err);
    MOEC_TRY(plan_cache_name_model(options->model, arena, &entry.model, err));
    if (options->draft == DRAFT_WISH_EAGLE)
        MOEC_TRY(plan_cache_name_model(options->draft_model, arena, &entry.draft, err));
    target_machine machine = machine_find(options->module.target);
    entry.target = machine.target.name;
    entry.multiprocessors = machine.target.multiprocessors;
    entry.driver_major = machine.has_gpu ? machine.gpu.driver_version / 1000 : 0;
    MOEC_TRY(plan_cache_locate(&entry, arena, err));
    if (access(entry.plan, F_OK) != 0)
        MOEC_TRY(compile_entry(options, &entry, interrupted, err));
    else if (target_is_cpu(&machine.target)) /* A GPU that has gone missing must be noticed. */
        machine_report(&machine);
    puts(entry.plan);
    return MOEC_OK;
}

moec_status run_prepare(const compile_options *options, const atomic_bool *interrupted,
                        moec_error *err)
{
    moec_arena arena = {0};
    moec_status status = prepare(options, interrupted, &arena, err);
    arena_free(&arena);
    return status;
}
