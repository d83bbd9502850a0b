/* How matrix kernels cut up their work: pure functions of the shape and the target. */
#ifndef MOEC_TILING_TILES_H
#define MOEC_TILING_TILES_H

#include "kernel_tables.h"
#include "passes/cuda/tiling/strips.h"

enum {
    KIB = 1024,
    LEAST_STREAMED_BYTES = 512 * KIB, /* Of a dense matrix, or of each expert. */
    /* Variants up to this one take the tiles that a cost model ranks so many places lower. */
    LAST_RUNNER_UP = 5,
    /* With this one, a dense matrix gets another kernel where it can. */
    VARIANT_OTHER_KERNEL = TILE_VARIANTS,
};

typedef struct {
    const moec_target *target;
    int format;
    int tiles;
    int strips;
    /* One matrix multiplies this many. For experts, only a few get more. */
    int tokens;
    /* From passes/ir/tuning.h. A function that has fewer variants takes the others for 0. */
    int variant;
    /* Whether the launch before it streams weights too. Any other is bound by latency. */
    bool follows_weights;
} matrix_shape;

static inline bool last_launch_streams_weights(const lowering *lower)
{
    size_t count = lower->program->launches.count;
    if (count == 0)
        return false;
    const plan_traffic *traffic = &lower->program->launches.items[count - 1].traffic;
    return traffic->weight_bytes + traffic->expert_bytes >= LEAST_STREAMED_BYTES;
}

static inline matrix_shape matrix_shape_of(const lowering *lower, const stored_weight *weight,
                                           int tokens)
{
    return (matrix_shape){
        .target = lower->module->options.target,
        .format = stored_format(weight),
        .tiles = tile_count(weight->matrices[0]->columns),
        .strips = (int)weight->units,
        .tokens = tokens,
        .variant = lower->tile_variant,
        .follows_weights = last_launch_streams_weights(lower),
    };
}

static inline int largest_divisor(int value, int limit)
{
    int divisor = MOEC_MAX(limit, 1);
    while (divisor > 1 && value % divisor != 0)
        divisor--;
    return divisor;
}

static inline int clamp(int value, int lowest, int highest)
{
    return MOEC_MAX(lowest, MOEC_MIN(value, highest));
}

/* Gives how many parts of `size` it takes to cover `count`. */
static inline int parts_of(int count, int size)
{
    return (count + size - 1) / size;
}

static inline bool has_nibbles(int format)
{
    return TILE_CODE_BYTES(format) < TILE_CODE_BYTES(FORMAT_FP8);
}

/* Gives the size of a TileRun (see strip.cuh). */
static inline int run_bytes(int format, int tiles)
{
    return parts_of(tiles * TILE_BYTES(format), 128) * 128;
}

typedef struct {
    weight_stream_constants stream;
    int row_warps;
} stream_tiling;

stream_tiling tile_matvec(const matrix_shape *shape);
stream_tiling tile_experts_up(const matrix_shape *shape, int top_k);
stream_tiling tile_experts_down(const matrix_shape *shape, int top_k);

/* Each sets the constants that say how gemm.cu tiles its work, and leaves the rest 0. */
gemm_constants tile_dense_gemm(const matrix_shape *shape, bool may_split);
/* `fits_one_group` is set if the whole step has at most GROUP_TOKENS rows. */
gemm_constants tile_expert_gemm(const matrix_shape *shape, bool warpgroups, bool fits_one_group);

int gemm_block_tokens(const gemm_constants *gemm);
uint64_t gemm_strip_blocks(const gemm_constants *gemm);

/* These do the same for gemm_persistent.cu. They leave the stages 0 too, since persistent_stages
 * must follow any constants that --tune replaces. */
gemm_persistent_constants tile_dense_persistent(const matrix_shape *shape, bool quantises,
                                                bool may_split);

/* An expert's two matrices must get jobs of the same width, so the caller says what both are. */
typedef enum {
    JOBS_USUAL,
    JOBS_OF_NIBBLES,
    JOBS_QUANTISED,
} expert_jobs;

gemm_persistent_constants tile_expert_persistent(const matrix_shape *shape, expert_jobs jobs);

bool suits_persistent(const matrix_shape *shape);
/* Says whether gemm_persistent.cu is quicker than gemm.cu for a dense layer. */
bool prefers_persistent(const matrix_shape *shape);
/* Says whether it is so for a matrix of 4-bit codes at a few dozen tokens, with narrow jobs. */
bool prefers_narrow_persistent(const matrix_shape *shape);
/* Says whether gemm.cu is quicker after all, for a product that may use split-K. */
bool prefers_splits(const matrix_shape *shape);
int persistent_job_tokens(const gemm_persistent_constants *gemm);
int persistent_job_strips(const gemm_persistent_constants *gemm);
int persistent_jobs(const gemm_persistent_constants *gemm, int token_tiles);
int persistent_stages(const moec_target *target, const gemm_persistent_constants *gemm);

#endif
