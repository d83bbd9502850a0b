/* What gemm.cu computes, for prefill on Hopper: persistent and warp-specialised.
 *
 * Computes  y[t] = W x[t] * scales[t] + bias, then what output.cuh makes of it.
 * Layout    W in strips [experts, STRIPS]; x bf16 [rows, TILES * 64].
 *           A job is JOB_STRIPS strips times JOB_TOKENS tokens, and block b does jobs b, b + blocks
 *           and so on. One warp describes them, one copies weights and two gather tokens, a tile of
 *           columns at a time. Each warp of the two computing warpgroups takes two strips.
 * Bound by  The tensor cores, and by L2, which every job reads its operands from. */
#include "templates/expert_tile.cuh"
#include "templates/products.cuh"
#include "templates/roles.cuh"
#include "templates/wide_output.cuh"

CONSTANT(FORMAT, FORMAT_MXFP4);
CONSTANT(TILES, 45);
CONSTANT(STRIPS, 360);
CONSTANT(SOURCE, SOURCE_EXPERT_TOKENS);
CONSTANT(NORMED, 1);
CONSTANT(TOP_K, 4);
CONSTANT(WEIGHS_INPUT, 0); /* Whether a pair's weight multiplies its input, which is then NORMED. */
CONSTANT(WARP_GROUPS, 16);
CONSTANT(STAGES, 4);
CONSTANT(BAND, 16);   /* Tiles of a dense layer's tokens that pass over the weights together. */
CONSTANT(STAGGER, 0); /* Nanoseconds between the first block's start and the last one's. */
CONSTANT(AHEAD, 2);   /* Groups whose output has started its loads. */

using Block = Roles<2, 40>;
constexpr int WARP_STRIPS = WIDE_STRIPS;
constexpr bool GROUPED = SOURCE == SOURCE_EXPERT_TOKENS || SOURCE == SOURCE_EXPERT_PAIRS;
constexpr int JOB_STRIPS = Block::COMPUTING_WARPS * WARP_STRIPS;
constexpr int JOB_TOKENS = WARP_GROUPS * GROUP_TOKENS;
constexpr int STRIP_BLOCKS = (STRIPS + JOB_STRIPS - 1) / JOB_STRIPS;
constexpr int LAST_STRIPS = (STRIPS - 1) % JOB_STRIPS + 1;
/* Whether the last strips need only one warpgroup, and so less time. */
constexpr bool ENDS_SHORT = STRIP_BLOCKS > 1 && LAST_STRIPS <= JOB_STRIPS / 2;
/* A job that is not full is cut to a multiple of this many groups. */
constexpr int GRAIN = WARP / GROUP_TOKENS;
constexpr int ROW_LANES = TILE_COLUMNS / COPY_ELEMENTS;
constexpr int INPUT_WARPS = GROUP_TOKENS * ROW_LANES / WARP;
constexpr int GRAINS = (WARP_GROUPS + GRAIN - 1) / GRAIN;
static_assert(!GROUPED || WARP_GROUPS % GRAIN == 0, "an expert's job is whole grains");
static_assert(STRIPS % WARP_STRIPS == 0, "a warp's strips all exist, or none does");

using Weights = Strip<FORMAT, TILES>;
using Run = TileRun<FORMAT, 1>;
template <int GROUPS>
using Sums = float[WARP_STRIPS][GROUPS][4];

struct Arguments {
    u64 *clock;
    const step_header *step;
    const u8 *weights;
    const ExpertTile *tiles;
    const int *pairs;
    const bf16 *rows;
    const float *scales;
    MatrixOutput output;
    int tile_count;
    const float *pair_weights;
};

struct alignas(16) Job {
    /* Each token's input in units of 16 bytes, by its place in its group. */
    Words sources[GROUP_TOKENS][GRAINS];
    u32 output_rows[JOB_TOKENS];
    float scales[JOB_TOKENS];
    int expert;
    int first_strip;
    int count; /* Of tokens; 0 after the last job. */
};

struct Stage {
    InputGroup input[WARP_GROUPS];
    Run runs[JOB_STRIPS];
};

using Stages = Ring<Stage, STAGES>;
using Jobs = Ring<Job, 4>;

struct Shared {
    Stages stages;
    Jobs jobs;
    GroupSums outputs[Block::COMPUTING_WARPS];
};

struct JobPlace {
    ExpertTile tile;
    int strip_block;
};

