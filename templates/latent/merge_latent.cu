/* Joins the splits of attend_latent.cu and attend_listed.cu.
 *
 * Computes  output = the splits' sums over their totals, all relative to the highest score.
 * Layout    See latent_splits.cuh. The grid is (query, MERGE_COLUMNS columns). Warps take the
 *           splits in turn, and are then joined in their order.
 * Bound by  Latency, so all of a warp's loads are in flight together. */
#include "templates/common/normed.cuh"
#include "templates/latent/latent_splits.cuh"

constexpr int WARP_SPLITS = SPLITS <= 64 ? 8 : (SPLITS + 15) / 16;
constexpr int WARPS = (SPLITS + WARP_SPLITS - 1) / WARP_SPLITS;
constexpr int THREADS = WARPS * WARP;

static_assert(MERGE_COLUMNS == WARP * THREAD_COLUMNS, "a warp spans the block's columns");

struct Arguments {
    u64 *clock;
    const step_header *step;
    const float *sums;           /* [queries, SPLITS, VALUE_SIZE] */
    const TwoFloats *statistics; /* [queries, SPLITS] */
    bf16 *output;                /* [queries, VALUE_SIZE] */
};

struct Partial {
    FourFloats sums;
    TwoFloats statistics;
};

struct Shared {
    Partial partials[WARPS][WARP];
};

template <int COUNT, class Find>
DEVICE Partial merge(Find find)
{
    Partial parts[COUNT];
    Partial merged = {{}, {NO_SCORE, 0}};
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        parts[i] = find(i);
#pragma unroll
    for (const Partial &part : parts)
        merged.statistics.first = fmaxf(merged.statistics.first, part.statistics.first);
#pragma unroll
    for (const Partial &part : parts) {
        float weight = fast_exp2(part.statistics.first - merged.statistics.first);
        merged.statistics.second += weight * part.statistics.second;
#pragma unroll
        for (int i = 0; i < THREAD_COLUMNS; i++)
            merged.sums.value[i] += weight * part.sums.value[i];
    }
    return merged;
}

KERNEL(merge_latent, THREADS, (REGISTER_SHARE<THREADS, 1>), sizeof(Shared))
{
    u64 query = blockIdx.x;
    int row = static_cast<int>(blockIdx.x) / HEADS;
    int column = static_cast<int>(blockIdx.y) * MERGE_COLUMNS + lane_index() * THREAD_COLUMNS;
    bool is_live = row < arguments.step->sequence_count;
    int splits = is_live ? splits_through(arguments.step->sequences[row].first_position) : 0;
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (!is_live)
        return;
    Shared &shared = shared_as<Shared>();
    shared.partials[warp_index()][lane_index()] = merge<WARP_SPLITS>([&](int i) {
        int split = i * WARPS + warp_index();
        u64 at = query * SPLITS + split;
        return split < splits ? Partial{four_at(arguments.sums + at * VALUE_SIZE + column),
                                        arguments.statistics[at]}
                              : Partial{{}, {NO_SCORE, 0}};
    });
    sync_block();
    if (warp_index() > 0)
        return;
    Partial whole = merge<WARPS>([&](int warp) { return shared.partials[warp][lane_index()]; });
#pragma unroll
    for (float &sum : whole.sums.value)
        sum *= 1 / whole.statistics.second;
    store_rounded(arguments.output + query * VALUE_SIZE + column, whole.sums);
}
