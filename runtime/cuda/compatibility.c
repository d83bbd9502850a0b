#include "runtime/cuda/compatibility.h"

#include <stdbool.h>

enum {
    OLDEST_CAPABILITY = 80,
    /* From here on, kernels are compiled for the "a" architectures, which no other GPU runs. */
    FIRST_EXCLUSIVE_CAPABILITY = 90,
};

static bool runs_cubins_of(uint32_t compiled_for, uint32_t capability)
{
    if (compiled_for >= FIRST_EXCLUSIVE_CAPABILITY)
        return capability == compiled_for;
    return capability / 10 == compiled_for / 10 && capability >= compiled_for;
}

static moec_status check_architecture(const plan_file *plan, const cuda_device_facts *device,
                                      moec_error *err)
{
    uint32_t compiled_for = plan->header.capability;
    if (runs_cubins_of(compiled_for, device->capability))
        return MOEC_OK;
    if (device->capability < OLDEST_CAPABILITY)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "%s is for sm_%u, but the GPU (%s) is sm_%u, and the oldest supported is "
                         "sm_%d: compile with --target cpu",
                         plan->path, compiled_for, device->name, device->capability,
                         OLDEST_CAPABILITY);
    return moec_fail(err, MOEC_UNSUPPORTED,
                     "%s is for sm_%u, but the GPU (%s) is sm_%u: compile with --target sm_%u",
                     plan->path, compiled_for, device->name, device->capability,
                     device->capability);
}

static moec_status check_driver(const plan_file *plan, const cuda_device_facts *device,
                                moec_error *err)
{
    uint32_t needed = plan->header.oldest_driver;
    uint32_t present = device->driver_version;
    if (present >= needed)
        return MOEC_OK;
    return moec_fail(err, MOEC_UNSUPPORTED,
                     "%s needs a driver for CUDA %u.%u or newer, but this one is for CUDA %u.%u: "
                     "update the driver, or compile with an older NVRTC (--nvrtc PATH)",
                     plan->path, needed / 1000, needed % 1000 / 10, present / 1000,
                     present % 1000 / 10);
}

/* sm_80 has more shared memory than the later GPUs that run its cubins. */
static moec_status check_shared_memory(const plan_file *plan, const cuda_device_facts *device,
                                       moec_error *err)
{
    for (size_t i = 0; i < plan->kernel_count; i++) {
        const plan_kernel *kernel = &plan->kernels[i];
        if (kernel->shared_bytes > device->shared_bytes)
            return moec_fail(err, MOEC_UNSUPPORTED,
                             "%s is for sm_%u: kernel %s needs %u bytes of shared memory, but the "
                             "GPU (%s) has %u: compile with --target sm_%u",
                             plan->path, plan->header.capability, plan->strings + kernel->name,
                             kernel->shared_bytes, device->name, device->shared_bytes,
                             device->capability);
    }
    return MOEC_OK;
}

moec_status cuda_check_compatibility(const plan_file *plan, const cuda_device_facts *device,
                                     moec_error *err)
{
    MOEC_TRY(check_architecture(plan, device, err));
    MOEC_TRY(check_driver(plan, device, err));
    return check_shared_memory(plan, device, err);
}
