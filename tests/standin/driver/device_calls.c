/* The entry points for the device, its context and its memory. */
#include <stdio.h>

#include "tests/standin/driver/calls.h"
#include "tests/standin/driver/memory.h"
#include "tests/standin/driver/settings.h"

static struct CUctx_st {
    int retains;
} primary_context;

cuda_result cuInit(unsigned flags)
{
    (void)flags;
    BEGIN(CALL_ANYWHERE);
    return call_end(settings.devices > 0 ? DRIVER_SUCCESS : DRIVER_NO_DEVICE, 0);
}

cuda_result cuGetErrorString(cuda_result result, const char **out_text)
{
    if (result == DRIVER_OUT_OF_MEMORY)
        *out_text = "out of memory";
    else
        *out_text = result == DRIVER_LOST ? "the device was lost" : "refused by the stand-in";
    return DRIVER_SUCCESS;
}

static cuda_result answer(int *out_value, uint64_t value)
{
    *out_value = (int)value;
    return call_end(DRIVER_SUCCESS, 0);
}

cuda_result cuDriverGetVersion(int *out_version)
{
    BEGIN(CALL_ANYWHERE);
    return answer(out_version, settings.driver_version);
}

cuda_result cuDeviceGetCount(int *out_count)
{
    BEGIN(CALL_ANYWHERE);
    return answer(out_count, settings.devices);
}

cuda_result cuDeviceGet(int *out_device, int ordinal)
{
    BEGIN(CALL_ANYWHERE);
    return (uint64_t)ordinal < settings.devices ? answer(out_device, ordinal)
                                                : call_refuse("no such device");
}

cuda_result cuDeviceGetName(char *out_name, int size, int device)
{
    (void)device;
    BEGIN(CALL_ANYWHERE);
    snprintf(out_name, size, "Stand-in sm_%d", (int)settings.capability);
    return call_end(DRIVER_SUCCESS, 0);
}

cuda_result cuDeviceGetAttribute(int *out_value, unsigned attribute, int device)
{
    (void)device;
    BEGIN(CALL_ANYWHERE);
    switch (attribute) {
    case DRIVER_DEVICE_MAJOR:
        return answer(out_value, settings.capability / 10);
    case DRIVER_DEVICE_MINOR:
        return answer(out_value, settings.capability % 10);
    case DRIVER_DEVICE_MULTIPROCESSORS:
        return answer(out_value, settings.multiprocessors);
    case DRIVER_DEVICE_MEMORY_KILOHERTZ:
        return answer(out_value, settings.memory_kilohertz);
    case DRIVER_DEVICE_MEMORY_BUS_BITS:
        return answer(out_value, 5120);
    case DRIVER_DEVICE_INTEGRATED:
        return answer(out_value, settings.shares_host_memory);
    case DRIVER_DEVICE_SHARED_BYTES:
        return answer(out_value, device_shared_bytes());
    default:
        return call_refuse("unknown attribute");
    }
}

cuda_result cuDeviceTotalMem_v2(size_t *out_bytes, int device)
{
    (void)device;
    BEGIN(CALL_ANYWHERE);
    *out_bytes = settings.memory_bytes;
    return call_end(DRIVER_SUCCESS, 0);
}

cuda_result cuDevicePrimaryCtxRetain(cuda_context *out_context, int device)
{
    (void)device;
    BEGIN(CALL_ANYWHERE);
    primary_context.retains++;
    *out_context = &primary_context;
    return call_end(DRIVER_SUCCESS, 1);
}

cuda_result cuDevicePrimaryCtxRelease_v2(int device)
{
    (void)device;
    BEGIN(CALL_RELEASES_CONTEXT);
    primary_context.retains--;
    return call_end(DRIVER_SUCCESS, -1);
}

cuda_result cuCtxPushCurrent_v2(cuda_context context)
{
    BEGIN(CALL_ANYWHERE);
    if (context != &primary_context || context->retains <= 0)
        return call_refuse("not a live context");
    context_depth++;
    return call_end(DRIVER_SUCCESS, 1);
}

cuda_result cuCtxPopCurrent_v2(cuda_context *out_context)
{
    BEGIN(CALL_RELEASES);
    context_depth--;
    *out_context = &primary_context;
    return call_end(DRIVER_SUCCESS, -1);
}

cuda_result cuMemGetInfo_v2(size_t *out_free_bytes, size_t *out_total_bytes)
{
    BEGIN(CALL_IN_CONTEXT);
    /* As if cached files filled the memory that it shares. */
    *out_free_bytes = settings.shares_host_memory ? 0 : memory_free_bytes();
    *out_total_bytes = settings.memory_bytes;
    return call_end(DRIVER_SUCCESS, 0);
}

cuda_result cuMemAlloc_v2(cuda_address *out_address, size_t size)
{
    BEGIN(CALL_ALLOCATES);
    if (size == 0)
        return call_refuse("an empty allocation");
    *out_address = (uintptr_t)memory_allocate(size, false);
    return call_end(*out_address ? DRIVER_SUCCESS : DRIVER_OUT_OF_MEMORY, 1);
}

cuda_result cuMemFree_v2(cuda_address address)
{
    BEGIN(CALL_RELEASES);
    return memory_free((void *)(uintptr_t)address, false) ? call_end(DRIVER_SUCCESS, -1)
                                                          : call_refuse("not an allocation");
}

cuda_result cuMemHostAlloc(void **out_data, size_t size, unsigned flags)
{
    (void)flags;
    BEGIN(CALL_ALLOCATES);
    *out_data = memory_allocate(size, true);
    return call_end(*out_data ? DRIVER_SUCCESS : DRIVER_OUT_OF_MEMORY, 1);
}

cuda_result cuMemFreeHost(void *data)
{
    BEGIN(CALL_RELEASES);
    return memory_free(data, true) ? call_end(DRIVER_SUCCESS, -1)
                                   : call_refuse("not an allocation");
}

cuda_result cuMemHostRegister_v2(void *data, size_t size, unsigned flags)
{
    BEGIN(CALL_ALLOCATES);
    if (!(flags & DRIVER_REGISTER_FOR_DEVICE) || !memory_register(data, size))
        return call_refuse("memory that the device is not to read, or that is pinned already");
    return call_end(DRIVER_SUCCESS, 1);
}

cuda_result cuMemHostUnregister(void *data)
{
    BEGIN(CALL_RELEASES);
    return memory_unregister(data) ? call_end(DRIVER_SUCCESS, -1) : call_refuse("not registered");
}

cuda_result cuMemHostGetDevicePointer_v2(cuda_address *out_address, void *data, unsigned flags)
{
    (void)flags;
    BEGIN(CALL_IN_CONTEXT);
    *out_address = (uintptr_t)data;
    return memory_touch(data, 1, true) ? call_end(DRIVER_SUCCESS, 0) : call_refuse("not pinned");
}

/* Not for the runtime: NVRTC asks any driver that it finds for this, and crashes if it is absent.
 */
__attribute__((visibility("default"))) cuda_result cuGetExportTable(const void **out_table,
                                                                    const void *id);

cuda_result cuGetExportTable(const void **out_table, const void *id)
{
    (void)id;
    *out_table = NULL;
    return DRIVER_INVALID_VALUE;
}
