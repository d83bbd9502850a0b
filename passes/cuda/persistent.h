/* Launches of gemm_persistent.cu, for dense layers and experts alike. */
#ifndef MOEC_CUDA_PERSISTENT_H
#define MOEC_CUDA_PERSISTENT_H

#include "passes/cuda/tiling/tiles.h"

/* Takes gemm.cu's arguments, and sets the grid. `token_tiles` is the most that there can be.
 * `finished_jobs` is for a launch that reports or follows tiles. */
void cuda_launch_persistent(lowering *lower, launch_shape shape,
                            gemm_persistent_constants constants, const gemm_arguments *arguments,
                            int token_tiles, operand finished_jobs);

#endif
