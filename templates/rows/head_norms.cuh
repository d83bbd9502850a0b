/* An RMS norm of each run of head_size columns, as a row kernel. */
#pragma once

#include "templates/rows/runs.cuh"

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
    Row row(arguments);
    InputRow x = row.input<0>(arguments.x);
    write_runs(
        row, arguments.head_size, [&](int head, int i) { return x[head + i] * x[head + i]; },
        [&](int head, int i, float squares) {
            float mean = squares * fast_reciprocal(static_cast<float>(arguments.head_size));
            return arguments.weight[WEIGHS_WHOLE_ROW ? head + i : i] *
                   (x[head + i] * rsqrtf(mean + arguments.epsilon));
        });
}
