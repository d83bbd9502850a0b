/* Tiles for gemm_persistent.cu, and the choice between it and gemm.cu. fitted.h has the measured
 * constants. */
#include "passes/cuda/tiling/fitted.h"
#include "passes/cuda/tiling/tiles.h"
#include "templates/common/modes.h"
#include "templates/quantise/quantised_layout.h"

enum {
    WARP_STRIPS = 2,
    WARPGROUP_STRIPS = 4 * WARP_STRIPS,
    USUAL_WARPGROUPS = 2,
    ONE_MORE_WARPGROUP = 1, /* This is the variant of a dense matrix's narrow jobs. */
    FEWEST_GROUPS = 4,
    /* Registers hold the accumulators of this many groups of tokens, with two warpgroups and with
     * three. More would spill. */
    MOST_GROUPS = 20,
    MOST_TALL_GROUPS = 12,
    MOST_DENSE_BF16_GROUPS = 22, /* Such weights take no registers for dequantising. */
    /* A job of up to this many groups has room for several tiles in a stage. */
    NARROW_GROUPS = 8,
    /* A wide job of an expert has a multiple of one of these numbers of groups. */
    EXPERT_GRAIN = 4,
    FINE_EXPERT_GRAIN = 2,
    /* These are in shared memory besides the stages: the descriptions of up to three jobs, what
     * each warpgroup's results pass through, and barriers. */
    JOB_BYTES_PER_TOKEN = 16,
    OUTGOING_BYTES = 4608,
    SMALL_BYTES = 2 * KIB,
    /* With an FP8 input a block keeps one of these besides its stages. Only wide_epilogue.cuh
     * passes accumulators through shared memory. */
    NARROW_EPILOGUE_BYTES = 15 * KIB,
    WIDE_EPILOGUE_BYTES = 20 * KIB,
    MOST_STAGES = 8,
};

int persistent_job_tokens(const gemm_persistent_constants *gemm)
{
    return gemm->jobs.job_groups * GROUP_TOKENS;
}

int persistent_job_strips(const gemm_persistent_constants *gemm)
{
    return gemm->jobs.warpgroups * WARPGROUP_STRIPS;
}

int persistent_jobs(const gemm_persistent_constants *gemm, int token_tiles)
{
    return token_tiles * parts_of(gemm->jobs.strips, persistent_job_strips(gemm)) *
           gemm->jobs.splits;
}

/* A stage has a block of columns for each token and row, and less than a KiB of scales. */
static int quantised_stages(const moec_target *target, const gemm_persistent_constants *gemm)
{
    int tokens = persistent_job_tokens(gemm);
    int stage = (tokens + persistent_job_strips(gemm) * STRIP_ROWS) * BLOCK_COLUMNS + KIB;
    bool narrow = gemm->epilogue.kind == EPILOGUE_ROUNDED || gemm->jobs.requantises;
    int room = (int)target->shared_bytes - (narrow ? NARROW_EPILOGUE_BYTES : WIDE_EPILOGUE_BYTES);
    return MOEC_MIN(room / stage, MOST_STAGES);
}

int persistent_stages(const moec_target *target, const gemm_persistent_constants *gemm)
{
    if (gemm->jobs.quantised)
        return quantised_stages(target, gemm);
    int tokens = persistent_job_tokens(gemm);
    int strips = persistent_job_strips(gemm);
    int tiles = gemm->jobs.stage_tiles;
    int stage = tokens * tiles * TILE_COLUMNS * 2 + strips * run_bytes(gemm->jobs.format, tiles);
    int jobs = DESCRIBED_JOBS(gemm->jobs.tiles);
    int room = (int)target->shared_bytes - SMALL_BYTES - gemm->jobs.warpgroups * OUTGOING_BYTES -
               jobs * (tokens * JOB_BYTES_PER_TOKEN + strips * STRIP_ROW_BYTES);
    return MOEC_MIN(room / (parts_of(stage, KIB) * KIB), MOST_STAGES);
}

static gemm_persistent_constants with_groups(const matrix_shape *shape, int groups)
{
    jobs_constants jobs = {
        .format = shape->format,
        .tiles = shape->tiles,
        .strips = shape->strips,
        .job_groups = groups,
        .warpgroups = USUAL_WARPGROUPS,
        .width_grain = EXPERT_GRAIN,
        .stage_tiles = 1,
        .splits = 1,
        .band = BAND_TILES,
    };
    return (gemm_persistent_constants){.jobs = jobs, .batch_steps = 1};
}

static bool is_narrow_coded(const matrix_shape *shape)
{
    return has_nibbles(shape->format) && shape->tokens <= NARROW_GROUPS * GROUP_TOKENS;
}

/* Dequantising takes most of such a job's issue slots, so whatever else a stage costs is spread
 * over several tiles. It still gets two rounds, since a single long one would spill. */
static gemm_persistent_constants narrow_job(const matrix_shape *shape, int stage_tiles)
{
    gemm_persistent_constants gemm = with_groups(shape, NARROW_GROUPS);
    gemm.jobs.stage_tiles = largest_divisor(shape->tiles, clamp(shape->tiles / 2, 1, stage_tiles));
    gemm.jobs.read_once = true;
    gemm.batch_steps = 2;
    return gemm;
}

