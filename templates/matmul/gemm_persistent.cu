/* What gemm.cu computes, for many tokens on Hopper: persistent and warp-specialised.
 *
 * Computes  y[t] = W x[t] * scales[t] + bias, then wide_epilogue.cuh or narrow_epilogue.cuh.
 * Layout    W in strips [experts, STRIPS]; x bf16 [rows, TILES * 64]. See jobs.cuh and
 *           job_stages.cuh. Each warp of the computing warpgroups takes two of a job's strips and
 *           all its tokens, with the weights in registers. fp8_jobs.cuh has what differs when x is
 *           QUANTISED.
 * Bound by  The tensor cores, which are idle while a job is written, and by L2, which every job
 *           reads its operands from. With 4-bit codes and up to 64 tokens, by dequantising. */
#include "templates/matmul/cut_jobs.cuh"
#include "templates/matmul/job_schedule.cuh"
#include "templates/matmul/job_stages.cuh"
#include "templates/matmul/narrow_epilogue.cuh"

/* So many steps of 16 columns are dequantised and multiplied together. */
CONSTANT(BATCH_STEPS, 1);

static_assert(BATCH_STEPS == 1 || BATCH_STEPS == 2, "a tile has at least two batches");
constexpr int WARP_STRIPS = WIDE_STRIPS;
constexpr int INPUT_WARPS = GROUP_THREADS / WARP;

template <int GROUPS>
using Sums = float[WARP_STRIPS][GROUPS][4];

template <int FIRST, int END>
DEVICE void clear_groups(Sums<JOB_GROUPS> &sums)
{
#pragma unroll
    for (int i = FIRST * 4 * WARP_STRIPS; i < END * 4 * WARP_STRIPS; i++)
        sums[i / 4 % WARP_STRIPS][i / 4 / WARP_STRIPS][i % 4] = 0;
}

struct Arguments {
    u64 *clock;
    JobData data;
    EpilogueData output;
};

/* A warp's results pass through this on their way out. */
union Outgoing {
    GroupSums sums;
    GrainActivations activations;
};

struct Shared {
    Stages stages;
    Jobs jobs;
    Outgoing outputs[NARROW_OUTPUT ? 1 : Block::COMPUTING_WARPS];
    Barrier activations_put;
};

/* The main loop and the epilogue of one computing warp. */
struct Multiplier {
    const Arguments &arguments;
    Cursor<Stages> stages;
    Outgoing &outgoing;
    int own_strip; /* This counts from the job's first strip. */

    /* Each batch is dequantised while the one before it is multiplied. */
    template <int GROUPS>
    DEVICE void multiply_batch(const Tile<FORMAT> (&tiles)[WARP_STRIPS], const InputGroup *input,
                               int first_step, Sums<GROUPS> &sums, bool is_first_tile)
    {
        Words a[BATCH_STEPS * WARP_STRIPS];
#pragma unroll
        for (int i = 0; i < BATCH_STEPS * WARP_STRIPS; i++)
            a[i] = tiles[i % WARP_STRIPS].operand(first_step + i / WARP_STRIPS);
#pragma unroll
        for (int i = 0; i < 4 * BATCH_STEPS * WARP_STRIPS; i++)
            settle(a[i / 4].word[i % 4]);
        warpgroup_begin();
#pragma unroll
        for (int i = 0; i < BATCH_STEPS * WARP_STRIPS; i++) {
            int step = first_step + i / WARP_STRIPS;
            if (is_first_tile && step == 0)
                warpgroup_multiply<GROUPS>(sums[i % WARP_STRIPS], a[i], input, step);
            else
                warpgroup_multiply_add<GROUPS>(sums[i % WARP_STRIPS], a[i], input, step);
        }
        warpgroup_commit();
    }

    /* A stage's first tiles are loaded while two batches of the stage before it are unfinished.
     * Both have finished by the time that its own second batch may start. */
    template <bool IS_FIRST, int GROUPS>
    DEVICE void multiply_stage(Sums<GROUPS> &sums)
    {
        Stage &stage = stages.wait_until_filled();
        publish_to_warpgroups();
#pragma unroll
        for (int index = 0; index < STAGE_TILES; index++) {
            Tile<FORMAT> tiles[WARP_STRIPS];
#pragma unroll
            for (int strip = 0; strip < WARP_STRIPS; strip++)
                tiles[strip].load(stage.run(own_strip + strip), index);
#pragma unroll
            for (int step = 0; step < 4; step += BATCH_STEPS) {
                warpgroup_wait<1>();
                if (!IS_FIRST && index == 0 && step == BATCH_STEPS)
                    arrive(stages.previous_emptied());
                multiply_batch(tiles, stage.input[index], step, sums, IS_FIRST && index == 0);
            }
        }
        stages.advance();
    }

