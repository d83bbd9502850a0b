/* How gemm_persistent.cu cuts up its work.
 *
 * A job is JOB_STRIPS strips times JOB_TOKENS tokens, and block b does jobs b, b + blocks and so
 * on. One warp describes each in shared memory, a few ahead of the warps that work on them. */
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
/* A dense layer's jobs are ordered in bands of this many tiles of tokens. A band goes through all
 * the weights before the next begins, so that its tokens stay in L2. */
CONSTANT(BAND, 12);
/* These are modes of quantised_layout.h: that of the input, and that in which the epilogue
 * quantises the results. */
CONSTANT(QUANTISED, QUANTISE_NOT);
CONSTANT(REQUANTISES, QUANTISE_NOT);
/* With FP8, set if no other job is expected to read the same weights. */
CONSTANT(READ_ONCE, 0);
/* With FP8, this many blocks of columns are prefetched into L2 before the PDL wait. */
CONSTANT(EARLY_BLOCKS, 0);

using Block = Roles<2, 40>;
using Weights = Strip<FORMAT, TILES>;
constexpr bool GROUPED = SOURCE == SOURCE_EXPERT_TOKENS || SOURCE == SOURCE_EXPERT_PAIRS;
constexpr bool NARROW_OUTPUT = KIND == EPILOGUE_ROUNDED || REQUANTISES; /* See fp8_epilogue.cuh. */
/* A token has either a scale for each block of columns, or one for all of them. */
constexpr bool BLOCK_SCALED = QUANTISED == QUANTISE_FP8_BY_BLOCK;
constexpr bool TOKEN_SCALED = NORMED || WEIGHS_INPUT || (QUANTISED && !BLOCK_SCALED);
/* This is the distance between the input's rows, in units of 16 bytes. */
constexpr int INPUT_PITCH =
    QUANTISED ? QUANTISED_ROW_BYTES(false, TILES) / COPY_BYTES : Weights::WIDTH / COPY_ELEMENTS;
constexpr int JOB_STRIPS = Block::COMPUTING_WARPS * WIDE_STRIPS;
constexpr int JOB_TOKENS = JOB_GROUPS * GROUP_TOKENS;
constexpr int STRIP_BLOCKS = (STRIPS + JOB_STRIPS - 1) / JOB_STRIPS;
constexpr int LAST_STRIPS = STRIPS - (STRIP_BLOCKS - 1) * JOB_STRIPS;
/* A job that is not full is cut to a multiple of this many groups. */
constexpr int GRAIN = 4;
constexpr int GRAIN_TOKENS = GRAIN * GROUP_TOKENS;
constexpr int JOB_GRAINS = (JOB_GROUPS + GRAIN - 1) / GRAIN;
static_assert(!GROUPED || JOB_GROUPS % GRAIN == 0, "an expert's job is whole grains");
static_assert(STRIPS % WIDE_STRIPS == 0, "a warp's strips all exist, or none does");

struct JobData {
    const step_header *step;
    const u8 *weights;
    const u64 *expert_addresses;
    const bf16 *rows;
    const float *scales;
    EARLY_IF(EARLY_BLOCKS > 0) const ExpertTile *tiles;
    const int *pairs;
    const float *pair_weights;
    int tile_count;
    float given_scale; /* QUANTISE_FP8_STATIC takes this from the checkpoint. */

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

/* The rows' factors and biases. FP8 jobs are too short to wait for DRAM in their epilogue, so they
 * keep a copy in shared memory. */
template <bool ARE_KEPT>
struct JobTerms {
    StripTerms kept_terms[JOB_STRIPS];

    DEVICE void keep_terms(const u8 *first_strip, int strips)
    {
        constexpr int PIECES = sizeof(StripTerms) / sizeof(Words);
#pragma unroll
        for (int i = lane_index(); i < JOB_STRIPS * PIECES; i += WARP) {
            const u8 *strip = first_strip + min(i / PIECES, strips - 1) * Weights::BYTES;
            reinterpret_cast<Words *>(kept_terms)[i] =
                reinterpret_cast<const Words *>(&Weights::terms(strip))[i % PIECES];
        }
    }

    DEVICE const StripTerms &terms(const u8 *, int index) const
    {
        return kept_terms[index];
    }
};

template <>
struct JobTerms<false> {
    DEVICE void keep_terms(const u8 *, int)
    {
    }

    static DEVICE const StripTerms &terms(const u8 *strip, int)
    {
        return Weights::terms(strip);
    }
};

/* The description of a job. Places without a token repeat the last one, so the epilogue may write
 * them without a test. */
struct alignas(16) Job : JobTerms<QUANTISED != QUANTISE_NOT> {
    /* Each token's offset in the input, in units of 16 bytes, ordered by its place in its group. */
    Words sources[GROUP_TOKENS][JOB_GRAINS];
    OutputPlace outputs[JOB_TOKENS];
    float scales[BLOCK_SCALED ? 1 : JOB_TOKENS];
    int first_strip;
    int count;                /* This counts tokens. A count of 0 marks the end of the jobs. */
    long long weights_offset; /* Of its first strip, from the matrix. */

