/* An RMS norm of each group of columns by itself, with a weight for every column of a row.
 *
 * Computes  result = weight * x / sqrt(mean(x * x) + epsilon) over each head_size columns.
 * Layout    See row_operation.cuh, which also says what bounds it. */
#include "templates/rows/head_norms.cuh"

ROW_KERNEL(group_norm, sizeof(BlockSum))
{
    norm_heads<true>(arguments);
}
