#include "passes/cuda/persistent.h"

#include "templates/common/modes.h"

static operand lower_row_scales(lowering *lower, operand step, matrix_input input,
                                const jobs_constants *gemm)
{
    int source = gemm->source == SOURCE_HEAD_ROWS ? SOURCE_HEAD_ROWS : SOURCE_STEP_ROWS;
    uint64_t rows = (uint64_t)lower->rows;
    operand scales = lower_temporary(lower, "scales", rows * sizeof(float));
    bool is_dense = gemm->source == SOURCE_STEP_ROWS || gemm->source == SOURCE_HEAD_ROWS;
    /* A dense matrix can then fill its ring while the launch before this one ends. */
    launch_shape shape = {.grid = {divide_up(rows * SCALE_LANES, ROW_THREADS)},
                          .hands_over_early = is_dense};
    launch_row_scales(lower, shape, (row_scales_constants){gemm->tiles * TILE_COLUMNS, source},
                      (row_scales_arguments){step, input, scales});
    return scales;
}

/* Between each two blocks, either may leave a job's accumulators (see cut_jobs.cuh). */
static void add_room_for_cuts(lowering *lower, const gemm_persistent_constants *gemm,
                              uint64_t blocks, job_data *data)
{
    uint64_t strips = blocks * (uint64_t)persistent_job_strips(gemm);
    uint64_t floats = 2 * strips * STRIP_ROWS * (uint64_t)persistent_job_tokens(gemm);
    data->pieces = lower_temporary(lower, "pieces", floats * sizeof(float));
    data->counters = lower_counters(lower, strips / 2);
}

/* A launch takes the first two counters, or the next two if the previous one may still run. */
static operand drawing_counters(lowering *lower, bool runs_beside_previous)
{
    uint64_t first = runs_beside_previous ? 2 : 0;
    return lower_offset(lower_counters(lower, first + 2), first * sizeof(uint32_t));
}

void cuda_launch_persistent(lowering *lower, launch_shape shape,
                            gemm_persistent_constants constants, const gemm_arguments *arguments,
                            int token_tiles, operand finished_jobs)
{
    const moec_target *target = lower->module->options.target;
    if (constants.job_stages.stages == 0)
        constants.job_stages.stages = persistent_stages(target, &constants);
    job_data data = {
        .step = arguments->step,
        .weights = arguments->weights,
        .expert_addresses = arguments->expert_addresses,
        .tiles = arguments->tiles,
        .pairs = arguments->pairs,
        .rows = arguments->input.rows,
        .finished_jobs = finished_jobs,
        .tile_count = token_tiles,
        .skips_cache_only = lower->serves_only_the_head,
        .given_scale = arguments->given_scale,
        .pair_weights = arguments->pair_weights,
    };
    shape.most_blocks = (uint32_t)persistent_jobs(&constants, token_tiles);
    shape.runs_beside_previous = constants.jobs.awaited_jobs > 0;
    if (arguments->tiles.kind != OPERAND_NONE)
        data.counters = drawing_counters(lower, shape.runs_beside_previous);
    if (constants.jobs.cuts_jobs) {
        shape.most_blocks = MOEC_MIN(shape.most_blocks, (uint32_t)target->multiprocessors);
        add_room_for_cuts(lower, &constants, shape.most_blocks, &data);
    }
    if (constants.jobs.normed)
        data.scales = lower_row_scales(lower, arguments->step, arguments->input, &constants.jobs);
    shape.grid[1] = 1;
    launch_gemm_persistent(lower, shape, constants,
                           (gemm_persistent_arguments){data, arguments->output});
}
