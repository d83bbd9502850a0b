/* The jobs into which gemm_persistent.cu cuts up its work, each JOB_STRIPS strips times JOB_TOKENS
 * tokens. job_schedule.cuh deals them out. */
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
/* With early tiles, so many blocks of columns of a first job are prefetched into L2 at once. */
CONSTANT(EARLY_BLOCKS, 0);
/* Set if it counts each ExpertTile's finished jobs for the next launch. */
CONSTANT(REPORTS_TILES, 0);
/* Unless it is 0, a job starts when the previous launch has counted so many for its ExpertTile. */
CONSTANT(AWAITED_JOBS, 0);

constexpr bool FOLLOWS_TILES = AWAITED_JOBS > 0;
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

/* For experts, a row of the results is a pair. */
DEVICE int input_row_of(int row)
{
    return SOURCE == SOURCE_EXPERT_TOKENS ? row / max(TOP_K, 1) : row;
}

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