/* A third warpgroup hides more of the dequantising, where there are registers for it. */
static gemm_persistent_constants tall_expert_job(const matrix_shape *shape)
{
    bool is_narrow = is_narrow_coded(shape);
    gemm_persistent_constants gemm =
        is_narrow ? narrow_job(shape, TALL_STAGE_TILES) : with_groups(shape, MOST_TALL_GROUPS);
    gemm.jobs.warpgroups = USUAL_WARPGROUPS + 1;
    gemm.jobs.width_grain = is_narrow ? 1 : FINE_EXPERT_GRAIN;
    return gemm;
}

/* Each variant takes one grain of tokens off the widest job. The first of them that would be too
 * narrow tries the widest itself. */
gemm_persistent_constants tile_expert_persistent(const matrix_shape *shape, expert_jobs jobs)
{
    bool is_busy = shape->tokens > MOST_TOKENS_FOR_TALL_JOBS;
    if (jobs == JOBS_OF_NIBBLES && shape->variant == 0 && !is_busy)
        return tall_expert_job(shape);
    int groups = MOST_GROUPS - shape->variant * EXPERT_GRAIN;
    gemm_persistent_constants gemm =
        with_groups(shape, groups > FEWEST_GROUPS ? groups : MOST_GROUPS);
    /* The tensor cores then bound it, so less padding is worth the code for more widths. */
    if (is_busy && jobs != JOBS_QUANTISED)
        gemm.jobs.width_grain = FINE_EXPERT_GRAIN;
    return gemm;
}

static int dense_jobs(const matrix_shape *shape, const gemm_persistent_constants *gemm)
{
    return persistent_jobs(gemm, parts_of(shape->tokens, persistent_job_tokens(gemm)));
}

/* Gives the number of jobs that the busiest multiprocessor gets. */
static int dense_waves(const matrix_shape *shape, const gemm_persistent_constants *gemm)
{
    return parts_of(dense_jobs(shape, gemm), shape->target->multiprocessors);
}

/* Estimates the busiest multiprocessor's time, in units of one group of tokens. */
static int dense_cost(const matrix_shape *shape, int groups)
{
    gemm_persistent_constants gemm = with_groups(shape, groups);
    return dense_waves(shape, &gemm) * (groups + JOB_OVERHEAD_GROUPS);
}

/* Ranks every width of job. The widest wins a tie. */
static int cheapest_groups(const matrix_shape *shape, const bool *is_left_out)
{
    int best = 0;
    int most = shape->format == FORMAT_BF16 ? MOST_DENSE_BF16_GROUPS : MOST_GROUPS;
    for (int groups = most; groups >= FEWEST_GROUPS; groups--)
        if (!is_left_out[groups] &&
            (best == 0 || dense_cost(shape, groups) < dense_cost(shape, best)))
            best = groups;
    return best;
}

/* Too few jobs are split, and others are cut where that shortens the last wave by enough. Wide jobs
 * are never cut, since they have no registers left to join their pieces quickly. */
static gemm_persistent_constants narrow_dense(const matrix_shape *shape, bool may_split)
{
    bool is_tall = shape->variant == ONE_MORE_WARPGROUP;
    gemm_persistent_constants gemm =
        narrow_job(shape, is_tall ? TALL_STAGE_TILES : NARROW_STAGE_TILES);
    gemm.jobs.warpgroups += is_tall;
    int rounds = shape->tiles / gemm.jobs.stage_tiles;
    if (may_split)
        gemm.jobs.splits = clamp(shape->target->multiprocessors / dense_jobs(shape, &gemm), 1,
                                 MOEC_MIN(MOST_SPLITS, rounds));
    double even_waves = (double)dense_jobs(shape, &gemm) / shape->target->multiprocessors;
    gemm.jobs.cuts_jobs =
        even_waves > 1 && even_waves + CUT_TILES / shape->tiles < dense_waves(shape, &gemm);
    return gemm;
}

gemm_persistent_constants tile_dense_persistent(const matrix_shape *shape, bool quantises,
                                                bool may_split)
{
    if (!quantises && is_narrow_coded(shape))
        return narrow_dense(shape, may_split);
    bool is_left_out[MOST_DENSE_BF16_GROUPS + 1] = {false};
    for (int place = 0; shape->variant <= LAST_RUNNER_UP && place < shape->variant; place++)
        is_left_out[cheapest_groups(shape, is_left_out)] = true;
    return with_groups(shape, cheapest_groups(shape, is_left_out));
}

bool suits_persistent(const matrix_shape *shape)
{
    return shape->target->warpgroups && shape->strips % WARP_STRIPS == 0 &&
           shape->strips >= USUAL_WARPGROUPS * WARPGROUP_STRIPS;
}

/* With less work, its tall jobs would leave too many multiprocessors idle. */
bool prefers_persistent(const matrix_shape *shape)
{
    return suits_persistent(shape) && shape->tokens >= FEWEST_PERSISTENT_TOKENS &&
           shape->tokens >= LEAST_PERSISTENT_WORK * shape->target->multiprocessors / shape->strips;
}

bool prefers_narrow_persistent(const matrix_shape *shape)
{
    return suits_persistent(shape) && is_narrow_coded(shape) &&
           shape->tokens >= FEWEST_NARROW_TOKENS &&
           shape->strips * shape->tiles >= LEAST_NARROW_TILES * shape->target->multiprocessors;
}

bool prefers_splits(const matrix_shape *shape)
{
    matrix_shape usual = *shape; /* A variant of the tiles keeps to the kernel. */
    usual.variant = 0;
    return shape->tokens <= MOST_TOKENS_TO_SPLIT &&
           shape->tokens < MOST_WORK_TO_SPLIT * shape->target->multiprocessors / shape->strips &&
           tile_dense_gemm(&usual, true).splits > 1;
}