    template <int GROUPS>
    DEVICE void multiply(Sums<GROUPS> &sums, int rounds)
    {
        multiply_stage<true>(sums);
#pragma unroll 1
        for (int round = 1; round < rounds; round++)
            multiply_stage<false>(sums);
        warpgroup_wait<0>();
        arrive(stages.previous_emptied());
    }

    /* These accumulators are no operand of a wgmma, so all widths can use the same registers and
     * the same epilogue. */
    template <int GROUPS>
    DEVICE void multiply_fp8(Sums<JOB_GROUPS> &sums, int count)
    {
        constexpr int STEP = NARROW_OUTPUT && GROUPS > 12 ? FINE_GRAIN : GRAIN;
        if constexpr (GROUPED && GROUPS > STEP) {
            if (count <= (GROUPS - STEP) * GROUP_TOKENS) {
                multiply_fp8<GROUPS - STEP>(sums, count);
                return;
            }
        }
        clear_groups<0, GROUPS>(sums);
        BlockSums<GROUPS> part = {};
#pragma unroll 1
        for (int round = 0; round < ROUNDS; round++, stages.advance()) {
            Stage &stage = stages.wait_until_filled();
            publish_to_warpgroups();
#pragma unroll
            for (int strip = 0; strip < WARP_STRIPS; strip++)
                stage.fp8().multiply<GROUPS>(own_strip + strip, stage.input[0], part, sums[strip]);
            arrive(stages.emptied());
        }
        clear_groups<GROUPS, JOB_GROUPS>(sums);
    }

    /* Quantises the results in a stage that the fetching warps leave empty for this purpose. */
    DEVICE void requantise(const JobResults<> &results)
    {
        static_assert(!REQUANTISES || sizeof(JobActivations) <= sizeof(Stage), "they fit");
        auto &activations = reinterpret_cast<JobActivations &>(stages.wait_until_filled());
        activations.put(arguments.output, results, own_strip);
        /* A job's place in its ring tells the phase, and takes no register. */
        static_assert(!REQUANTISES || Jobs::STAGES == 2, "places alternate as phases do");
        Shared &shared = shared_as<Shared>();
        arrive(shared.activations_put);
        wait_for_phase(shared.activations_put, &results.job != shared.jobs.items);
        activations.write(arguments.data, arguments.output, results.job, results.count);
        publish_to_warpgroups(); /* Bulk copies will write here next. */
        arrive(stages.emptied());
        stages.advance();
    }

    template <int GROUPS>
    DEVICE void put_group(const Job &job, const RowTerms (&terms)[WARP_STRIPS], int group,
                          const Sums<GROUPS> &sums) const
    {
        int token = group * GROUP_TOKENS + lane_index() % 4 * 2;
        float scales[2] = {job.scale(token), job.scale(token + 1)};
        sync_warp();
#pragma unroll
        for (int i = 0; i < 2 * WARP_STRIPS; i++) {
            const float(&four)[4] = sums[i / 2][group];
            outgoing.sums.put(i / 2, i % 2,
                              terms[i / 2].scaled({four[i % 2], four[2 + i % 2]}, scales[i % 2]));
        }
        sync_warp();
    }

    /* Runs the epilogue for the groups from FIRST on whose extras lie in one stage, and then for
     * the next stage. */
    template <int FIRST, int GROUPS>
    DEVICE void write_from(const Job &job, int count, const RowTerms (&terms)[WARP_STRIPS],
                           const WideEpilogue &epilogue, const Sums<GROUPS> &sums)
    {
        constexpr int END = FIRST + STAGE_GROUPS < GROUPS ? FIRST + STAGE_GROUPS : GROUPS;
        WideTokens tokens = {job.outputs + FIRST * GROUP_TOKENS,
                             TOKEN_EXTRAS ? stages.wait_until_filled().extras() : nullptr,
                             TOKEN_EXTRAS, epilogue.first_strip - own_strip};
#pragma unroll
        for (int group = FIRST; group < END; group++) {
            /* An expert's job has the width that its tokens need. */
            if ((!GROUPED || QUANTISED) && group / GRAIN * GRAIN_TOKENS >= count)
                break;
            put_group(job, terms, group, sums);
            epilogue.finish(tokens, outgoing.sums);
            tokens.places += GROUP_TOKENS;
            tokens.extras += GROUP_TOKENS * TOKEN_EXTRAS;
        }
        if (TOKEN_EXTRAS) {
            arrive(stages.emptied());
            stages.advance();
        }
        if constexpr (END < GROUPS)
            write_from<END>(job, count, terms, epilogue, sums);
    }