/* An expert's jobs run at the same time, and share its weights and tokens through L2. */
DEVICE JobPlace place_expert_job(const Arguments &arguments, int index)
{
    int tile = index / STRIP_BLOCKS;
    /* Adding the tile spreads the short jobs over all blocks. */
    return {tile < arguments.tile_count ? arguments.tiles[tile] : ExpertTile{},
            (index + tile) % STRIP_BLOCKS};
}

DEVICE JobPlace place_dense_job(const Arguments &arguments, int index)
{
    int rows = live_rows<SOURCE>(arguments.step);
    int band_start = index / (BAND * STRIP_BLOCKS) * BAND;
    int band = min(BAND, (rows + JOB_TOKENS - 1) / JOB_TOKENS - band_start);
    int within = index % (BAND * STRIP_BLOCKS);
    if (within >= band * STRIP_BLOCKS)
        return {};
    int first = (band_start + within % band) * JOB_TOKENS;
    return {{0, first, min(JOB_TOKENS, rows - first)}, within / band};
}

/* Places without a token repeat the last one, so writing them again changes nothing. */
DEVICE void describe_tokens(const Arguments &arguments, const ExpertTile &tile, Job &job)
{
#pragma unroll 4
    for (int token = lane_index(); token < JOB_TOKENS; token += WARP) {
        int place = tile.first + min(token, tile.count - 1);
        int row = GROUPED ? arguments.pairs[place] : place;
        int input_row = SOURCE == SOURCE_EXPERT_TOKENS ? row / max(TOP_K, 1) : row;
        job.sources[token % GROUP_TOKENS][token / WARP].word[token / GROUP_TOKENS % GRAIN] =
            source_row<SOURCE>(arguments.step, input_row) * (Weights::WIDTH / COPY_ELEMENTS);
        job.output_rows[token] = row;
        job.scales[token] = NORMED ? arguments.scales[input_row] : 1;
        if constexpr (WEIGHS_INPUT)
            job.scales[token] *= arguments.pair_weights[row];
    }
}

DEVICE void describe_jobs(const Arguments &arguments, Shared &shared)
{
    Cursor<Jobs> jobs = {shared.jobs};
    if (STAGGER > 0) {
        u64 end = clock_nanoseconds() + STAGGER * blockIdx.x / gridDim.x;
        while (clock_nanoseconds() < end) {
        }
    }
    for (u32 job_number = blockIdx.x;; job_number += gridDim.x, jobs.advance()) {
        auto index = static_cast<int>(job_number);
        JobPlace place =
            GROUPED ? place_expert_job(arguments, index) : place_dense_job(arguments, index);
        Job &job = jobs.wait_until_empty();
        if (lane_index() == 0) {
            job.expert = place.tile.expert;
            job.first_strip = place.strip_block * JOB_STRIPS;
            job.count = place.tile.count;
        }
        if (place.tile.count > 0)
            describe_tokens(arguments, place.tile, job);
        arrive(jobs.filled());
        if (place.tile.count == 0)
            return;
    }
}

template <class Work>
DEVICE void for_each_job(Shared &shared, Work work)
{
    for (Cursor<Jobs> jobs = {shared.jobs};; jobs.advance()) {
        const Job &job = jobs.wait_until_filled();
        if (job.count == 0)
            return;
        work(job);
        arrive(jobs.emptied());
    }
}

DEVICE const u8 *strip_of(const Arguments &arguments, const Job &job, int strip)
{
    return Weights::at(arguments.weights, job.expert * STRIPS + job.first_strip + strip);
}

template <int COUNT>
DEVICE void copy_strips(const Arguments &arguments, const Job &job, Cursor<Stages> &stages)
{
    const u8 *first = strip_of(arguments, job, 0);
    settle(first);
#pragma unroll 1
    for (int tile = 0; tile < TILES; tile++, stages.advance()) {
        Stage &stage = stages.wait_until_empty();
        if constexpr (FORMAT == FORMAT_BF16) {
            expect_bytes(stages.filled(), COUNT * Run::CODE_BYTES);
            const u8 *source = first + tile * Run::CODE_BYTES;
#pragma unroll 8
            for (int strip = 0; strip < COUNT; strip++, source += Weights::BYTES)
                copy_bulk<Run::CODE_BYTES>(&stage.runs[strip], source, stages.filled());
        } else {
            Run::Source source = Run::source<Weights>(first, tile);
#pragma unroll
            for (int strip = 0; strip < COUNT; strip++)
                stage.runs[strip].request(source.after(strip * Weights::BYTES, 0));
        }
        arrive_after_copies(stages.filled());
    }
}

