/* Gives each stream as much of a value as its key matches its query.
 *
 * Computes  IR_GATE_BY_MATCH of passes/ir/opcodes.h.
 * Layout    See row_operation.cuh, which also says what bounds it. */
#include "templates/common/activation.cuh"
#include "templates/rows/runs.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const void *keys;
    const void *queries;
    const void *value;
    void *result;
    int width;
    int count;
};

DEVICE float gate_of(float match, int size)
{
    constexpr float LEAST_MATCH = 1e-6F;
    float root = sqrtf(fmaxf(fabsf(match) * rsqrtf(static_cast<float>(size)), LEAST_MATCH));
    return sigmoid(match > 0 ? root : match < 0 ? -root : 0);
}

ROW_KERNEL(gate_by_match, sizeof(BlockSum))
{
    Row row(arguments);
    int size = row.width / arguments.count;
    InputRow keys = row.input<0>(arguments.keys);
    InputRow queries = row.input<1>(arguments.queries);
    InputRow<2> value(arguments.value, row.index, size);
    write_runs(
        row, size, [&](int first, int i) { return keys[first + i] * queries[first + i]; },
        [&](int, int i, float match) { return gate_of(match, size) * value[i]; });
}
