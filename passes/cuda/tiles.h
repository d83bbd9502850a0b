/* How matrix kernels cut up their work: pure functions of the shape and the target. */
#ifndef MOEC_CUDA_TILES_H
#define MOEC_CUDA_TILES_H

#include "kernel_tables.h"

typedef struct {
    const moec_target *target;
    int format;
    int tiles;
    int strips;
    int tokens; /* That one matrix multiplies; for experts, as many as most get. */
} matrix_shape;

matrix_shape matrix_shape_of(const lowering *lower, const stored_weight *weight, int tokens);

typedef struct {
    weight_stream_constants stream;
    int row_warps;
} stream_tiling;

/* Whether `rows` input rows leave room for a ring in a block's shared memory. */
bool stream_input_fits(const moec_target *target, int rows, int tiles);

stream_tiling tile_matvec(const matrix_shape *shape);
stream_tiling tile_experts_up(const matrix_shape *shape, int top_k);
stream_tiling tile_experts_down(const matrix_shape *shape, int top_k);

/* Each sets the constants that say how gemm.cu tiles its work, and leaves the rest 0. */
gemm_constants tile_dense_gemm(const matrix_shape *shape);
gemm_constants tile_expert_gemm(const matrix_shape *shape);

int gemm_block_tokens(const gemm_constants *constants);
uint64_t gemm_strip_blocks(const gemm_constants *constants);

#endif