/* Warps without strips multiply whatever is there, which keeps their warpgroups whole. */
DEVICE void copy_weights(const Arguments &arguments, const Job &job, Cursor<Stages> &stages)
{
    if (STRIPS % JOB_STRIPS != 0 && job.first_strip + JOB_STRIPS > STRIPS)
        copy_strips<STRIPS % JOB_STRIPS>(arguments, job, stages);
    else
        copy_strips<JOB_STRIPS>(arguments, job, stages);
}

/* Eight threads copy a token's row of a tile, so the two warps copy a group at a time. */
template <bool CONSECUTIVE>
DEVICE void copy_rows(const Arguments &arguments, const Job &job, Cursor<Stages> &stages)
{
    constexpr int GROUP_PITCH = GROUP_TOKENS * Weights::WIDTH / COPY_ELEMENTS;
    u32 token = threadIdx.x / ROW_LANES % GROUP_TOKENS;
    u32 piece = threadIdx.x % ROW_LANES;
    const Words *columns = reinterpret_cast<const Words *>(arguments.rows) + piece +
                           (CONSECUTIVE ? job.sources[token][0].word[0] : 0);
    int count = CONSECUTIVE ? JOB_TOKENS : job.count;
#pragma unroll 1
    for (int tile = 0; tile < TILES; tile++, columns += ROW_LANES, stages.advance()) {
        Words *first = stages.wait_until_empty().input[0].piece(token, piece);
#pragma unroll
        for (int part = 0; part < GRAINS && part * WARP < count; part++) {
            Words sources = CONSECUTIVE ? Words{} : job.sources[token][part];
#pragma unroll
            for (int group = part * GRAIN; group < min((part + 1) * GRAIN, WARP_GROUPS); group++)
                copy_async(first + group * GROUP_TOKENS * ROW_LANES,
                           columns +
                               (CONSECUTIVE ? group * GROUP_PITCH : sources.word[group % GRAIN]));
        }
        arrive_after_copies(stages.filled());
    }
}

DEVICE void copy_input(const Arguments &arguments, const Job &job, Cursor<Stages> &stages)
{
    if (SOURCE == SOURCE_STEP_ROWS && job.count == JOB_TOKENS)
        copy_rows<true>(arguments, job, stages);
    else
        copy_rows<false>(arguments, job, stages);
}

struct Multiplier {
    const Arguments &arguments;
    Cursor<Stages> stages;
    GroupSums &outgoing;
    int own_strip; /* Within a job. */

    /* Each step is widened while the one before it is multiplied. */
    template <bool IS_FIRST, int GROUPS>
    DEVICE void multiply_tile(Sums<GROUPS> &sums)
    {
        Stage &stage = stages.wait_until_filled();
        publish_to_warpgroups();
        Tile<FORMAT> tiles[WARP_STRIPS];
#pragma unroll
        for (int strip = 0; strip < WARP_STRIPS; strip++)
            tiles[strip].load(stage.runs[own_strip + strip], 0);
#pragma unroll
        for (int step = 0; step < 4; step++) {
            Words a[WARP_STRIPS];
#pragma unroll
            for (int strip = 0; strip < WARP_STRIPS; strip++)
                a[strip] = tiles[strip].operand(step);
#pragma unroll
            for (int i = 0; i < 4 * WARP_STRIPS; i++)
                settle(a[i / 4].word[i % 4]);
            warpgroup_begin();
#pragma unroll
            for (int strip = 0; strip < WARP_STRIPS; strip++) {
                if (IS_FIRST && step == 0)
                    warpgroup_multiply<GROUPS>(sums[strip], a[strip], stage.input, step);
                else
                    warpgroup_multiply_add<GROUPS>(sums[strip], a[strip], stage.input, step);
            }
            warpgroup_commit();
            warpgroup_wait<1>();
            if (!IS_FIRST && step == 0)
                arrive(stages.previous_emptied());
        }
        stages.advance();
    }

    template <int GROUPS>
    DEVICE void multiply(Sums<GROUPS> &sums)
    {
        multiply_tile<true>(sums);
#pragma unroll 1
        for (int tile = 1; tile < TILES; tile++)
            multiply_tile<false>(sums);
        warpgroup_wait<0>();
        arrive(stages.previous_emptied());
    }

