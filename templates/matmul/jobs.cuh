/* How gemm_persistent.cu cuts up its work.
 *
 * A job is JOB_STRIPS strips times JOB_TOKENS tokens. Of a dense layer, block b does jobs b,
 * b + blocks and so on. Experts' jobs differ in width, so a block draws its next from a counter.
 * One warp describes each job in shared memory, ahead of the warps that work on it.
 *
 * Neither that warp nor the one that copies weights needs the input, so both start before the PDL
 * wait. A down product that FOLLOWS_TILES goes further: a job starts once the previous launch has
 * finished its tile, so a multiprocessor that has run out of gate and up does not idle. */
#pragma once

#include "templates/common/roles.cuh"
#include "templates/matmul/expert_tile.cuh"
#include "templates/matmul/wide_epilogue.cuh"
#include "templates/quantise/quantised_layout.h"

CONSTANT(FORMAT, FORMAT_MXFP4);
CONSTANT(TILES, 45);
CONSTANT(STRIPS, 360);
CONSTANT(SOURCE, SOURCE_EXPERT_TOKENS);
CONSTANT(NORMED, 1);
CONSTANT(TOP_K, 4);
CONSTANT(WEIGHS_INPUT, 0); /* Set if a pair's routing weight multiplies its input. */
CONSTANT(JOB_GROUPS, 16);  /* A group is 8 tokens. */
CONSTANT(WARPGROUPS, 2);   /* So many compute, and each takes eight strips. */
/* An expert's job that is not full is cut to a multiple of this many groups. */
CONSTANT(WIDTH_GRAIN, 4);
CONSTANT(STAGE_TILES, 1);
/* Above 1 (split-K), a job takes one split of the columns, and writes row t * SPLITS + split. */
CONSTANT(SPLITS, 1);
/* Set if a dense layer's last, partly filled wave of jobs and the one before it are shared evenly
 * (stream-K). That cuts some jobs in two, along their columns. */
CONSTANT(CUTS_JOBS, 0);
/* A dense layer's jobs are ordered in bands of this many tiles of tokens. A band goes through all
 * the weights before the next begins, so that its tokens stay in L2. */
CONSTANT(BAND, 12);
/* These are modes of quantised_layout.h: that of the input, and that in which the epilogue
 * quantises the results. */
CONSTANT(QUANTISED, QUANTISE_NOT);
CONSTANT(REQUANTISES, QUANTISE_NOT);
/* Set if no other job is expected to read the same weights. */
CONSTANT(READ_ONCE, 0);
/* Set if the experts' tiles are older than the previous launch. */
CONSTANT(HAS_EARLY_TILES, 1);
/* With those, this many blocks of columns are prefetched into L2 before the PDL wait. */
CONSTANT(EARLY_BLOCKS, 0);
CONSTANT(REPORTS_TILES, 0); /* Set if it counts each tile's finished jobs for the next launch. */
CONSTANT(FOLLOWS_TILES, 0); /* Unless it is 0, the previous launch counts so many for a tile. */

using Block = Roles<WARPGROUPS, (WARPGROUPS > 2 ? 32 : 40)>;
using Weights = Strip<FORMAT, TILES>;
constexpr bool GROUPED = SOURCE == SOURCE_EXPERT_TOKENS || SOURCE == SOURCE_EXPERT_PAIRS;
constexpr bool NARROW_OUTPUT =
    KIND == EPILOGUE_ROUNDED || REQUANTISES; /* See narrow_epilogue.cuh. */
/* A token has either a scale for each block of columns, or one for all of them. */
constexpr bool BLOCK_SCALED = QUANTISED == QUANTISE_FP8_BY_BLOCK;
constexpr bool TOKEN_SCALED = NORMED || (QUANTISED && !BLOCK_SCALED);
/* This is the distance between the input's rows, in units of 16 bytes. */
constexpr int INPUT_PITCH =
    QUANTISED ? QUANTISED_ROW_BYTES(false, TILES) / COPY_BYTES : Weights::WIDTH / COPY_ELEMENTS;
