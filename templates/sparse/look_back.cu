/* Keeps each row of a value, and puts some of its earlier rows beside it.
 *
 * Computes  result[t] = x[t - (TAPS - 1) * DILATION] ... x[t - DILATION], x[t], with `fill` before
 *           position 0.
 * Layout    The history is f32 [pages, PAGE_TOKENS, WIDTH]. The grid is (row, ROW_THREADS columns).
 * Bound by  Latency for a few rows, and DRAM or L2 for many. */
#include "templates/sparse/entries.cuh"

CONSTANT(WIDTH, 10240);
CONSTANT(PITCH, 10240);
CONSTANT(RESULT_PITCH, 40960);
CONSTANT(TAPS, 4);
CONSTANT(DILATION, 3);
CONSTANT(CACHE_KIND, 1);

struct Arguments {
    u64 *clock;
    const step_header *step;
    const int *page_tables;
    const float *x;
    float *history;
    float *result;
    float fill;
};

KERNEL(look_back, ROW_THREADS, 64, 0)
{
    const step_header *step = arguments.step;
    int row = static_cast<int>(blockIdx.x);
    int column = static_cast<int>(blockIdx.y) * ROW_THREADS + thread_index();
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (row >= step->row_count)
        return;
    float *result = arguments.result + static_cast<u64>(row) * RESULT_PITCH;
    if (TAPS * WIDTH + column < RESULT_PITCH)
        result[TAPS * WIDTH + column] = 0;
    if (column >= WIDTH)
        return;
    const int *pages = pages_of_row(step, arguments.page_tables, CACHE_KIND, row);
    int position = rows_of(step)[row].position;
    int first_in_step = first_position_in_step(step, row);
    auto kept = [&](int at) {
        return arguments.history + static_cast<u64>(entry_place<1>(pages, at)) * WIDTH + column;
    };
    float values[TAPS];
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) {
        int back = (TAPS - 1 - tap) * DILATION;
        if (position - back >= first_in_step)
            values[tap] = arguments.x[static_cast<u64>(row - back) * PITCH + column];
        else
            values[tap] = position >= back ? *kept(position - back) : arguments.fill;
    }
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++)
        result[tap * WIDTH + column] = values[tap];
    *kept(position) = values[TAPS - 1];
}
