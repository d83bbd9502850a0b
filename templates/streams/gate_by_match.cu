/* Gives each stream as much of a value as its key matches its query.
 *
 * Computes  IR_GATE_BY_MATCH of passes/ir/opcodes.h. A warp takes a stream.
 * Layout    See row_operation.cuh, which also says what bounds it. */
#include "templates/common/activation.cuh"
#include "templates/rows/row_operation.cuh"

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

ROW_KERNEL(gate_by_match, 0)
{
    Row row(arguments);
    if (!row.is_live)
        return;
    constexpr int WARPS = ROW_THREADS / WARP;
    constexpr float LEAST_MATCH = 1e-6F;
    int size = row.width / arguments.count;
    InputRow keys = row.input<0>(arguments.keys);
    InputRow queries = row.input<1>(arguments.queries);
    InputRow<2> value(arguments.value, row.index, size);
    for (int first = (static_cast<int>(blockIdx.y) * WARPS + warp_index()) * size;
         first < row.width; first += static_cast<int>(gridDim.y) * WARPS * size) {
        float match =
            sum_in_warp(size, [&](int i) { return keys[first + i] * queries[first + i]; });
        float root = sqrtf(fmaxf(fabsf(match) * rsqrtf(static_cast<float>(size)), LEAST_MATCH));
        float gate = sigmoid(match > 0 ? root : match < 0 ? -root : 0);
        for (int i = lane_index(); i < size; i += WARP)
            row.store(first + i, gate * value[i]);
    }
    row.store_padding();
}
