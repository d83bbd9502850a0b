/* Adds the experts' results to the residual.
 *
 * Computes  x[t] += sum over k of weights[t,k] * y[t,k], in the order of k, and the next norm.
 * Layout    y f32 [rows * TOP_K, WIDTH]. The grid is (row, ROW_THREADS * THREAD_COLUMNS columns).
 * Bound by  DRAM or L2: y is read once. */
#include "templates/normed.cuh"

CONSTANT(WIDTH, 2880);
CONSTANT(TOP_K, 4);
CONSTANT(WEIGHS, 1); /* 0 when the weights have gone into the experts' inputs. */
CONSTANT(SKIPS, 0);  /* Whether other ranks have some experts, whose weights are negative. */

struct Arguments {
    u64 *clock;
    const step_header *step;
    const float *results;
    const float *weights;
    const float *residual;
    NormOutput norm;
};

DEVICE FourFloats load_columns(const float *rows, int row, int column)
{
    return *reinterpret_cast<const FourFloats *>(rows + static_cast<u64>(row) * WIDTH + column);
}

KERNEL(combine, ROW_THREADS, 64, 0)
{
    int row = static_cast<int>(blockIdx.x);
    int column = (static_cast<int>(blockIdx.y) * ROW_THREADS + thread_index()) * THREAD_COLUMNS;
    bool live = row < arguments.step->row_count;
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (!live)
        return;
    FourFloats x = {};
    if (column < WIDTH) {
        x = load_columns(arguments.residual, row, column);
#pragma unroll
        for (int rank = 0; rank < TOP_K; rank++) {
            if (SKIPS && arguments.weights[row * TOP_K + rank] < 0)
                continue;
            FourFloats y = load_columns(arguments.results, row * TOP_K + rank, column);
#pragma unroll
            for (int i = 0; i < THREAD_COLUMNS; i++)
                x.value[i] += (WEIGHS ? arguments.weights[row * TOP_K + rank] : 1) * y.value[i];
        }
    }
    store_normed<WIDTH>(arguments.norm, row, column, x);
}
