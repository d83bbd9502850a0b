/* Host twins of templates/ptx/barrier.cuh.
 *
 * Copies land as soon as they are tied to a barrier. Until a reader has waited for it, they count
 * as another thread's unordered writes. */
#pragma once

#include "templates/ptx/copy.cuh"
#include "templates/ptx/sync.cuh"

struct Barrier {
    u64 state;
};

TWIN void start_barrier(Barrier &barrier, u32 arrivals)
{
    machine->start_barrier(&barrier, arrivals, CALL_SITE);
}

TWIN void arrive(Barrier &barrier)
{
    machine->meet_warp(nullptr, nullptr, CALL_SITE);
    if (machine->thread % WARP == 0)
        machine->count_at_barrier(&barrier, 1, 0, CALL_SITE);
    machine->give_way(CALL_SITE);
}

TWIN void arrive_after_copies(Barrier &barrier)
{
    machine->commit_copies();
    machine->wait_for_copies(0);
    machine->count_at_barrier(&barrier, 1, 0, CALL_SITE);
}

TWIN void expect_bytes(Barrier &barrier, u32 bytes)
{
    if (machine->thread % WARP == 0)
        machine->count_at_barrier(&barrier, 0, -static_cast<int>(bytes), CALL_SITE);
    machine->meet_warp(nullptr, nullptr, CALL_SITE);
}

TWIN void twin_no_step(void *const *)
{
}

template <int BYTES>
TWIN void copy_bulk(void *shared, const void *global, Barrier &barrier)
{
    if ((reinterpret_cast<u64>(shared) | reinterpret_cast<u64>(global) | BYTES) % 16 != 0)
        machine->fault("misaligned copy", CALL_SITE);
    machine->meet_warp(twin_no_step, nullptr, CALL_SITE);
    if (machine->thread % WARP != 0)
        return;
    machine->access(global, BYTES, STANDIN_READ, CALL_SITE);
    machine->access(shared, BYTES, STANDIN_WRITE, CALL_SITE);
    __builtin_memcpy(shared, global, BYTES);
    machine->count_at_barrier(&barrier, 0, BYTES, CALL_SITE);
}

template <int BYTES>
DEVICE void copy_bulk(void *shared, const void *global, Barrier &barrier, u64)
{
    copy_bulk<BYTES>(shared, global, barrier);
}

TWIN void prefetch_bulk(const void *global, u32 bytes)
{
    if ((reinterpret_cast<u64>(global) | bytes) % 16 != 0)
        machine->fault("misaligned prefetch", CALL_SITE);
    machine->access(global, bytes, STANDIN_READ, CALL_SITE);
}

TWIN void wait_for_phase(Barrier &barrier, u32 parity)
{
    machine->meet_warp(twin_no_step, nullptr, CALL_SITE);
    while (!machine->phase_has_ended(&barrier, parity, CALL_SITE))
        machine->give_way(CALL_SITE);
}
