/* What every entry point shares: one lock, the trace, faults on request, and a count of leaks. */
#ifndef MOEC_STANDIN_CALLS_H
#define MOEC_STANDIN_CALLS_H

#include "runtime/cuda/driver.h"

#define DECLARE_ENTRY_POINT(symbol, ...)                                                           \
    __attribute__((visibility("default"))) cuda_result symbol(__VA_ARGS__);
CUDA_DRIVER_FUNCTIONS(DECLARE_ENTRY_POINT)
#undef DECLARE_ENTRY_POINT

enum {
    DRIVER_INVALID_VALUE = 1,
    DRIVER_INVALID_IMAGE = 200,
    DRIVER_INVALID_CONTEXT = 201,
    DRIVER_LOST = 719,
    DRIVER_UNKNOWN = 999,
};

typedef enum {
    CALL_ANYWHERE,
    CALL_IN_CONTEXT,
    CALL_ALLOCATES, /* In a context; asked to fail, it runs out of memory. */
    CALL_RELEASES,  /* In a context; never asked to fail, since nothing could be done about it. */
    CALL_RELEASES_CONTEXT,
} call_kind;

/* Takes the lock, unless the call is to fail. */
cuda_result call_begin(const char *name, call_kind kind);
/* Both give the lock back. `objects` is how many the call made, or minus how many it released. */
cuda_result call_end(cuda_result result, int objects);
cuda_result call_refuse(const char *reason);

#define BEGIN(kind)                                                                                \
    do {                                                                                           \
        cuda_result begun = call_begin(__func__, kind);                                            \
        if (begun != DRIVER_SUCCESS)                                                               \
            return begun;                                                                          \
    } while (0)

/* How often this thread has pushed the context. */
extern _Thread_local int context_depth;

#endif
