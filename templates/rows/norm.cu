/* An RMS norm that is finished, for readers that cannot do that themselves.
 *
 * Computes  result = weight * x / sqrt(mean(x * x) + epsilon)
 * Layout    See row_operation.cuh, which also says what bounds it. A block takes a row. */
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
#pragma unroll 4
    for (int column = thread_index(); column < row.width; column += ROW_THREADS)
        own += x[column] * x[column];
    Shared &shared = shared_as<Shared>();
    shared.squares[warp_index()] = sum_lanes<1, WARP>(own);
    sync_block();
    float total = 0;
    for (float part : shared.squares)
        total += part;
    float scale = rsqrtf(total / static_cast<float>(row.width) + arguments.epsilon);
    row.write([&](int column) { return arguments.weight[column] * (x[column] * scale); });
}
