/* Keeps the hidden states that later steps may go on from.
 *
 * Computes  A copy of x[t] if it is among its sequence's last rows, and if it ends a page.
 * Layout    See hidden_states.cuh, which also says what bounds it. */
#include "templates/drafts/hidden_states.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const float *x;
    float *latest;
    float *of_pages;
};

KERNEL(remember, ROW_THREADS, 32, 0)
{
    int row = static_cast<int>(blockIdx.x);
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (!has_columns(arguments.step))
        return;
    const step_row *own = rows_of(arguments.step) + row;
    auto copy_to = [&](float *rows, int index) {
        *reinterpret_cast<FourFloats *>(own_columns(rows, index)) =
            four_at(own_columns(arguments.x, row));
    };
    if (row + CHAIN_MAX_ROWS >= arguments.step->row_count || own[CHAIN_MAX_ROWS].slot != own->slot)
        copy_to(arguments.latest, latest_row(own->slot, own->position));
    if ((own->position + 1) % PAGE_TOKENS == 0)
        copy_to(arguments.of_pages, own->cache_place[CACHE_KIND] / PAGE_TOKENS);
}