constexpr int JOB_STRIPS = Block::COMPUTING_WARPS * WIDE_STRIPS;
constexpr int JOB_TOKENS = JOB_GROUPS * GROUP_TOKENS;
constexpr int STRIP_BLOCKS = (STRIPS + JOB_STRIPS - 1) / JOB_STRIPS;
constexpr int LAST_STRIPS = STRIPS - (STRIP_BLOCKS - 1) * JOB_STRIPS;
/* A job goes through its columns in rounds, each of which takes a stage. */
constexpr int ROUNDS = QUANTISED ? QUANTISED_BLOCKS(TILES) : TILES / STAGE_TILES;
/* One load gives a thread the places of its tokens in this many groups. */
constexpr int GRAIN = 4;
constexpr int FEWEST_GROUPS = WIDTH_GRAIN > 2 ? WIDTH_GRAIN : 2; /* No wgmma here is narrower. */
constexpr int GRAIN_TOKENS = GRAIN * GROUP_TOKENS;
constexpr int JOB_GRAINS = (JOB_GROUPS + GRAIN - 1) / GRAIN;
static_assert(!GROUPED || JOB_GROUPS % WIDTH_GRAIN == 0, "an expert's job is whole grains");
static_assert(WIDTH_GRAIN == GRAIN || (GROUPED && !QUANTISED), "others have no finer widths");
static_assert(TILES % STAGE_TILES == 0, "stages are whole");
static_assert(!QUANTISED || (WARPGROUPS == 2 && STAGE_TILES == 1), "FP8 has one shape of stage");
static_assert(!CUTS_JOBS || (!GROUPED && !QUANTISED && SPLITS == 1), "whole dense jobs are cut");
static_assert(SPLITS == 1 ||
                  (KIND == EPILOGUE_FLOATS && !GROUPED && !QUANTISED && SPLITS <= ROUNDS),
              "splits can be added");
static_assert(!FOLLOWS_TILES || (HAS_EARLY_TILES && !NORMED), "it waits for nothing but tiles");
static_assert(STRIPS % WIDE_STRIPS == 0, "a warp's strips all exist, or none does");

struct JobData {
    const step_header *step;
    const u8 *weights;
    EARLY_IF(HAS_EARLY_TILES) const u64 *expert_addresses;
    const bf16 *rows;
    const float *scales;
    EARLY_IF(HAS_EARLY_TILES) const ExpertTile *tiles;
    EARLY_IF(HAS_EARLY_TILES) const int *pairs;
    const float *pair_weights;
    /* For experts, these count the jobs drawn and the blocks that have found none. With CUTS_JOBS,
     * they and the pieces belong to cut_jobs.cuh. */
    u32 *counters;
    FourFloats *pieces;
    u32 *finished_jobs; /* Each tile has a count, which route.cu has cleared. */
    int tile_count;
    int skips_cache_only; /* Set if a dense layer leaves out jobs that have only such rows. */
    float given_scale;    /* QUANTISE_FP8_STATIC takes this from the checkpoint. */

    DEVICE const u8 *strip(int expert, int index) const
    {
        return Weights::of_expert<STRIPS>(weights, GROUPED ? expert_addresses : nullptr, expert,
                                          index);
    }

    /* Gives the scales of the row that starts at `source`, which counts in units of 16 bytes. */
    DEVICE const float *fp8_scales(u64 source) const
    {
        return reinterpret_cast<const float *>(reinterpret_cast<const Words *>(rows) + source) +
               QUANTISED_CODE_BYTES(false, TILES) / sizeof(float);
    }
};

struct JobColumns {
    int first_round = 0;
    int end_round = ROUNDS;
};

constexpr int NO_TILE = -1;

/* The description of a job. Places without a token repeat the last one, so the epilogue may write
 * them without a test. */
struct alignas(16) Job {
    StripTerms terms[JOB_STRIPS]; /* The epilogue would otherwise wait for DRAM. */
    /* Each token's offset in the input, in units of 16 bytes, ordered by its place in its group. */
    Words sources[GROUP_TOKENS][JOB_GRAINS];
    OutputPlace outputs[JOB_TOKENS];
    /* These two arrive with the first stage's input. */
    float scales[TOKEN_SCALED ? JOB_TOKENS : 1];
    float pair_weights[WEIGHS_INPUT ? JOB_TOKENS : 1];
    int tile; /* It is NO_TILE where there has been no job yet. */
    int first_strip;
    int count; /* This counts tokens. A count of 0 marks the end of the jobs. */
    JobColumns columns;
    long long weights_offset; /* Of its first strip, from the matrix. */

    DEVICE const u8 *strip(const JobData &data, int index) const
    {
        return Weights::at(data.weights + weights_offset, index);
    }

    DEVICE u32 source(u32 token) const
    {
        return sources[token % GROUP_TOKENS][token / GRAIN_TOKENS]
            .word[token / GROUP_TOKENS % GRAIN];
    }

    /* Gives the factor of a token's sums. */
    DEVICE float scale(int token) const
    {
        return (TOKEN_SCALED ? scales[token] : 1) * (WEIGHS_INPUT ? pair_weights[token] : 1);
    }

    DEVICE int strips() const
    {
        return min(JOB_STRIPS, STRIPS - first_strip);
    }

    /* The shuffles tell the compiler that all lanes agree. */
    DEVICE int first_round() const
    {
        return SPLITS > 1 || CUTS_JOBS ? shuffle(columns.first_round, 0) : 0;
    }

