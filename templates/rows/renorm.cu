/* Starts a norm where no matrix kernel writes its input, as after a collective.
 *
 * Computes  x = first, plus second if ADDS, and the norm of normed.cuh. It stores x only if ADDS.
 * Layout    f32 [rows, FIRST_PITCH] and [rows, WIDTH]. The grid is (row, ROW_THREADS *
 *           THREAD_COLUMNS columns).
 * Bound by  Latency for a few rows, and DRAM or L2 for many. */
#include "templates/common/normed.cuh"

CONSTANT(WIDTH, 2880);
CONSTANT(ADDS, 1);
CONSTANT(FIRST_PITCH, 2880);

struct Arguments {
    u64 *clock;
    const step_header *step;
    const float *first;
    const float *second;
    NormOutput norm;
};

KERNEL(renorm, ROW_THREADS, 32, 0)
{
    int row = static_cast<int>(blockIdx.x);
    int column = (static_cast<int>(blockIdx.y) * ROW_THREADS + thread_index()) * THREAD_COLUMNS;
    bool live = row < arguments.step->row_count;
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (!live)
        return;
    FourFloats x = {};
    if (column < WIDTH)
        x = *reinterpret_cast<const FourFloats *>(arguments.first +
                                                  static_cast<u64>(row) * FIRST_PITCH + column);
    if (ADDS && column < WIDTH)
        x += *reinterpret_cast<const FourFloats *>(arguments.second +
                                                   static_cast<u64>(row) * WIDTH + column);
    store_residual<WIDTH, ADDS, true>(arguments.norm, row, column, x);
}
