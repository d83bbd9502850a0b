/* The parts of a warp-specialised kernel. A block has some warpgroups that compute (the consumers),
 * followed by one that fetches for them (the producer). Data passes between the two roles through
 * rings of stages in shared memory. */
#pragma once

#include "templates/common/kernel.cuh"
#include "templates/ptx/barrier.cuh"
#include "templates/ptx/warpgroup.cuh"

constexpr int GROUP_WARPS = 4;

/* Stops the compiler from moving other work on an accumulator across this point, into the time when
 * a wgmma is using it. */
template <int PARTS>
DEVICE void settle_all(float (&sums)[PARTS][4])
{
#pragma unroll
    for (int i = 0; i < 4 * PARTS; i++)
        settle(sums[i / 4][i % 4]);
}

/* A block has its multiprocessor to itself. The fetching warpgroup keeps FETCHING_REGISTERS for
 * each thread, and gives the rest to the computing ones, which hold the accumulators. */
template <int COMPUTING_GROUPS, int FETCHING_REGISTERS>
struct Roles {
    static constexpr int COMPUTING_WARPS = COMPUTING_GROUPS * GROUP_WARPS;
    static constexpr int THREADS = (COMPUTING_WARPS + GROUP_WARPS) * WARP;
    static constexpr int REGISTERS = REGISTER_SHARE<THREADS, 1>;
    static constexpr int SPARE_REGISTERS = (REGISTERS - FETCHING_REGISTERS) / COMPUTING_GROUPS;

    /* Each function gets its warp's number within the role. */
    template <class Compute, class Fetch>
    static DEVICE void run(Compute compute, Fetch fetch)
    {
        /* The shuffle tells the compiler that all lanes agree. */
        auto warp = static_cast<int>(shuffle(warp_index(), 0));
        if (warp >= COMPUTING_WARPS) {
            give_up_registers<FETCHING_REGISTERS>();
            fetch(warp - COMPUTING_WARPS);
            commit_copies();
            wait_for_copies<0>();
        } else {
            take_registers<REGISTERS + SPARE_REGISTERS / 8 * 8>();
            compute(warp);
        }
    }
};

/* Each stage has two barriers. Readers wait at `filled`, and the producer waits at `emptied`. */
template <class ItemType, int STAGE_COUNT>
struct Ring {
    using Item = ItemType;
    static constexpr u32 STAGES = STAGE_COUNT;
    Item items[STAGES];
    Barrier filled[STAGES];
    Barrier emptied[STAGES];

    DEVICE void start(int filling_arrivals, int reading_warps)
    {
        for (u32 stage = 0; stage < STAGES; stage++) {
            start_barrier(filled[stage], filling_arrivals);
            start_barrier(emptied[stage], reading_warps);
        }
    }
};

/* A warp's position in a ring. The parity flips on each lap, as the barriers' phases do. */
template <class Ring>
struct Cursor {
    Ring &ring;
    u32 stage = 0;
    u32 parity = 0;

    DEVICE typename Ring::Item &wait_until_empty() const
    {
        wait_for_phase(emptied(), parity ^ 1);
        return ring.items[stage];
    }

    DEVICE typename Ring::Item &wait_until_filled() const
    {
        wait_for_phase(filled(), parity);
        return ring.items[stage];
    }

    DEVICE Barrier &filled() const
    {
        return ring.filled[stage];
    }

    DEVICE Barrier &emptied() const
    {
        return ring.emptied[stage];
    }

    DEVICE u32 previous_stage() const
    {
        return stage == 0 ? Ring::STAGES - 1 : stage - 1;
    }

    DEVICE Barrier &previous_emptied() const
    {
        return ring.emptied[previous_stage()];
    }

    DEVICE void advance()
    {
        bool wraps = ++stage == Ring::STAGES;
        stage = wraps ? 0 : stage;
        parity ^= wraps;
    }
};

/* Makes COUNT warpgroups take turns, starting with the first (ping-pong scheduling). */
template <int COUNT>
struct Turn {
    Barrier (&barriers)[COUNT];
    int group;
    u32 parity = group == 0;

    DEVICE void take()
    {
        wait_for_phase(barriers[group], parity);
        parity ^= 1;
    }

    DEVICE void pass_on() const
    {
        arrive(barriers[group + 1 == COUNT ? 0 : group + 1]);
    }
};
