/* An RMS norm that is finished, for readers that cannot do that themselves.
 *
 * Computes  result = weight * x / sqrt(mean(x * x) + epsilon)
 * Layout    See row_operation.cuh, which also says what bounds it. Every block of a row
 *           sums all of its squares. */
#include "templates/rows/row_operation.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *x;
    const float *weight;
    void *result;
    int width;
    float epsilon;
};

struct Shared {
    float squares[ROW_THREADS / WARP];
};

ROW_KERNEL(norm, sizeof(Shared))
{
    Row row(arguments);
    if (!row.is_live)
        return;
    InputRow x = row.input<0>(arguments.x);
    float own = 0;
    constexpr int LOADS = 24; /* They are in flight together. */
    for (int first = thread_index(); first < row.width; first += LOADS * ROW_THREADS) {
        float values[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            values[i] = first + i * ROW_THREADS < row.width ? x[first + i * ROW_THREADS] : 0;
#pragma unroll
        for (float value : values)
            own += value * value;
    }
    Shared &shared = shared_as<Shared>();
    shared.squares[warp_index()] = sum_lanes<1, WARP>(own);
    sync_block();
    float total = 0;
    for (float part : shared.squares)
        total += part;
    float scale = rsqrtf(total / static_cast<float>(row.width) + arguments.epsilon);
    row.write([&](int column) { return arguments.weight[column] * (x[column] * scale); });
}
