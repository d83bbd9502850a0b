/* Each row's token, for the layers that depend on it.
 *
 * Computes  result[t] = the token, as a float.
 * Layout    f32 [rows, PITCH], with zeros after the first. A block takes a row.
 * Bound by  Latency. */
#include "templates/common/kernel.cuh"

CONSTANT(PITCH, 64);

struct Arguments {
    u64 *clock;
    const step_header *step;
    const step_slot *slots;
    float *result;
};

KERNEL(token, PITCH, 32, 0)
{
    int row = static_cast<int>(blockIdx.x);
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (row >= arguments.step->row_count)
        return;
    int token = token_of(rows_of(arguments.step)[row], arguments.slots);
    arguments.result[row * PITCH + thread_index()] =
        thread_index() == 0 ? static_cast<float>(token) : 0;
}
