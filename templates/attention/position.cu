/* The rotary angles of a step's rows, which every layer shares.
 *
 * Computes  angles[t,j] = factor * (cos, sin) of position[t] * frequencies[j].
 * Layout    angles [rows, PAIRS]; a thread takes one.
 * Bound by  Latency. */
#include "templates/attention/angle.cuh"

CONSTANT(PAIRS, 32);

struct Arguments {
    u64 *clock;
    const step_header *step;
    const float *frequencies;
    TwoFloats *angles;
    float factor;
};

KERNEL(position, ROW_THREADS, 32, 0)
{
    int index = static_cast<int>(blockIdx.x) * ROW_THREADS + thread_index();
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (index / PAIRS >= arguments.step->row_count)
        return;
    arguments.angles[index] = angle_at(rows_of(arguments.step)[index / PAIRS].position,
                                       arguments.frequencies[index % PAIRS], arguments.factor);
}
