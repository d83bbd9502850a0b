/* The machine that a plan is for: its target, and the NVRTC that compiles for it. */
#ifndef MOEC_CLI_MACHINE_H
#define MOEC_CLI_MACHINE_H

#include "compiler/nvrtc/kernels.h"
#include "runtime/cuda/device.h"
#include "runtime/executor/executor.h"

typedef struct {
    moec_target target;
    bool has_gpu; /* One of the target's kind is present, and `gpu` describes it. */
    bool picked;  /* By auto, so the plan is meant to run here. */
    cuda_device_facts gpu;
    moec_error reason; /* For a target that was picked. */
} target_machine;

/* With a NULL `wanted` it picks a target. */
target_machine machine_find(const moec_target *wanted);
/* Says which target was picked, if one was, and why. */
void machine_report(const target_machine *machine);
/* Does both. */
target_machine machine_choose(const moec_target *wanted);

/* What a load there takes beside the buffers. */
memory_overhead machine_overhead(const target_machine *machine, const plan_split *split);

/* The host of a card that is not present has as much memory as is asked of it. */
host_room machine_host_room(const target_machine *machine, const plan_split *split);

/* Yields NULL for the CPU. Fails if a GPU that was picked could not load what this NVRTC makes. */
MOEC_MUST_USE moec_status machine_open_nvrtc(const target_machine *machine, const char *path,
                                             nvrtc_library **out_library, moec_error *err);

#endif