    DEVICE int rounds() const
    {
        return SPLITS > 1 || CUTS_JOBS ? shuffle(columns.end_round - columns.first_round, 0)
                                       : ROUNDS;
    }
};

/* Four stages of FP8 leave room for only two jobs that hold scales. */
constexpr int FP8_DESCRIBED_JOBS = BLOCK_SCALED ? 3 : 2;
using Jobs = Ring<Job, QUANTISED ? FP8_DESCRIBED_JOBS : DESCRIBED_JOBS(TILES)>;

struct JobPlace {
    ExpertTile tile;
    int strip_block;
    int split;
    JobColumns columns;
};

/* An expert's jobs run at the same time, and share its weights and tokens through L2. */
DEVICE JobPlace place_expert_job(const JobData &data, int index)
{
    int tile = index / STRIP_BLOCKS;
    /* Adding the tile spreads the jobs with fewer strips over all blocks. */
    return {tile < data.tile_count ? data.tiles[tile] : ExpertTile{},
            (index + tile) % STRIP_BLOCKS};
}

DEVICE JobPlace place_whole_job(int rows, int index)
{
    int band_start = index / (BAND * STRIP_BLOCKS) * BAND;
    int band = min(BAND, (rows + JOB_TOKENS - 1) / JOB_TOKENS - band_start);
    int within = index % (BAND * STRIP_BLOCKS);
    if (within >= band * STRIP_BLOCKS)
        return {};
    int first = (band_start + within % band) * JOB_TOKENS;
    return {{0, first, min(JOB_TOKENS, rows - first)}, within / band};
}

DEVICE JobPlace place_split(int rows, int number)
{
    JobPlace place = place_whole_job(rows, number / SPLITS);
    place.split = number % SPLITS;
    place.columns = {place.split * ROUNDS / SPLITS, (place.split + 1) * ROUNDS / SPLITS};
    return place;
}

/* Each block takes an equal run of the last jobs' rounds. That run is at least one job long, so no
 * job is cut twice. With 5 jobs of 6 rounds for 4 blocks, block 1 takes rounds 7 to 14: all of job
 * 1 but its first round, and then the first half of job 2. */
DEVICE JobPlace place_cut_job(int rows, int number)
{
    auto blocks = static_cast<int>(gridDim.x);
    int jobs = (rows + JOB_TOKENS - 1) / JOB_TOKENS * STRIP_BLOCKS;
    int whole_jobs = (jobs / blocks - 1) * blocks;
    if (jobs < blocks || number < whole_jobs)
        return place_whole_job(rows, number);
    int rounds = (jobs - whole_jobs) * ROUNDS;
    int first = rounds * (number % blocks) / blocks;
    int end = rounds * (number % blocks + 1) / blocks;
    int job = first / ROUNDS + (number - whole_jobs) / blocks;
    if (job * ROUNDS >= end)
        return {};
    JobPlace place = place_whole_job(rows, whole_jobs + job);
    place.columns = {max(first - job * ROUNDS, 0), min(end - job * ROUNDS, ROUNDS)};
    return place;
}

DEVICE JobPlace place_job(const JobData &data, int number)
{
    if (GROUPED)
        return place_expert_job(data, number);
    int rows = live_rows<SOURCE>(data.step);
    return CUTS_JOBS ? place_cut_job(rows, number) : place_split(rows, number);
}

/* Keeps DRAM busy from when this multiprocessor has finished the previous launch until the last one
 * has. */
DEVICE void prefetch_first_job(const JobData &data)
{
    JobPlace place = place_expert_job(data, static_cast<int>(blockIdx.x));
    int strip = place.strip_block * JOB_STRIPS + thread_index();
    if (place.tile.count > 0 && thread_index() < JOB_STRIPS && strip < STRIPS)
        prefetch_bulk(data.strip(place.tile.expert, strip),
                      min(EARLY_BLOCKS * BLOCK_TILES, TILES) * TILE_CODE_BYTES(FORMAT));
}

/* Only the first split adds the bias. */
DEVICE void describe_terms(const u8 *first_strip, const JobPlace &place, Job &job)
{
    constexpr int PIECES = sizeof(StripTerms) / sizeof(FourFloats);
    int strips = STRIPS - place.strip_block * JOB_STRIPS;
#pragma unroll 4
    for (int i = lane_index(); i < JOB_STRIPS * PIECES; i += WARP) {
        const u8 *strip = first_strip + min(i / PIECES, strips - 1) * Weights::BYTES;
        FourFloats two_rows = four_at(Weights::terms(strip).rows + i % PIECES * 2);
        if (SPLITS > 1 && place.split != 0)
            two_rows.value[1] = two_rows.value[3] = 0;
        reinterpret_cast<FourFloats *>(job.terms)[i] = two_rows;
    }
}

