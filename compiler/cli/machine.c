#include "compiler/cli/machine.h"

#include <math.h>

#include "compiler/cli/report.h"
#include "passes/pipeline.h"
#include "runtime/base/units.h"
#include "runtime/cuda/budget.h"

enum {
    OLDEST_CAPABILITY = 80
};

/* A kernel that only reads reaches this share of an H100's peak. */
static const double REACHABLE_BANDWIDTH = 0.95;

/* A device that shares the host's memory does not report that memory's clock reliably. */
static moec_target with_sizes_of(const moec_target *target, const cuda_device_facts *gpu)
{
    double gigabytes = round(REACHABLE_BANDWIDTH * (double)gpu->peak_bytes_per_s / 1e9);
    bool is_known = gigabytes > 0 && !gpu->shares_host_memory;
    return target_for_card(target, (int)gpu->multiprocessors,
                           is_known ? gigabytes : target->gigabytes_per_second);
}

static target_machine pick(void)
{
    target_machine cpu = {.target = *target_named("cpu"), .picked = true};
    cuda_device_facts gpu;
    moec_error reason;
    if (!module_can_target_cuda()) {
        moec_error_set(&cpu.reason, "since this moec was built without its CUDA side");
        return cpu;
    }
    if (cuda_describe_device(0, &gpu, &reason) != MOEC_OK) {
        moec_error_set(&cpu.reason, "since there is no GPU to use: %s", reason.message);
        return cpu;
    }
    if (gpu.capability < OLDEST_CAPABILITY) {
        moec_error_set(&cpu.reason, "since the %s is sm_%u, and moec needs sm_%d or newer",
                       gpu.name, gpu.capability, OLDEST_CAPABILITY);
        return cpu;
    }
    const moec_target *target = target_with_capability(gpu.capability);
    if (!target) {
        moec_error_set(&cpu.reason, "since the %s is sm_%u, which this moec does not know",
                       gpu.name, gpu.capability);
        return cpu;
    }
    target_machine machine = {
        .target = with_sizes_of(target, &gpu), .has_gpu = true, .picked = true, .gpu = gpu};
    moec_error_set(&machine.reason, "for the %s with %s", gpu.name,
                   size_in_words(gpu.total_bytes).text);
    return machine;
}

target_machine machine_find(const moec_target *wanted)
{
    if (!wanted)
        return pick();
    target_machine machine = {.target = *wanted};
    moec_error unused;
    machine.has_gpu = !target_is_cpu(wanted) &&
                      cuda_describe_device(0, &machine.gpu, &unused) == MOEC_OK &&
                      machine.gpu.capability == wanted->capability;
    return machine;
}

void machine_report(const target_machine *machine)
{
    if (machine->picked)
        report("Target: %s, %s", machine->target.name, machine->reason.message);
}

target_machine machine_choose(const moec_target *wanted)
{
    target_machine machine = machine_find(wanted);
    machine_report(&machine);
    return machine;
}

static bool shares_host_memory(const target_machine *machine)
{
    return machine->has_gpu ? machine->gpu.shares_host_memory
                            : target_shares_host_memory(&machine->target);
}

memory_overhead machine_overhead(const target_machine *machine, const plan_split *split)
{
    if (target_is_cpu(&machine->target))
        return (memory_overhead){0};
    return cuda_overhead(shares_host_memory(machine), split);
}

host_room machine_host_room(const target_machine *machine, const plan_split *split)
{
    if (target_is_cpu(&machine->target))
        return (host_room){0};
    host_room room = cuda_host_room(shares_host_memory(machine));
    room.available_bytes = machine->picked ? room.available_bytes / split_ranks(split) : UINT64_MAX;
    return room;
}

moec_status machine_open_nvrtc(const target_machine *machine, const char *path,
                               nvrtc_library **out_library, moec_error *err)
{
    *out_library = NULL;
    if (target_is_cpu(&machine->target))
        return MOEC_OK;
    uint32_t driver = machine->has_gpu ? machine->gpu.driver_version : 0;
    MOEC_TRY(nvrtc_open(path, &machine->target, driver, out_library, err));
    uint32_t needed = nvrtc_oldest_driver(*out_library);
    if (!machine->has_gpu || driver >= needed)
        return MOEC_OK;
    moec_error_set(err,
                   "the driver is too old: it runs CUDA %s, and kernels from NVRTC %s need CUDA "
                   "%s; update the driver, or name an older NVRTC with --nvrtc",
                   cuda_version_in_words(driver).text,
                   cuda_version_in_words(nvrtc_version(*out_library)).text,
                   cuda_version_in_words(needed).text);
    if (!machine->picked) { /* The plan may be for another machine. */
        report("warning: on this machine %s", err->message);
        return MOEC_OK;
    }
    nvrtc_close(*out_library);
    *out_library = NULL;
    return MOEC_DEVICE;
}
