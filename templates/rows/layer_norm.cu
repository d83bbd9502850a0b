/* A LayerNorm, for rows as narrow as an indexer's key.
 *
 * Computes  result = weight * (x - mean) / sqrt(variance + epsilon) + bias
 * Layout    See row_operation.cuh, which also says what bounds it. Each warp sums a whole row. */
#include "templates/rows/row_operation.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *x;
    const float *weight;
    const float *bias;
    void *result;
    int width;
    float epsilon;
};

/* The sum of term(i) for each i below `count`. All 32 lanes must call it. */
template <class Term>
DEVICE float sum_in_warp(int count, Term term)
{
    float own = 0;
#pragma unroll 8
    for (int i = lane_index(); i < count; i += WARP)
        own += term(i);
    return sum_lanes<1, WARP>(own);
}

ROW_KERNEL(layer_norm, 0)
{
    Row row(arguments);
    if (!row.is_live)
        return;
    InputRow x = row.input<0>(arguments.x);
    auto width = static_cast<float>(row.width);
    float mean = sum_in_warp(row.width, [&](int i) { return x[i]; }) / width;
    float squares = sum_in_warp(row.width, [&](int i) { return (x[i] - mean) * (x[i] - mean); });
    float scale = rsqrtf(squares / width + arguments.epsilon);
    row.write([&](int column) {
        return arguments.weight[column] * ((x[column] - mean) * scale) + arguments.bias[column];
    });
}
