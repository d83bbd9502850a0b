/* How a job's operands reach shared memory. There is a stage for each round, followed by
 * stages with what the epilogue needs (the extras of wide_epilogue.cuh). One warp copies the
 * weights, and two copy the rest. */
#pragma once

#include "templates/matmul/fp8_jobs.cuh"

CONSTANT(STAGES, 4);

static_assert(STAGES >= 2, "a stage is given back only once the next is in use");

using Run = TileRun<FORMAT, STAGE_TILES>;
constexpr int TOKEN_EXTRAS = WideEpilogue::extra_count(JOB_STRIPS);

template <bool IS_FP8>
struct StageOperands {
    using Type = Run[JOB_STRIPS];
};

template <>
struct StageOperands<true> {
    using Type = Fp8Operands;
};

struct Stage {
    InputGroup input[STAGE_TILES][JOB_GROUPS];
    StageOperands<QUANTISED != QUANTISE_NOT>::Type operands;

    DEVICE Run &run(int strip)
    {
        return reinterpret_cast<Run(&)[JOB_STRIPS]>(operands)[strip];
    }

    DEVICE Fp8Operands &fp8()
    {
        return reinterpret_cast<Fp8Operands &>(operands);
    }

    /* The extras are [tokens, TOKEN_EXTRAS], and take the place of the input and the operands. */
    DEVICE FourFloats *extras()
    {
        return reinterpret_cast<FourFloats *>(this);
    }
};

using Stages = Ring<Stage, STAGES>;
constexpr int STAGE_GROUPS =
    TOKEN_EXTRAS ? sizeof(Stage) / (GROUP_TOKENS * TOKEN_EXTRAS * sizeof(FourFloats)) : JOB_GROUPS;
constexpr int EXTRA_STAGES =
    TOKEN_EXTRAS ? (JOB_GROUPS + STAGE_GROUPS - 1) / STAGE_GROUPS : REQUANTISES != QUANTISE_NOT;

/* Shorter runs are copied more quickly with cp.async. */
constexpr int LEAST_BULK_BYTES = 1024;

template <int COUNT>
DEVICE void copy_codes(const u8 *first_strip, int round, Stage &stage, Barrier &filled)
{
    constexpr bool IN_BULK = Run::CODE_BYTES >= LEAST_BULK_BYTES;
    const u8 *source = first_strip + round * Run::CODE_BYTES;
    if (IN_BULK)
        expect_bytes(filled, COUNT * Run::CODE_BYTES);
#pragma unroll
    for (int strip = 0; strip < COUNT; strip++) {
        const u8 *codes = source + strip * Weights::BYTES;
        if (IN_BULK && READ_ONCE)
            copy_bulk<Run::CODE_BYTES>(&stage.run(strip), codes, filled, read_once_policy());
        else if (IN_BULK)
            copy_bulk<Run::CODE_BYTES>(&stage.run(strip), codes, filled);
        else
            stage.run(strip).request_codes(codes + lane_index() * COPY_BYTES);
    }
}

/* A strip's scales take only a few lanes, so one copy serves several strips. */
template <int COUNT>
DEVICE void copy_scales(const u8 *first_strip, int round, Stage &stage)
{
    constexpr int PIECES = Run::SCALE_BYTES > 0 ? Run::SCALE_BYTES / COPY_BYTES : 1;
    constexpr int PASS_STRIPS = WARP / PIECES;
    int own_strip = lane_index() / PIECES;
    int offset = lane_index() % PIECES * COPY_BYTES;
    const u8 *source = first_strip + (own_strip * Weights::BYTES + Weights::SCALES_AT + offset +
                                      round * Run::SCALE_BYTES);
#pragma unroll
    for (int first = 0; first < COUNT; first += PASS_STRIPS)
        if (own_strip < min(PASS_STRIPS, COUNT - first))
            copy_async(stage.run(first + own_strip).bytes + Run::CODE_BYTES + offset,
                       source + first * Weights::BYTES);
}

template <int COUNT>
DEVICE void copy_round(const u8 *first_strip, int round, Stage &stage, Barrier &filled)
{
    if constexpr (QUANTISED) {
        stage.fp8().request_weights<COUNT>(first_strip, round, filled);
    } else {
        copy_codes<COUNT>(first_strip, round, stage, filled);
        if constexpr (Run::SCALE_BYTES > 0)
            copy_scales<COUNT>(first_strip, round, stage);
    }
}

template <int COUNT>
DEVICE void copy_strips(const Job &job, const u8 *first_strip, Cursor<Stages> &stages)
{
    int first = job.first_round();
    int end = first + job.rounds();
#pragma unroll 1
    for (int round = first; round < end + EXTRA_STAGES; round++, stages.advance()) {
        Stage &stage = stages.wait_until_empty();
        if (round < end)
            copy_round<COUNT>(first_strip, round, stage, stages.filled());
        arrive_after_copies(stages.filled());
    }
}

