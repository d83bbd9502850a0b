/* The part of NCCL's interface that the runtime uses, opened with dlopen.
 *
 * It is declared here so that the runtime builds without NCCL. */
#ifndef MOEC_CUDA_NCCL_H
#define MOEC_CUDA_NCCL_H

#include "runtime/cuda/driver.h"

typedef unsigned nccl_result;
typedef struct ncclComm *nccl_communicator;

typedef struct ncclWindow *nccl_window;

typedef struct {
    char bytes[128];
} nccl_id;

enum {
    NCCL_SUCCESS = 0,
    NCCL_IN_PROGRESS = 7,
    NCCL_FLOAT32 = 7,
    NCCL_SUM = 0,
    NCCL_WINDOW_SYMMETRIC = 1,
};

/* X(result, symbol, parameter types...) */
#define NCCL_FUNCTIONS(X)                                                                          \
    X(const char *, ncclGetErrorString, nccl_result)                                               \
    X(const char *, ncclGetLastError, nccl_communicator)                                           \
    X(nccl_result, ncclGetUniqueId, nccl_id *)                                                     \
    X(nccl_result, ncclCommInitRank, nccl_communicator *, int, nccl_id, int)                       \
    X(nccl_result, ncclCommGetAsyncError, nccl_communicator, nccl_result *)                        \
    X(nccl_result, ncclCommDestroy, nccl_communicator)                                             \
    X(nccl_result, ncclCommAbort, nccl_communicator)                                               \
    X(nccl_result, ncclAllReduce, const void *, void *, size_t, unsigned, unsigned,                \
      nccl_communicator, cuda_stream)                                                              \
    X(nccl_result, ncclReduceScatter, const void *, void *, size_t, unsigned, unsigned,            \
      nccl_communicator, cuda_stream)                                                              \
    X(nccl_result, ncclAllGather, const void *, void *, size_t, unsigned, nccl_communicator,       \
      cuda_stream)                                                                                 \
    X(nccl_result, ncclSend, const void *, size_t, unsigned, int, nccl_communicator, cuda_stream)  \
    X(nccl_result, ncclRecv, void *, size_t, unsigned, int, nccl_communicator, cuda_stream)

/* An NCCL older than 2.27 lacks the last of these, which is then NULL. */
#define NCCL_WINDOW_FUNCTIONS(X)                                                                   \
    X(nccl_result, ncclCommSplit, nccl_communicator, int, int, nccl_communicator *, void *)        \
    X(nccl_result, ncclMemAlloc, void **, size_t)                                                  \
    X(nccl_result, ncclMemFree, void *)                                                            \
    X(nccl_result, ncclCommWindowRegister, nccl_communicator, void *, size_t, nccl_window *, int)

typedef struct {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `symbol` is a declarator. */
#define NCCL_FIELD(result, symbol, ...) result (*symbol)(__VA_ARGS__);
    NCCL_FUNCTIONS(NCCL_FIELD)
    NCCL_WINDOW_FUNCTIONS(NCCL_FIELD)
#undef NCCL_FIELD
} nccl_library;

/* Opens NCCL, which then stays in the process. It returns MOEC_NOT_FOUND, with the reason, when
 * NCCL is absent or too old. */
MOEC_MUST_USE moec_status nccl_open(nccl_library *out_library, moec_error *err);

MOEC_MUST_USE moec_status nccl_check(const nccl_library *library, nccl_result result,
                                     const char *what, moec_error *err);

/* Calls NCCL and yields a moec_status. */
#define NCCL_CALL(library, err, symbol, ...)                                                       \
    nccl_check((library), (library)->symbol(__VA_ARGS__), #symbol, (err))

#endif
