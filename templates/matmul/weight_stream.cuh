/* One warp's pipeline through its split of a strip's columns, for steps of a few tokens.
 *
 * The warp owns a ring of STAGES runs of RUN_TILES tiles and refills each as soon as it is used, so
 * the loop has no block barrier. The ring is filled before the PDL wait, which keeps memory busy
 * while the previous kernel ends.
 *
 * That first filling is paced. Requests beyond those that keep DRAM busy only queue up, and the
 * previous kernel's loads, and even its end, would wait behind them for microseconds. */
#pragma once

#include "templates/matmul/late_scales.cuh"

CONSTANT(FORMAT, FORMAT_MXFP4);
CONSTANT(TILES, 45);
CONSTANT(K_WARPS, 3); /* This many warps split the columns of a strip (split-K). */
CONSTANT(RUN_TILES, 3);
CONSTANT(STAGES, 3);
CONSTANT(PACE, 2); /* While the ring first fills, at most so many stages are on their way. */
/* This limit for each thread leaves room for the next kernel's blocks beside this one's. */
CONSTANT(REGISTERS, 56);

static_assert(TILES % RUN_TILES == 0, "runs are whole");
static_assert(PACE >= 1, "a ring must fill");

using Weights = Strip<FORMAT, TILES>;
constexpr bool MAY_SCALE_LATE = can_scale_late(FORMAT, RUN_TILES);

/* A token's activations in shared memory. Where one ldmatrix reads several tokens, PADDING spreads
 * their rows over the banks. */
template <int PADDING>
using InputRow = bf16[Weights::WIDTH + PADDING];

union StreamRing {
    TileRun<FORMAT, RUN_TILES> runs[STAGES];
    /* After the loop, the warp leaves its accumulators here for add_splits. */
    FourFloats sums[WARP];
};

/* Requests one input row with all THREADS threads. */
template <int THREADS>
DEVICE void request_row(bf16 *staged, const bf16 *rows, int row)
{
    const bf16 *source = rows + static_cast<u64>(row) * Weights::WIDTH;
#pragma unroll
    for (int first = 0; first < Weights::WIDTH; first += THREADS * COPY_ELEMENTS) {
        int at = first + thread_index() * COPY_ELEMENTS;
        if (at < Weights::WIDTH)
            copy_async(staged + at, source + at);
    }
}

struct WeightStream {
    static constexpr int RUNS = TILES / RUN_TILES;
    static constexpr int RUN_COLUMNS = RUN_TILES * TILE_COLUMNS;
    using Run = TileRun<FORMAT, RUN_TILES>;

    StreamRing &ring;
    Run::Source source;
    int split;
    int runs;
    u64 policy;

    /* Takes every K_WARPS-th run from `own_split` on, and commits STAGES groups of copies. One
     * that idles takes none, and its sums are zeros. */
    DEVICE WeightStream(StreamRing &own_ring, const u8 *strip, int own_split, bool idles = false)
        : ring(own_ring), source(Run::source<Weights>(strip, own_split)), split(own_split),
          runs(idles                 ? 0
               : RUNS % K_WARPS == 0 ? RUNS / K_WARPS
                                     : (RUNS - split + K_WARPS - 1) / K_WARPS),
          policy(read_once_policy())
    {
#pragma unroll
        for (int stage = 0; stage < STAGES; stage++) {
            if (stage >= PACE && stage < runs)
                wait_for_copies<PACE - 1>();
            request(ring.runs[stage], stage);
        }
    }

    DEVICE void request(Run &slot, int index) const
    {
        if (index < runs)
            slot.request(source.after(0, index * K_WARPS), policy);
        commit_copies();
    }

    /* There are two sets of accumulators, so that an mma need not wait for the one before it. */
    static DEVICE void multiply_run(const Run &slot, const bf16 *input, float (&sums)[2][4])
    {
#pragma unroll
        for (int index = 0; index < RUN_TILES; index++) {
            Tile<FORMAT> tile;
            tile.load(slot, index);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                Words b = load_matrices(input + index * TILE_COLUMNS + half * TILE_COLUMNS / 2);
                multiply_add(sums[0], tile.operand(2 * half), b.word[0], b.word[1]);
                multiply_add(sums[1], tile.operand(2 * half + 1), b.word[2], b.word[3]);
            }
        }
    }

    /* Without waits between them, one run's loads overlap the products of the one before. */
    template <class Use>
    DEVICE void use_resident_runs(Use use) const
    {
        wait_for_copies<0>();
        sync_warp();
#pragma unroll
        for (int i = 0; i < STAGES; i++)
            if (i < runs)
                use(ring.runs[i], i * K_WARPS * RUN_COLUMNS);
        sync_warp();
    }

    template <class Use>
    DEVICE void use_streamed_runs(Use use) const
    {
        int stage = 0;
#pragma unroll 1
        for (int i = 0; i < runs; i++) {
            wait_for_copies<STAGES - 1>();
            sync_warp();
            use(ring.runs[stage], i * K_WARPS * RUN_COLUMNS);
            sync_warp();
            request(ring.runs[stage], i + STAGES);
            stage = stage + 1 == STAGES ? 0 : stage + 1;
        }
    }

    /* Calls use(a run, its first column) for each of the warp's. */
    template <class Use>
    DEVICE void for_each_run(Use use) const
    {
        if constexpr (STAGES > 2 && STAGES * K_WARPS >= RUNS)
            use_resident_runs(use);
        else
            use_streamed_runs(use);
    }

    /* `input` is the row of this lane's token, lane % 8. Gives the lane's four accumulators. */
    DEVICE FourFloats multiply(const bf16 *input) const
    {
        float sums[2][4] = {};
        input += split * RUN_COLUMNS + lane_index() / 8 * COPY_ELEMENTS;
        for_each_run([&](const Run &run, int column) { multiply_run(run, input + column, sums); });
        return {{sums[0][0] + sums[1][0], sums[0][1] + sums[1][1], sums[0][2] + sums[1][2],
                 sums[0][3] + sums[1][3]}};
    }

    /* Does the same in the quickest way for TOKENS. The lane's token is lane % TOKENS. */
    template <int TOKENS>
    DEVICE FourFloats multiply(const bf16 *input, const ZeroInput &zeros) const
    {
        if constexpr (TOKENS <= PAIR_TOKENS && MAY_SCALE_LATE) {
            LateScaledSums<FORMAT, RUN_TILES, TOKENS> sums;
            input += split * RUN_COLUMNS + sums.lane_tile() * TILE_COLUMNS +
                     lane_index() / 8 * COPY_ELEMENTS;
            for_each_run([&](const Run &run, int column) {
                const auto *pieces = reinterpret_cast<const Words *>(input + column);
                sums.add(run, zeros, [&](int) { return pieces; });
            });
            return sums.total();
        } else {
            return multiply(input);
        }
    }
};

/* Adds, in order, what COUNT warps left in their rings. */
template <int COUNT>
DEVICE FourFloats add_splits(const StreamRing *rings)
{
    FourFloats total = {};
#pragma unroll
    for (int split = 0; split < COUNT; split++)
        total += rings[split].sums[lane_index()];
    return total;
}
