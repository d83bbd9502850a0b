/* Programmatic dependent launch (PDL), the block's shared memory and the clock.
 *
 * From sm_90 on, PDL lets a kernel start while the one before it is still running, so that it can
 * request its weights early. On older targets launches do not overlap, and the two functions for it
 * do nothing. */
#pragma once

#include "templates/types.cuh"

/* Returns when the previous launch has ended and its writes are visible. Before this, a kernel may
 * write no global memory, and may read only what no running launch writes. The one exception
 * is a launch that follows the previous one through wait_for_count. */
DEVICE void wait_for_previous_launch()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* The next launch may start once every block has called this or ended. */
DEVICE void let_next_launch_start()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* Gives the block's dynamic shared memory. Kernels declare no other. */
DEVICE void *shared_memory()
{
    extern __shared__ __align__(1024) u8 dynamic_shared[];
    return dynamic_shared;
}

DEVICE u64 clock_nanoseconds()
{
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}