    template <int GROUPS>
    DEVICE void write(const Job &job, int count, const Sums<GROUPS> &sums)
    {
        RowTerms terms[WARP_STRIPS];
#pragma unroll
        for (int strip = 0; strip < WARP_STRIPS; strip++)
            terms[strip] = job.terms[own_strip + strip].of_lane();
        WideEpilogue epilogue = {arguments.output, static_cast<u32>(job.first_strip + own_strip)};
        if constexpr (REQUANTISES != QUANTISE_NOT)
            requantise({job, count, terms, sums});
        else if constexpr (KIND == EPILOGUE_ROUNDED)
            JobResults<GROUPS>{job, count, terms, sums}.write_rounded(arguments.output, own_strip);
        else if constexpr (WideEpilogue::IS_GATED)
            JobResults<GROUPS>{job, count, terms, sums}.write_activations(
                arguments.output, own_strip, outgoing.activations);
        else
            write_from<0>(job, count, terms, epilogue, sums);
    }

    /* An expert's last job is rarely full, so the code exists for each width. */
    template <int GROUPS>
    DEVICE void run(const Job &job, int count)
    {
        if constexpr (GROUPED && !QUANTISED && GROUPS > FEWEST_GROUPS) {
            if (count <= (GROUPS - WIDTH_GRAIN) * GROUP_TOKENS) {
                run<GROUPS - WIDTH_GRAIN>(job, count);
                return;
            }
        }
        Sums<GROUPS> sums;
        if constexpr (QUANTISED)
            multiply_fp8<GROUPS>(sums, count);
        else
            multiply(sums, job.rounds());
#pragma unroll
        for (int strip = 0; strip < WARP_STRIPS; strip++)
            settle_all(sums[strip]);
        if (own_strip < job.strips() && join_pieces(arguments.data, job, own_strip, sums))
            write(job, count, sums);
        else
            pass_stages(EXTRA_STAGES);
    }

    /* Releases stages unread, for a warp that has no strips in this job. */
    DEVICE void pass_stages(int count)
    {
#pragma unroll 1
        for (int i = 0; i < count; i++, stages.advance()) {
            stages.wait_until_filled();
            arrive(stages.emptied());
        }
    }
};

/* A warp without strips multiplies whatever is there, unless its whole warpgroup has none. */
DEVICE void compute(const Arguments &arguments, Shared &shared, int warp)
{
    Multiplier multiplier = {
        arguments, {shared.stages}, shared.outputs[NARROW_OUTPUT ? 0 : warp], warp * WARP_STRIPS};
    bool misses_last = warp / GROUP_WARPS * GROUP_WARPS * WARP_STRIPS >= LAST_STRIPS;
    for_each_job(shared.jobs, [&](const Job &job) {
        if (misses_last && shuffle(job.strips(), 0) < JOB_STRIPS)
            multiplier.pass_stages(job.rounds() + EXTRA_STAGES);
        else
            multiplier.run<JOB_GROUPS>(job, static_cast<int>(shuffle(job.count, 0)));
    });
}

DEVICE void fetch(const Arguments &arguments, Shared &shared, int warp)
{
    Cursor<Stages> stages = {shared.stages};
    if (warp < INPUT_WARPS)
        for_each_job(shared.jobs,
                     [&](Job &job) { copy_input(arguments.data, arguments.output, job, stages); });
    else if (warp == INPUT_WARPS)
        for_each_job(shared.jobs,
                     [&](const Job &job) { copy_weights(arguments.data, job, stages); });
    else
        schedule_jobs(arguments.data, shared.jobs);
}

DEVICE void wait_for_first_input(const Arguments &arguments, Shared &shared)
{
    if (FOLLOWS_TILES) {
        Cursor<Jobs>{shared.jobs}.wait_until_filled();
        record_time(arguments.clock);
    } else {
        wait_for_inputs(arguments.clock);
        let_next_launch_start();
    }
}

KERNEL(gemm_persistent, Block::THREADS, Block::REGISTERS, sizeof(Shared))
{
    Shared &shared = shared_as<Shared>();
    if (thread_index() == 0) {
        shared.stages.start((INPUT_WARPS + 1) * WARP, Block::COMPUTING_WARPS);
        shared.jobs.start(1, Block::COMPUTING_WARPS + INPUT_WARPS + 1);
        if (REQUANTISES)
            start_barrier(shared.activations_put, Block::COMPUTING_WARPS);
    }
    sync_block();
    if (HAS_EARLY_TILES && EARLY_BLOCKS > 0)
        prefetch_first_job(arguments.data);
    if (warp_index() < Block::COMPUTING_WARPS + INPUT_WARPS)
        wait_for_first_input(arguments, shared);
    Block::run([&](int warp) { compute(arguments, shared, warp); },
               [&](int warp) { fetch(arguments, shared, warp); });
}
