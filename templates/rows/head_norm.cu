/* An RMS norm of each head by itself.
 *
 * Computes  result = weight * x / sqrt(mean(x * x) + epsilon) over each head_size columns.
 * Layout    See row_operation.cuh, which also says what bounds it. */
#include "templates/rows/head_norms.cuh"

ROW_KERNEL(head_norm, sizeof(BlockSum))
{
    norm_heads<false>(arguments);
}
