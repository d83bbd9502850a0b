/* Tiles for gemm_persistent.cu. */
#include "passes/cuda/tiles.h"

enum {
    GROUP_TOKENS = 8,
    COMPUTING_WARPS = 8,
    WARP_STRIPS = 2,
    OUTGOING_BYTES = 9 * KIB,
    JOB_SLOTS = 4,
    MOST_STAGES = 8,
};

int persistent_job_tokens(const gemm_persistent_constants *gemm)
{
    return gemm->warp_groups * GROUP_TOKENS;
}

int persistent_job_strips(const gemm_persistent_constants *gemm)
{
    return COMPUTING_WARPS / gemm->teams * WARP_STRIPS;
}

int persistent_stages(const moec_target *target, const gemm_persistent_constants *gemm)
{
    int tokens = persistent_job_tokens(gemm);
    int stage =
        tokens * TILE_COLUMNS * 2 + persistent_job_strips(gemm) * run_bytes(gemm->format, 1);
    int rest = JOB_SLOTS * tokens * 3 * (int)sizeof(int32_t) + OUTGOING_BYTES + 2 * KIB;
    return MOEC_MIN(((int)target->shared_bytes - rest) / (parts_of(stage, KIB) * KIB), MOST_STAGES);
}

static gemm_persistent_constants for_matrix(const matrix_shape *shape)
{
    return (gemm_persistent_constants){
        .format = shape->format,
        .tiles = shape->tiles,
        .strips = shape->strips,
        .teams = 2,
        .warp_groups = 20,
        .band = 16,
        .bulk = 1,
        .fetch = 24,
        .fence = 1,
        .pending = 1,
        .ahead = 2,
    };
}

gemm_persistent_constants tile_dense_persistent(const matrix_shape *shape)
{
    return for_matrix(shape);
}

bool prefers_persistent(const matrix_shape *shape)
{
    gemm_persistent_constants gemm = tile_dense_persistent(shape);
    int jobs = parts_of(shape->tokens, persistent_job_tokens(&gemm)) *
               parts_of(shape->strips, persistent_job_strips(&gemm));
    return shape->target->warpgroups && shape->strips % WARP_STRIPS == 0 &&
           jobs >= shape->target->multiprocessors;
}

gemm_persistent_constants tile_expert_persistent(const matrix_shape *shape)
{
    gemm_persistent_constants gemm = for_matrix(shape);
    gemm.teams = 1;
    return gemm;
}
