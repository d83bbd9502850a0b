/* How the two pieces of a job that job_schedule.cuh has cut between two blocks come together.
 *
 * The warp that ends its piece first leaves its accumulators in global memory, and its counterpart
 * adds them to its own. So no block waits for another, and since a sum of two has no order, the
 * bits do not depend on which was first. */
#pragma once

#include "templates/matmul/jobs.cuh"

/* Calls use(four of the lane's accumulators, their place in global memory). */
template <int GROUPS, class Use>
DEVICE void for_each_four(float (&sums)[WIDE_STRIPS][GROUPS][4], FourFloats *piece, Use use)
{
#pragma unroll
    for (int i = 0; i < WIDE_STRIPS * GROUPS; i++)
        use(sums[i / GROUPS][i % GROUPS], piece[i * WARP + lane_index()]);
}

/* Says whether the warp now has the whole job's sums, and so must write the results. */
template <int GROUPS>
DEVICE bool join_pieces(const JobData &data, const Job &job, int own_strip,
                        float (&sums)[WIDE_STRIPS][GROUPS][4])
{
    constexpr int PIECE_FOURS = WIDE_STRIPS * GROUPS * WARP;
    if (!CUTS_JOBS || job.rounds() == ROUNDS)
        return true;
    int side = job.columns.first_round == 0;
    int meeting = (static_cast<int>(blockIdx.x) + side - 1) * Block::COMPUTING_WARPS +
                  own_strip / WIDE_STRIPS;
    u32 *arrivals = data.counters + meeting;
    FourFloats *pieces = data.pieces + 2 * meeting * PIECE_FOURS;
    bool may_be_first = shuffle(lane_index() == 0 ? atomic_add(arrivals, 0) : 0, 0) == 0;
    if (may_be_first)
        for_each_four(sums, pieces + side * PIECE_FOURS,
                      [](const float(&own)[4], FourFloats &left) {
                          left = {{own[0], own[1], own[2], own[3]}};
                      });
    sync_warp();
    if (shuffle(lane_index() == 0 ? count_arrival(arrivals) : 0, 0) == 0)
        return false;
    sync_warp();
    if (lane_index() == 0)
        *arrivals = 0;
    for_each_four(sums, pieces + (1 - side) * PIECE_FOURS, [](float(&own)[4], FourFloats other) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            own[i] += other.value[i];
    });
    return true;
}
