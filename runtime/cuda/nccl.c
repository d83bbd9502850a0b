#include "runtime/cuda/nccl.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

static const struct {
    const char *name;
    size_t offset;
    bool is_optional;
} symbols[] = {
#define SYMBOL_ROW(result, symbol, ...) {#symbol, offsetof(nccl_library, symbol)},
#define OPTIONAL_ROW(result, symbol, ...) {#symbol, offsetof(nccl_library, symbol), true},
    NCCL_FUNCTIONS(SYMBOL_ROW) NCCL_WINDOW_FUNCTIONS(OPTIONAL_ROW)
#undef SYMBOL_ROW
#undef OPTIONAL_ROW
};

moec_status nccl_open(nccl_library *out_library, moec_error *err)
{
    void *handle = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle)
        return moec_fail(err, MOEC_NOT_FOUND,
                         "a plan for several GPUs needs NCCL: install it, or add its folder to "
                         "LD_LIBRARY_PATH (%s)",
                         dlerror());
    moec_status status = MOEC_OK;
    for (size_t i = 0; i < MOEC_COUNT(symbols) && status == MOEC_OK; i++) {
        void *address = dlsym(handle, symbols[i].name);
        memcpy((char *)out_library + symbols[i].offset, &address, sizeof address);
        if (!address && !symbols[i].is_optional)
            status = moec_fail(err, MOEC_NOT_FOUND, "NCCL is too old: libnccl.so.2 has no %s",
                               symbols[i].name);
    }
    dlclose(handle);
    return status;
}

moec_status nccl_check(const nccl_library *library, nccl_result result, const char *what,
                       moec_error *err)
{
    if (result == NCCL_SUCCESS)
        return MOEC_OK;
    const char *detail = library->ncclGetLastError(NULL);
    detail = detail ? detail : "";
    return moec_fail(err, MOEC_DEVICE, "%s failed: %s%s%.*s", what,
                     library->ncclGetErrorString(result), *detail ? ": " : "",
                     (int)strcspn(detail, "\n"), detail);
}