DEVICE void copy_weights(const JobData &data, const Job &job, Cursor<Stages> &stages)
{
    const u8 *first_strip = job.strip(data, 0);
    settle(first_strip);
    if (LAST_STRIPS < JOB_STRIPS && job.strips() < JOB_STRIPS)
        copy_strips<LAST_STRIPS>(job, first_strip, stages);
    else
        copy_strips<JOB_STRIPS>(job, first_strip, stages);
}

DEVICE void request_token_factors(const JobData &data, Job &job)
{
    for (int token = thread_index() % GROUP_THREADS; token < JOB_TOKENS; token += GROUP_THREADS) {
        int row = static_cast<int>(job.outputs[token].row / SPLITS);
        if (TOKEN_SCALED)
            copy_word_async(job.scales + token, QUANTISED ? data.fp8_scales(job.source(token))
                                                          : data.scales + input_row_of(row));
        if (WEIGHS_INPUT)
            copy_word_async(job.pair_weights + token, data.pair_weights + row);
    }
}

/* Eight threads copy a token's row of a tile, so the two warps copy a group at a time. */
template <bool CONSECUTIVE>
DEVICE void copy_rows(const JobData &data, const Job &job, Cursor<Stages> &stages)
{
    constexpr int GROUP_PITCH = GROUP_TOKENS * INPUT_PITCH;
    u32 token = threadIdx.x / ROW_LANES % GROUP_TOKENS;
    u32 piece = threadIdx.x % ROW_LANES;
    const Words *columns = reinterpret_cast<const Words *>(data.rows) + piece +
                           job.first_round() * STAGE_TILES * ROW_LANES +
                           (CONSECUTIVE ? job.sources[token][0].word[0] : 0);
    int count = CONSECUTIVE ? JOB_TOKENS : max(job.count, FEWEST_GROUPS * GROUP_TOKENS);
    int rounds = job.rounds();
#pragma unroll 1
    for (int round = 0; round < rounds; round++, stages.advance()) {
        Stage &stage = stages.wait_until_empty();
        Words *first = stage.input[0][0].piece(token, piece);
        if (BLOCK_SCALED)
            stage.fp8().request_token_scales(data, job, round);
        Words sources = {};
#pragma unroll
        for (int group = 0; group < JOB_GROUPS; group++) {
            if (group % WIDTH_GRAIN == 0 && group * GROUP_TOKENS >= count)
                break;
            if (!CONSECUTIVE && group % GRAIN == 0)
                sources = job.sources[token][group / GRAIN];
            const Words *row =
                columns + (CONSECUTIVE ? group * GROUP_PITCH : sources.word[group % GRAIN]);
#pragma unroll
            for (int tile = 0; tile < STAGE_TILES; tile++)
                copy_async(first + (tile * JOB_GROUPS + group) * GROUP_THREADS,
                           row + tile * ROW_LANES);
        }
        arrive_after_copies(stages.filled());
        columns += STAGE_TILES * ROW_LANES;
    }
}

/* Each of the two warps copies the extras of every other token, with bulk copies. */
template <int STRIP_COUNT>
DEVICE void copy_extras(const EpilogueData &output, const Job &job, Cursor<Stages> &stages)
{
    constexpr u32 BYTES = WideEpilogue::extra_count(STRIP_COUNT) * sizeof(FourFloats);
    constexpr u32 STAGE_TOKENS = STAGE_GROUPS * GROUP_TOKENS;
    u32 first_strip = shuffle(job.first_strip, 0);
    u32 warp = shuffle(warp_index() % 2, 0);
#pragma unroll 1
    for (u32 first = 0; first < JOB_TOKENS; first += STAGE_TOKENS, stages.advance()) {
        FourFloats *extras = stages.wait_until_empty().extras();
        u32 count = min(STAGE_TOKENS, JOB_TOKENS - first);
        expect_bytes(stages.filled(), count / 2 * BYTES);
#pragma unroll 4
        for (u32 token = warp; token < count; token += 2) {
            u32 row = job.outputs[first + token].row;
            copy_bulk<BYTES>(extras + token * TOKEN_EXTRAS,
                             WideEpilogue::extras_of(output, row, first_strip), stages.filled());
        }
        arrive_after_copies(stages.filled());
    }
}

DEVICE void copy_input(const JobData &data, const EpilogueData &output, Job &job,
                       Cursor<Stages> &stages)
{
    request_token_factors(data, job);
    if (SOURCE == SOURCE_STEP_ROWS && job.count == JOB_TOKENS)
        copy_rows<true>(data, job, stages);
    else
        copy_rows<false>(data, job, stages);
    if constexpr (REQUANTISES != QUANTISE_NOT) {
        stages.wait_until_empty();
        arrive_after_copies(stages.filled());
        stages.advance();
    } else if constexpr (EXTRA_STAGES > 0) {
        if (LAST_STRIPS < JOB_STRIPS && job.strips() < JOB_STRIPS)
            copy_extras<LAST_STRIPS>(output, job, stages);
        else
            copy_extras<JOB_STRIPS>(output, job, stages);
    }
}
