#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <string.h>

static const struct {
    const char *name;
    size_t offset;
} symbols[] = {
#define SYMBOL_ROW(symbol, ...) {#symbol, offsetof(cuda_driver, symbol)},
    CUDA_DRIVER_FUNCTIONS(SYMBOL_ROW)
#undef SYMBOL_ROW
};

static moec_status find_symbols(void *library, cuda_driver *out_driver, moec_error *err)
{
    for (size_t i = 0; i < MOEC_COUNT(symbols); i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return moec_fail(err, MOEC_NOT_FOUND,
                             "the NVIDIA driver is too old: libcuda.so.1 has no %s",
                             symbols[i].name);
        memcpy((char *)out_driver + symbols[i].offset, &address, sizeof address);
    }
    return MOEC_OK;
}

moec_status cuda_driver_open(cuda_driver *out_driver, moec_error *err)
{
    /* The driver starts threads of its own, so it must outlive dlclose. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return moec_fail(err, MOEC_NOT_FOUND, "no NVIDIA driver was found (%s)", dlerror());
    moec_status status = find_symbols(library, out_driver, err);
    dlclose(library);
    MOEC_TRY(status);

    cuda_result result = out_driver->cuInit(0);
    if (result == DRIVER_NO_DEVICE)
        return moec_fail(err, MOEC_NOT_FOUND, "the NVIDIA driver sees no GPU");
    if (cuda_check(out_driver, result, "cuInit", err) != MOEC_OK) {
        moec_error_prefix(err, "the NVIDIA driver cannot start");
        return MOEC_NOT_FOUND;
    }
    return MOEC_OK;
}

moec_status cuda_check(const cuda_driver *driver, cuda_result result, const char *symbol,
                       moec_error *err)
{
    if (result == DRIVER_SUCCESS)
        return MOEC_OK;
    const char *reason = NULL;
    if (driver->cuGetErrorString(result, &reason) != DRIVER_SUCCESS || !reason)
        reason = "unknown error";
    return moec_fail(err, result == DRIVER_OUT_OF_MEMORY ? MOEC_NO_MEMORY : MOEC_DEVICE,
                     "%s failed: %s (CUDA error %u)", symbol, reason, result);
}
