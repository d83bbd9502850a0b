/* Tiles for gemm_persistent.cu, and the choice between it and gemm.cu. fitted.h has the measured
 * constants. */
#include <math.h>

#include "passes/cuda/tiling/fitted.h"
#include "passes/cuda/tiling/tiles.h"
#include "templates/common/modes.h"
#include "templates/quantise/quantised_layout.h"

enum {
    WARP_STRIPS = 2,
    WARPGROUP_STRIPS = 4 * WARP_STRIPS,
    USUAL_WARPGROUPS = 2,
    FEWEST_GROUPS = 4,
    /* Registers hold the accumulators of this many groups of tokens, with two warpgroups and with
     * three. More would spill. */
    MOST_GROUPS = 20,
    MOST_TALL_GROUPS = 12,
    MOST_CUT_GROUPS = 19, /* Joining a job's pieces takes a few more. */
    /* A job of up to this many groups has room for several tiles in a stage. */
    NARROW_GROUPS = 8,
    EXPERT_GRAIN = 4, /* A wide job of an expert has a multiple of this many groups. */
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
    int jobs = gemm->jobs.tiles >= LONG_JOB_TILES ? 2 : 3;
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

static bool has_nibbles(const matrix_shape *shape)
{
    return TILE_CODE_BYTES(shape->format) < TILE_CODE_BYTES(FORMAT_FP8);
}

static bool is_narrow_coded(const matrix_shape *shape)
{
    return has_nibbles(shape) && shape->tokens <= NARROW_GROUPS * GROUP_TOKENS;
}

/* Dequantising takes most of such a job's issue slots, so whatever else a stage costs is spread
 * over several tiles. */
static gemm_persistent_constants narrow_job(const matrix_shape *shape)
{
    gemm_persistent_constants gemm = with_groups(shape, NARROW_GROUPS);
    gemm.jobs.stage_tiles = largest_divisor(shape->tiles, NARROW_STAGE_TILES);
    gemm.jobs.read_once = true;
    gemm.batch_steps = 2;
    return gemm;
}

/* A third warpgroup hides more of the dequantising, where there are registers for it. */
static gemm_persistent_constants tall_expert_job(const matrix_shape *shape)
{
    bool is_narrow = is_narrow_coded(shape);
    gemm_persistent_constants gemm =
        is_narrow ? narrow_job(shape) : with_groups(shape, MOST_TALL_GROUPS);
    gemm.jobs.warpgroups = USUAL_WARPGROUPS + 1;
    gemm.jobs.width_grain = is_narrow ? 1 : 2;
    return gemm;
}

/* Each variant takes one grain of tokens off the widest job. The first of them that would be too
 * narrow tries the widest itself. */
gemm_persistent_constants tile_expert_persistent(const matrix_shape *shape, bool quantises)
{
    if (has_nibbles(shape) && !quantises && shape->variant == 0 &&
        shape->tokens <= MOST_TOKENS_FOR_TALL_JOBS)
        return tall_expert_job(shape);
    int groups = MOST_GROUPS - shape->variant * EXPERT_GRAIN;
    gemm_persistent_constants gemm =
        with_groups(shape, groups > FEWEST_GROUPS ? groups : MOST_GROUPS);
    gemm.jobs.read_once = quantises && shape->tokens <= persistent_job_tokens(&gemm);
    return gemm;
}

static int dense_jobs(const matrix_shape *shape, const gemm_persistent_constants *gemm)
{
    return persistent_jobs(gemm, parts_of(shape->tokens, persistent_job_tokens(gemm)));
}

/* Gives the busiest multiprocessor's time, counted in jobs. */
static double dense_waves(const matrix_shape *shape, const gemm_persistent_constants *gemm)
{
    int processors = shape->target->multiprocessors;
    if (!gemm->jobs.cuts_jobs)
        return parts_of(dense_jobs(shape, gemm), processors);
    return (double)dense_jobs(shape, gemm) / processors + CUT_TILES / shape->tiles;
}

static gemm_persistent_constants cut_if_quicker(const matrix_shape *shape,
                                                gemm_persistent_constants whole)
{
    gemm_persistent_constants cut = whole;
    cut.jobs.cuts_jobs = true;
    bool is_quicker = dense_jobs(shape, &cut) > shape->target->multiprocessors &&
                      dense_waves(shape, &cut) < CLEAR_WIN * dense_waves(shape, &whole);
    return is_quicker ? cut : whole;
}

/* Ranks every width of job, by a time in units of one group of tokens. The widest wins a tie. */
static gemm_persistent_constants cheapest_dense(const matrix_shape *shape, bool may_cut,
                                                const bool *is_left_out)
{
    gemm_persistent_constants best = {0};
    double best_cost = INFINITY;
    for (int groups = MOST_GROUPS; groups >= FEWEST_GROUPS; groups--) {
        gemm_persistent_constants gemm = with_groups(shape, groups);
        if (may_cut && groups <= MOST_CUT_GROUPS)
            gemm = cut_if_quicker(shape, gemm);
        double cost = dense_waves(shape, &gemm) * (groups + JOB_OVERHEAD_GROUPS);
        if (!is_left_out[groups] && cost < best_cost) {
            best = gemm;
            best_cost = cost;
        }
    }
    return best;
}

static gemm_persistent_constants narrow_dense(const matrix_shape *shape, bool may_split)
{
    gemm_persistent_constants gemm = narrow_job(shape);
    int rounds = shape->tiles / gemm.jobs.stage_tiles;
    if (may_split)
        gemm.jobs.splits = clamp(shape->target->multiprocessors / dense_jobs(shape, &gemm), 1,
                                 MOEC_MIN(MOST_SPLITS, rounds));
    return gemm.jobs.splits > 1 ? gemm : cut_if_quicker(shape, gemm);
}

gemm_persistent_constants tile_dense_persistent(const matrix_shape *shape, bool quantises,
                                                bool may_split)
{
    if (!quantises && is_narrow_coded(shape))
        return narrow_dense(shape, may_split);
    bool is_left_out[MOST_GROUPS + 1] = {false};
    for (int place = 0; shape->variant <= LAST_RUNNER_UP && place < shape->variant; place++)
        is_left_out[cheapest_dense(shape, !quantises, is_left_out).jobs.job_groups] = true;
    return cheapest_dense(shape, !quantises, is_left_out);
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
