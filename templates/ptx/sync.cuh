/* Threads working together: barriers, shuffles, reductions and integer atomics. */
#pragma once

#include "templates/types.cuh"

/* Every thread of the block that has not ended must call it. */
DEVICE void sync_block()
{
    asm volatile("bar.sync 0;" ::: "memory");
}

/* All 32 lanes must call this and the three after it. Only this one orders memory. */
DEVICE void sync_warp()
{
    asm volatile("bar.warp.sync 0xffffffff;" ::: "memory");
}

DEVICE u32 shuffle(u32 value, int source_lane)
{
    return __shfl_sync(0xffffffff, value, source_lane);
}

DEVICE u32 shuffle_xor(u32 value, int lane_mask)
{
    return __shfl_xor_sync(0xffffffff, value, lane_mask);
}

DEVICE u32 warp_max_unsigned(u32 value)
{
    return __reduce_max_sync(0xffffffff, value);
}

/* These two take global or shared memory, return the old value, and order nothing else. */
DEVICE u32 atomic_add(u32 *address, u32 amount)
{
    return atomicAdd(address, amount);
}

DEVICE u64 atomic_add(u64 *address, u64 amount)
{
    return atomicAdd(address, amount);
}

/* Adds 1 to a global counter. What came before it, in this thread or behind a barrier, is visible
 * to a thread that later counts on the same counter. Returns the old value. */
DEVICE u32 count_arrival(u32 *counter)
{
    u32 before;
    asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;"
                 : "=r"(before)
                 : "l"(counter)
                 : "memory");
    return before;
}

/* With these two, a launch can follow the previous one piece by piece, before that has ended. The
 * earlier launch adds 1 to a global counter, and the later one waits until it has reached `count`.
 * What came before an addition, in its thread or behind a barrier, is then visible. */
DEVICE void count_for_next_launch(u32 *counter)
{
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

/* A wait that has gone on for far longer than any kernel runs stops the launch with an error. */
DEVICE void wait_for_count(const u32 *counter, u32 count)
{
    asm volatile("{ .reg .pred over; .reg .u32 seen, tries;"
                 "  mov.u32 tries, 0x4000000;"
                 "again:"
                 "  ld.acquire.gpu.global.u32 seen, [%0];"
                 "  setp.ge.u32 over, seen, %1;"
                 "  @over bra done;"
                 "  sub.u32 tries, tries, 1;"
                 "  setp.eq.u32 over, tries, 0;"
                 "  @!over bra again;"
                 "  trap;"
                 "done: }" ::"l"(counter),
                 "r"(count)
                 : "memory");
}
