/* The part of the CUDA driver's interface that the runtime uses, opened with dlopen.
 *
 * It is declared here so that the runtime builds without a CUDA toolkit. Where cuda.h exists,
 * tests/standin/test_driver_declarations.c holds every line of it against that header. */
#ifndef MOEC_CUDA_DRIVER_H
#define MOEC_CUDA_DRIVER_H

#include <stddef.h>

#include "runtime/base/error.h"

typedef unsigned cuda_result;
typedef unsigned long long cuda_address;
typedef struct CUctx_st *cuda_context;
typedef struct CUstream_st *cuda_stream;
typedef struct CUevent_st *cuda_event;
typedef struct CUmod_st *cuda_module;
typedef struct CUfunc_st *cuda_function;
typedef struct CUgraph_st *cuda_graph;
typedef struct CUgraphExec_st *cuda_executable;

enum {
    DRIVER_SUCCESS = 0,
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_NO_DEVICE = 100,

    DRIVER_DEVICE_MULTIPROCESSORS = 16,
    DRIVER_DEVICE_INTEGRATED = 18,
    DRIVER_DEVICE_MEMORY_KILOHERTZ = 36,
    DRIVER_DEVICE_MEMORY_BUS_BITS = 37,
    DRIVER_DEVICE_MAJOR = 75,
    DRIVER_DEVICE_MINOR = 76,
    DRIVER_DEVICE_SHARED_BYTES = 97,

    DRIVER_FUNCTION_SHARED_BYTES = 8,
    DRIVER_FUNCTION_CARVEOUT = 9,

    DRIVER_LAUNCH_CLUSTER = 4,
    DRIVER_LAUNCH_OVERLAPS = 6,

    DRIVER_STREAM_NON_BLOCKING = 1,
    DRIVER_EVENT_NO_TIMING = 2,
    DRIVER_CAPTURE_THREAD_LOCAL = 1,

    DRIVER_REGISTER_FOR_DEVICE = 2,
    DRIVER_REGISTER_READ_ONLY = 8,

    /* The driver takes a small copy from pageable memory at once, without waiting for the stream.
     * This is half of the 64 KB that NVIDIA's guide gives for that. */
    DRIVER_INLINE_COPY_BYTES = 32 << 10,
};

typedef struct {
    unsigned id;
    _Alignas(8) union {
        char bytes[64];
        unsigned cluster[3];
        int overlaps;
    } value;
} cuda_launch_attribute;

typedef struct {
    unsigned grid[3];
    unsigned block[3];
    unsigned shared_bytes;
    cuda_stream stream;
    cuda_launch_attribute *attributes;
    unsigned attribute_count;
} cuda_launch_config;

/* X(symbol, parameter types...). Each returns a cuda_result. */
#define CUDA_DRIVER_FUNCTIONS(X)                                                                   \
    X(cuInit, unsigned)                                                                            \
    X(cuGetErrorString, cuda_result, const char **)                                                \
    X(cuDriverGetVersion, int *)                                                                   \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetName, char *, int, int)                                                           \
    X(cuDeviceGetAttribute, int *, unsigned, int)                                                  \
    X(cuDeviceTotalMem_v2, size_t *, int)                                                          \
    X(cuDevicePrimaryCtxRetain, cuda_context *, int)                                               \
    X(cuDevicePrimaryCtxRelease_v2, int)                                                           \
    X(cuCtxPushCurrent_v2, cuda_context)                                                           \
    X(cuCtxPopCurrent_v2, cuda_context *)                                                          \
    X(cuMemGetInfo_v2, size_t *, size_t *)                                                         \
    X(cuMemAlloc_v2, cuda_address *, size_t)                                                       \
    X(cuMemFree_v2, cuda_address)                                                                  \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                                   \
    X(cuMemFreeHost, void *)                                                                       \
    X(cuMemHostRegister_v2, void *, size_t, unsigned)                                              \
    X(cuMemHostUnregister, void *)                                                                 \
    X(cuMemHostGetDevicePointer_v2, cuda_address *, void *, unsigned)                              \
    X(cuMemcpyHtoDAsync_v2, cuda_address, const void *, size_t, cuda_stream)                       \
    X(cuMemcpyDtoHAsync_v2, void *, cuda_address, size_t, cuda_stream)                             \
    X(cuMemcpyDtoDAsync_v2, cuda_address, cuda_address, size_t, cuda_stream)                       \
    X(cuMemsetD8Async, cuda_address, unsigned char, size_t, cuda_stream)                           \
    X(cuStreamCreate, cuda_stream *, unsigned)                                                     \
    X(cuStreamDestroy_v2, cuda_stream)                                                             \
    X(cuStreamSynchronize, cuda_stream)                                                            \
    X(cuStreamWaitEvent, cuda_stream, cuda_event, unsigned)                                        \
    X(cuStreamBeginCapture_v2, cuda_stream, unsigned)                                              \
    X(cuStreamEndCapture, cuda_stream, cuda_graph *)                                               \
    X(cuEventCreate, cuda_event *, unsigned)                                                       \
    X(cuEventDestroy_v2, cuda_event)                                                               \
    X(cuEventRecord, cuda_event, cuda_stream)                                                      \
    X(cuEventSynchronize, cuda_event)                                                              \
    X(cuModuleLoadData, cuda_module *, const void *)                                               \
    X(cuModuleUnload, cuda_module)                                                                 \
    X(cuModuleGetFunction, cuda_function *, cuda_module, const char *)                             \
    X(cuFuncSetAttribute, cuda_function, unsigned, int)                                            \
    X(cuLaunchKernelEx, const cuda_launch_config *, cuda_function, void **, void **)               \
    X(cuGraphInstantiateWithFlags, cuda_executable *, cuda_graph, unsigned long long)              \
    X(cuGraphUpload, cuda_executable, cuda_stream)                                                 \
    X(cuGraphLaunch, cuda_executable, cuda_stream)                                                 \
    X(cuGraphDestroy, cuda_graph)                                                                  \
    X(cuGraphExecDestroy, cuda_executable)

typedef struct {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `symbol` is a declarator. */
#define CUDA_DRIVER_FIELD(symbol, ...) cuda_result (*symbol)(__VA_ARGS__);
    CUDA_DRIVER_FUNCTIONS(CUDA_DRIVER_FIELD)
#undef CUDA_DRIVER_FIELD
} cuda_driver;

/* Opens and starts the driver, which then stays in the process. MOEC_NOT_FOUND, with the reason,
 * when it is absent or cannot be used. */
MOEC_MUST_USE moec_status cuda_driver_open(cuda_driver *out_driver, moec_error *err);

MOEC_MUST_USE moec_status cuda_check(const cuda_driver *driver, cuda_result result,
                                     const char *symbol, moec_error *err);

/* Calls the driver and yields a moec_status. */
#define CUDA_CALL(driver, err, symbol, ...)                                                        \
    cuda_check((driver), (driver)->symbol(__VA_ARGS__), #symbol, (err))

#endif