    DEVICE const u8 *strip(const JobData &data, int index) const
    {
        return Weights::at(data.weights + weights_offset, index);
    }

    DEVICE int strips() const
    {
        return min(JOB_STRIPS, STRIPS - first_strip);
    }
};

/* Four stages of FP8 leave room for only two jobs that hold scales. */
using Jobs = Ring<Job, QUANTISED && !BLOCK_SCALED ? 2 : 3>;

struct JobPlace {
    ExpertTile tile;
    int strip_block;
};

/* An expert's jobs run at the same time, and share its weights and tokens through L2. */
DEVICE JobPlace place_expert_job(const JobData &data, int index)
{
    int tile = index / STRIP_BLOCKS;
    /* Adding the tile spreads the jobs with fewer strips over all blocks. */
    return {tile < data.tile_count ? data.tiles[tile] : ExpertTile{},
            (index + tile) % STRIP_BLOCKS};
}

/* Keeps DRAM busy from when this multiprocessor has finished the previous launch until the last one
 * has. It runs before the PDL wait, so the tiles are marked EARLY. */
DEVICE void prefetch_first_job(const JobData &data)
{
    JobPlace place = place_expert_job(data, static_cast<int>(blockIdx.x));
    int strip = place.strip_block * JOB_STRIPS + thread_index();
    if (place.tile.count > 0 && thread_index() < JOB_STRIPS && strip < STRIPS)
        prefetch_bulk(data.strip(place.tile.expert, strip),
                      min(EARLY_BLOCKS * BLOCK_TILES, TILES) * TILE_CODE_BYTES(FORMAT));
}

DEVICE JobPlace place_dense_job(const JobData &data, int index)
{
    int rows = live_rows<SOURCE>(data.step);
    int band_start = index / (BAND * STRIP_BLOCKS) * BAND;
    int band = min(BAND, (rows + JOB_TOKENS - 1) / JOB_TOKENS - band_start);
    int within = index % (BAND * STRIP_BLOCKS);
    if (within >= band * STRIP_BLOCKS)
        return {};
    int first = (band_start + within % band) * JOB_TOKENS;
    return {{0, first, min(JOB_TOKENS, rows - first)}, within / band};
}

DEVICE void describe_tokens(const JobData &data, const ExpertTile &tile, Job &job)
{
#pragma unroll 4
    for (int token = lane_index(); token < JOB_TOKENS; token += WARP) {
        int place = tile.first + min(token, tile.count - 1);
        int row = GROUPED ? data.pairs[place] : place;
        int input_row = SOURCE == SOURCE_EXPERT_TOKENS ? row / max(TOP_K, 1) : row;
        Words &sources = job.sources[token % GROUP_TOKENS][token / GRAIN_TOKENS];
        sources.word[token / GROUP_TOKENS % GRAIN] =
            source_row<SOURCE>(data.step, input_row) * INPUT_PITCH;
        job.outputs[token] = OutputPlace::of(data.step, row);
        if (QUANTISED && !BLOCK_SCALED)
            job.scales[token] = *data.fp8_scales(sources.word[token / GROUP_TOKENS % GRAIN]);
        else if (!QUANTISED)
            job.scales[token] =
                (NORMED ? data.scales[input_row] : 1) * (WEIGHS_INPUT ? data.pair_weights[row] : 1);
    }
}

DEVICE void describe_jobs(const JobData &data, Jobs &ring)
{
    Cursor<Jobs> jobs = {ring};
    for (u32 number = blockIdx.x;; number += gridDim.x, jobs.advance()) {
        auto index = static_cast<int>(number);
        JobPlace place = GROUPED ? place_expert_job(data, index) : place_dense_job(data, index);
        int first_strip = place.strip_block * JOB_STRIPS;
        const u8 *weights = data.strip(place.tile.expert, first_strip);
        Job &job = jobs.wait_until_empty();
        if (lane_index() == 0) {
            job.weights_offset = weights - data.weights;
            job.first_strip = first_strip;
            job.count = place.tile.count;
        }
        if (place.tile.count > 0) {
            job.keep_terms(weights, STRIPS - first_strip);
            describe_tokens(data, place.tile, job);
        }
        arrive(jobs.filled());
        if (place.tile.count == 0)
            return;
    }
}

template <class Work>
DEVICE void for_each_job(Jobs &ring, Work work)
{
    for (Cursor<Jobs> jobs = {ring};; jobs.advance()) {
        const Job &job = jobs.wait_until_filled();
        if (job.count == 0)
            return;
        work(job);
        arrive(jobs.emptied());
    }
}