    template <int GROUPS>
    DEVICE void put_group(const Job &job, const RowTerms (&terms)[WARP_STRIPS], int group,
                          const Sums<GROUPS> &sums) const
    {
        int token = group * GROUP_TOKENS + lane_index() % 4 * 2;
        float scales[2] = {NORMED ? job.scales[token] : 1, NORMED ? job.scales[token + 1] : 1};
        sync_warp();
#pragma unroll
        for (int i = 0; i < 2 * WARP_STRIPS; i++) {
            const float(&four)[4] = sums[i / 2][group];
            outgoing.put(i / 2, i % 2,
                         terms[i / 2].scaled({four[i % 2], four[2 + i % 2]}, scales[i % 2]));
        }
        sync_warp();
    }

    template <int GROUPS>
    DEVICE void write(const Job &job, int count, const Sums<GROUPS> &sums) const
    {
        RowTerms terms[WARP_STRIPS];
#pragma unroll
        for (int strip = 0; strip < WARP_STRIPS; strip++)
            terms[strip] = Weights::terms(strip_of(arguments, job, own_strip + strip)).of_lane();
        WideWriter writer = {arguments.output, static_cast<u32>(job.first_strip + own_strip)};
        GroupLoads loads[GROUPS];
#pragma unroll
        for (int group = -AHEAD; group < GROUPS; group++) {
            /* An expert's job has the width that its tokens need, and may write all of it. */
            if (!GROUPED && group % GRAIN == 0 && group * GROUP_TOKENS >= count)
                return;
            if (int next = group + AHEAD; next < GROUPS)
                loads[next] = writer.fetch(arguments.step, job.output_rows + next * GROUP_TOKENS);
            if (group < 0)
                continue;
            put_group(job, terms, group, sums);
            writer.finish(loads[group], outgoing);
        }
    }

    /* An expert's last job is rarely full, so the code exists for each width. */
    template <int GROUPS>
    DEVICE void run(const Job &job, int count)
    {
        if constexpr (GROUPED && GROUPS > GRAIN) {
            if (count <= (GROUPS - GRAIN) * GROUP_TOKENS) {
                run<GROUPS - GRAIN>(job, count);
                return;
            }
        }
        Sums<GROUPS> sums;
        multiply(sums);
#pragma unroll
        for (int strip = 0; strip < WARP_STRIPS; strip++)
            settle_all(sums[strip]);
        if (job.first_strip + own_strip < STRIPS)
            write(job, count, sums);
    }

    DEVICE void sit_out()
    {
#pragma unroll 1
        for (int tile = 0; tile < TILES; tile++, stages.advance()) {
            stages.wait_until_filled();
            arrive(stages.emptied());
        }
    }
};

DEVICE void compute(const Arguments &arguments, Shared &shared, int warp)
{
    Multiplier multiplier = {arguments, {shared.stages}, shared.outputs[warp], warp * WARP_STRIPS};
    bool misses_last = ENDS_SHORT && warp >= GROUP_WARPS;
    for_each_job(shared, [&](const Job &job) {
        if (misses_last && shuffle(job.first_strip, 0) == STRIPS - LAST_STRIPS)
            multiplier.sit_out();
        else
            multiplier.run<WARP_GROUPS>(job, static_cast<int>(shuffle(job.count, 0)));
    });
}

DEVICE void fetch(const Arguments &arguments, Shared &shared, int warp)
{
    Cursor<Stages> stages = {shared.stages};
    if (warp < INPUT_WARPS)
        for_each_job(shared, [&](const Job &job) { copy_input(arguments, job, stages); });
    else if (warp == INPUT_WARPS)
        for_each_job(shared, [&](const Job &job) { copy_weights(arguments, job, stages); });
    else
        describe_jobs(arguments, shared);
}

KERNEL(gemm_persistent, Block::THREADS, Block::REGISTERS, sizeof(Shared))
{
    Shared &shared = shared_as<Shared>();
    if (thread_index() == 0) {
        shared.stages.start((INPUT_WARPS + 1) * WARP, Block::COMPUTING_WARPS);
        shared.jobs.start(1, Block::COMPUTING_WARPS + INPUT_WARPS + 1);
    }
    sync_block();
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    Block::run([&](int warp) { compute(arguments, shared, warp); },
               [&](int warp) { fetch(arguments, shared, warp); });
}
