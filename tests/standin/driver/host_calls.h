/* What the stand-in driver offers the stand-in for NCCL. */
#ifndef MOEC_STANDIN_HOST_CALLS_H
#define MOEC_STANDIN_HOST_CALLS_H

#include <stdbool.h>

#include "runtime/cuda/driver.h"

#pragma GCC visibility push(default)

/* Yields false after it has reported a fault. */
typedef bool host_call(const void *arguments);

/* Makes the call a step of the graph that is being captured. Outside a capture it is refused. */
cuda_result standin_capture_call(cuda_stream stream, host_call *call, const void *arguments,
                                 size_t size);

/* For a call: whether the range is in one allocation on the device. It reports if not. */
bool standin_check_range(const void *address, size_t size);

/* Any thread. Executable graphs that hold such a call. */
int standin_graphs_with_calls(void);

#pragma GCC visibility pop

#endif
