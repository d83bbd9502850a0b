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

ROW_KERNEL(norm, sizeof(BlockSum))
{
    Row row(arguments);
    if (!row.is_live)
        return;
    InputRow x = row.input<0>(arguments.x);
    float own = 0;
    constexpr int LOADS = 24; /* They are in flight together. */
    visit_columns<LOADS>(
        thread_index(), row.width, ROW_THREADS, [&](int column) { return x[column]; },
        [&](int, float value) { own += value * value; });
    float total = shared_as<BlockSum>().of(own);
    float scale = rsqrtf(total / static_cast<float>(row.width) + arguments.epsilon);
    row.write([&](int column) { return arguments.weight[column] * (x[column] * scale); });
}
