/* An RMS norm of each run of head_size columns, as a row kernel. A warp takes a run. */
#pragma once

#include "templates/rows/row_operation.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *x;
    const float *weight;
    void *result;
    int width;
    int head_size;
    float epsilon;
};

/* The weight is as wide as a head, or with WEIGHS_WHOLE_ROW as a row. */
template <bool WEIGHS_WHOLE_ROW>
DEVICE void norm_heads(const Arguments &arguments)
{
    constexpr int WARPS = ROW_THREADS / WARP;
    Row row(arguments);
    if (!row.is_live)
        return;
    InputRow x = row.input<0>(arguments.x);
    int size = arguments.head_size;
    int stride = static_cast<int>(gridDim.y) * WARPS * size;
    for (int head = (static_cast<int>(blockIdx.y) * WARPS + warp_index()) * size; head < row.width;
         head += stride) {
        float squares = sum_in_warp(size, [&](int i) { return x[head + i] * x[head + i]; });
        float scale = rsqrtf(squares / static_cast<float>(size) + arguments.epsilon);
        for (int i = lane_index(); i < size; i += WARP)
            row.store(head + i,
                      arguments.weight[WEIGHS_WHOLE_ROW ? head + i : i] * (x[head + i] * scale));
    }
    row.store_padding();
}
