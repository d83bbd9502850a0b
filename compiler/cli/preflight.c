#include "compiler/cli/preflight.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "compiler/cli/report.h"
#include "compiler/hub/hub.h"
#include "compiler/writer/outline.h"
#include "runtime/base/numbers.h"
#include "runtime/base/units.h"
#include "runtime/executor/sizing.h"

enum {
    SHORTEST_USEFUL_CONTEXT = 2048
};

static const uint64_t DRIVER_BYTES = 512ULL << 20;

typedef struct {
    uint64_t least_bytes; /* With all weights on the device. */
    bool fits;            /* In the room that there is, perhaps with weights on the host. */
    moec_error reason;    /* Why not. */
    uint64_t host_bytes;
} memory_need;

/* For one sequence with a short context, through the smallest bucket of each kind. */
static moec_status find_need(const preflight_request *request, uint64_t room, memory_need *out_need,
                             moec_error *err)
{
    const module_options *options = &request->module->options;
    plan_outline *outline = outline_module(request->module);
    if (!outline)
        return moec_out_of_memory(err);
    sizing_wishes wishes = {
        .memory = room,
        .context = MOEC_MIN(options->max_context, SHORTEST_USEFUL_CONTEXT),
        .overhead = machine_overhead(request->machine, &options->split),
        .host_memory = UINT64_MAX,
        .host = machine_host_room(request->machine, &options->split),
    };
    engine_sizes sizes = sizing_least(&outline->plan, &wishes);
    out_need->least_bytes = sizing_total_bytes(&outline->plan, &sizes);
    out_need->fits = out_need->least_bytes <= room ||
                     sizing_choose(&outline->plan, &wishes, &sizes, &out_need->reason) == MOEC_OK;
    out_need->host_bytes = out_need->fits ? hosting_host_bytes(&outline->plan, &sizes) : 0;
    free(outline);
    return MOEC_OK;
}

/* Ends the message with a model whose weights take at most `weight_bytes`. */
static void suggest_model(uint64_t weight_bytes, moec_error *err)
{
    const known_model *model = known_model_within(weight_bytes);
    moec_error cause = *err;
    if (model)
        moec_error_set(err, "%s; %s (%s) would fit", cause.message, model->short_name,
                       size_in_words(model->weight_bytes).text);
}

typedef struct {
    dev_t device;
    uint64_t free_bytes; /* UINT64_MAX when the file system does not say. */
} disk_space;

static disk_space space_in(const char *folder)
{
    struct stat facts;
    struct statvfs volume;
    if (stat(folder, &facts) != 0 || statvfs(folder, &volume) != 0 || volume.f_blocks == 0)
        return (disk_space){.free_bytes = UINT64_MAX};
    return (disk_space){facts.st_dev, (uint64_t)volume.f_bavail * volume.f_frsize};
}

static moec_status check_space(const char *folder, disk_space disk, const char *purpose,
                               uint64_t needed, moec_error *err)
{
    if (needed <= disk.free_bytes)
        return MOEC_OK;
    return moec_fail(err, MOEC_IO, "not enough disk space in %s: %s needed for %s, and %s free",
                     folder, size_in_words(needed).text, purpose,
                     size_in_words(disk.free_bytes).text);
}

/* `out_room` is the size of the largest weights that could be downloaded and compiled. */
static moec_status check_disks(const preflight_request *request, uint64_t *out_room,
                               moec_error *err)
{
    disk_space plan = space_in(request->plan_folder);
    disk_space cache = space_in(request->cache_folder);
    uint64_t plan_bytes = PLAN_HEADER_BYTES + module_total_weight_bytes(request->module);
    uint64_t download = request->download_bytes;
    bool shared = plan.device == cache.device;
    *out_room = shared ? plan.free_bytes / 2 : MOEC_MIN(plan.free_bytes, cache.free_bytes);
    if (download > 0 && shared)
        return check_space(request->plan_folder, plan, "the download and the plan",
                           download + plan_bytes, err);
    MOEC_TRY(check_space(request->cache_folder, cache, "the download", download, err));
    return check_space(request->plan_folder, plan, "the plan", plan_bytes, err);
}

/* UINT64_MAX unless auto picked a GPU. */
static uint64_t gpu_room(const target_machine *machine)
{
    if (!machine->picked || !machine->has_gpu)
        return UINT64_MAX;
    uint64_t total = machine->gpu.total_bytes;
    return total - MOEC_MIN(DRIVER_BYTES, total / 16);
}

moec_status preflight_check(const preflight_request *request, moec_error *err)
{
    const target_machine *machine = request->machine;
    uint64_t room = gpu_room(machine);
    memory_need need = {0};
    MOEC_TRY(find_need(request, room, &need, err));
    uint64_t memory = need.least_bytes;
    const char *where = split_ranks(&request->module->options.split) > 1 ? " on each rank" : "";
    if (request->download_bytes > 0)
        report("%s needs a download of %s, a plan of %s, and at least %s of %s memory to run%s",
               request->name, size_in_words(request->download_bytes).text,
               size_in_words(module_total_weight_bytes(request->module)).text,
               size_in_words(memory).text, target_is_cpu(&machine->target) ? "host" : "GPU", where);
    else if (request->is_for_cache)
        report("Storing a plan of %s in %s; moec list shows it, and moec remove drops it",
               size_in_words(module_total_weight_bytes(request->module)).text,
               request->plan_folder);
    uint64_t disk_room = 0;
    moec_status status = check_disks(request, &disk_room, err);
    if (need.host_bytes > 0)
        report("%s is too large for the %s alone. With --host-memory auto, which moerun takes by "
               "itself for a model's name, it will use %s of the host's memory%s",
               request->name, machine->gpu.name, size_in_words(need.host_bytes).text, where);
    const char *advice = strstr(need.reason.message, "; with --host-memory");
    if (!need.fits)
        status =
            moec_fail(err, MOEC_NO_MEMORY,
                      "%s needs at least %s of GPU memory%s, but the %s has %s for it (--target "
                      "%s compiles it for a larger card)%s",
                      request->name, size_in_words(memory).text, where, machine->gpu.name,
                      size_in_words(room).text, machine->target.name, advice ? advice : "");
    if (status != MOEC_OK) /* A tenth of the GPU is left for scratch and the KV cache. */
        suggest_model(MOEC_MIN(disk_room, room - room / 10), err);
    return status;
}
