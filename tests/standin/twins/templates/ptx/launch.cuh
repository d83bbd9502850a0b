/* Host twins of templates/ptx/launch.cuh. */
#pragma once

#include "templates/types.cuh"

TWIN void wait_for_previous_launch()
{
#if __CUDA_ARCH__ >= 900
    machine->wait_for_previous_launch();
#endif
}

TWIN void let_next_launch_start()
{
#if __CUDA_ARCH__ >= 900
    machine->let_next_launch_start();
#endif
}

TWIN __attribute__((const)) void *shared_memory()
{
    return machine->shared;
}

TWIN u64 clock_nanoseconds()
{
    return machine->nanoseconds();
}