/* For experts, a row of the results is a pair. */
DEVICE int input_row_of(int row)
{
    return SOURCE == SOURCE_EXPERT_TOKENS ? row / max(TOP_K, 1) : row;
}

DEVICE void describe_tokens(const JobData &data, const ExpertTile &tile, int split, Job &job)
{
#pragma unroll 4
    for (int token = lane_index(); token < JOB_TOKENS; token += WARP) {
        int place = tile.first + min(token, tile.count - 1);
        int row = GROUPED ? data.pairs[place] : place;
        Words &sources = job.sources[token % GROUP_TOKENS][token / GRAIN_TOKENS];
        sources.word[token / GROUP_TOKENS % GRAIN] =
            source_row<SOURCE>(data.step, input_row_of(row)) * INPUT_PITCH;
        job.outputs[token] = OutputPlace::of(data.step, row * SPLITS + split);
    }
}

DEVICE int next_job(const JobData &data, int last)
{
    if (!GROUPED)
        return last + static_cast<int>(gridDim.x);
    u32 drawn = lane_index() == 0 ? atomic_add(data.counters, 1) : 0;
    return static_cast<int>(gridDim.x + shuffle(drawn, 0));
}

/* The last block to run out of jobs leaves the counters at zero. */
DEVICE void stop_drawing(const JobData &data)
{
    if (GROUPED && lane_index() == 0 && count_arrival(data.counters + 1) == gridDim.x - 1)
        data.counters[0] = data.counters[1] = 0;
}

/* All 32 lanes must call it. */
DEVICE bool is_skipped(const JobData &data, const ExpertTile &tile)
{
    if (GROUPED || !data.skips_cache_only || tile.count <= 0)
        return false;
    u32 is_wanted = 0;
#pragma unroll 1
    for (int token = lane_index(); token < tile.count; token += WARP)
        is_wanted |= !is_cache_only(data.step, tile.first + token);
    return warp_max_unsigned(is_wanted) == 0;
}

DEVICE void describe_job(const JobData &data, const JobPlace &place, Job &job)
{
    int first_strip = place.strip_block * JOB_STRIPS;
    const u8 *weights = data.strip(place.tile.expert, first_strip);
    if (lane_index() == 0) {
        job.weights_offset = weights - data.weights;
        job.first_strip = first_strip;
        job.count = place.tile.count;
        job.columns = place.columns;
    }
    describe_terms(weights, place, job);
    describe_tokens(data, place.tile, place.split, job);
}

/* Moves on to the next place in the ring, and waits until the job that it held is finished. */
DEVICE void retire_job(const JobData &data, Cursor<Jobs> &jobs)
{
    jobs.advance();
    const Job &job = jobs.wait_until_empty();
    if (REPORTS_TILES && lane_index() == 0 && job.tile != NO_TILE)
        count_for_next_launch(data.finished_jobs + job.tile);
}

/* Leaves the cursor at a free place. */
DEVICE void describe_jobs(const JobData &data, Cursor<Jobs> &jobs)
{
    for (auto number = static_cast<int>(blockIdx.x);; number = next_job(data, number)) {
        JobPlace place = place_job(data, number);
        if (place.tile.count == 0)
            return;
        if (is_skipped(data, place.tile))
            continue;
        Job &job = jobs.ring.items[jobs.stage];
        describe_job(data, place, job);
        if (REPORTS_TILES && lane_index() == 0)
            job.tile = number / STRIP_BLOCKS;
        if (FOLLOWS_TILES && lane_index() == 0)
            wait_for_count(data.finished_jobs + number / STRIP_BLOCKS, FOLLOWS_TILES);
        arrive(jobs.filled());
        /* That launch may use the same counters. */
        if (GROUPED && !FOLLOWS_TILES)
            wait_for_previous_launch();
        retire_job(data, jobs);
    }
}

DEVICE void schedule_jobs(const JobData &data, Jobs &ring)
{
    Cursor<Jobs> jobs = {ring};
    for (u32 i = 0; REPORTS_TILES && lane_index() == 0 && i < Jobs::STAGES; i++)
        ring.items[i].tile = NO_TILE;
    if (GROUPED && !HAS_EARLY_TILES)
        wait_for_previous_launch();
    describe_jobs(data, jobs);
    wait_for_previous_launch();
    let_next_launch_start();
    if (lane_index() == 0)
        ring.items[jobs.stage].count = 0;
    arrive(jobs.filled());
    stop_drawing(data);
    for (u32 i = 1; REPORTS_TILES && i < Jobs::STAGES; i++)
        retire_job(data, jobs);
}

template <class Work>
DEVICE void for_each_job(Jobs &ring, Work work)
{
    for (Cursor<Jobs> jobs = {ring};; jobs.advance()) {
        Job &job = jobs.wait_until_filled();
        if (job.count == 0)
            return;
        work(job);
        arrive(jobs.emptied());
    }
}
