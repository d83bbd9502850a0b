/* Makes a block's input from the streams.
 *
 * Computes  x[t] = the sum over i of weights[t, i] * streams[t, i], or their mean, and the start of
 *           its norm if STARTS_NORM.
 * Layout    streams f32 [rows, PITCH]. The grid is (row, ROW_THREADS * THREAD_COLUMNS columns).
 * Bound by  Latency for a few rows, and DRAM or L2 for many. */
#include "templates/common/normed.cuh"

CONSTANT(COUNT, 4);
CONSTANT(SIZE, 4096);
CONSTANT(PITCH, 16384);
CONSTANT(RESULT_PITCH, 4096);
CONSTANT(WEIGHT_PITCH, 64); /* It is 0 for the mean. */
CONSTANT(STARTS_NORM, 1);

struct Arguments {
    u64 *clock;
    const step_header *step;
    const float *streams;
    const float *weights;
    NormOutput norm;
};

DEVICE FourFloats columns_of(const float *stream, int first)
{
    FourFloats values = {};
    if (SIZE % THREAD_COLUMNS == 0)
        return first < SIZE ? four_at(stream + first) : values;
#pragma unroll
    for (int i = 0; i < THREAD_COLUMNS; i++)
        values.value[i] = first + i < SIZE ? stream[first + i] : 0;
    return values;
}

KERNEL(join_streams, ROW_THREADS, 64, 0)
{
    int row = static_cast<int>(blockIdx.x);
    int column = (static_cast<int>(blockIdx.y) * ROW_THREADS + thread_index()) * THREAD_COLUMNS;
    bool is_live = row < arguments.step->row_count;
    FourFloats norm_weights = STARTS_NORM && column < RESULT_PITCH
                                  ? four_at(arguments.norm.weight + column)
                                  : FourFloats{};
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (!is_live)
        return;
    FourFloats x = {};
#pragma unroll
    for (int stream = 0; stream < COUNT; stream++) {
        FourFloats part =
            columns_of(arguments.streams + static_cast<u64>(row) * PITCH + stream * SIZE, column);
        float weight =
            WEIGHT_PITCH > 0 ? arguments.weights[row * WEIGHT_PITCH + stream] : 1.0F / COUNT;
#pragma unroll
        for (int i = 0; i < THREAD_COLUMNS; i++)
            x.value[i] += weight * part.value[i];
    }
    store_residual<RESULT_PITCH, true, STARTS_NORM>(arguments.norm, row, column, x, norm_weights);
}
