/* Runs a kernel: one block at a time, with its threads as fibers. */
#ifndef MOEC_STANDIN_LAUNCH_H
#define MOEC_STANDIN_LAUNCH_H

#include "runtime/base/error.h"
#include "runtime/plan/format.h"
#include "tests/standin/driver/host_calls.h"
#include "tests/standin/driver/module.h"

enum {
    MAX_THREADS = 1024,
    MAX_WARPS = MAX_THREADS / STANDIN_LANES,
    MAX_SHARED_BYTES = 227 << 10,
};

typedef struct {
    standin_module *module;
    unsigned grid[3];
    unsigned threads;
    unsigned shared_bytes;
    bool overlaps;
    host_call *call; /* If there is no module. */
    _Alignas(16) char arguments[PLAN_MAX_ARGUMENT_BYTES];
} standin_launch;

/* The thread that is running. */
extern standin_machine machine;

/* Its module must be prepared. Reports a fault and returns false. */
bool launch_run(const standin_launch *launch);

/* Called from a kernel's thread; ends the launch. */
_Noreturn void launch_fault(const void *site, const char *format, ...) MOEC_PRINTF(2);

#endif
