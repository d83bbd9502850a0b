/* Gives each row the hidden state of the position before it.
 *
 * Computes  result[t] = x[t - 1] if there is an x and that row is of the same sequence. Otherwise
 *           it is what remember.cu has left, or zeros at position 0.
 * Layout    See hidden_states.cuh, which also says what bounds it. */
#include "templates/drafts/hidden_states.cuh"

struct Arguments {
    u64 *clock;
    const step_header *step;
    const int *page_tables;
    const float *x; /* May be null. */
    const float *latest;
    const float *of_pages;
    float *result;
};

DEVICE const step_sequence &sequence_of(const step_header *step, int row)
{
    int index = min(row, step->sequence_count - 1);
    while (step->sequences[index].first_row > row)
        index--;
    return step->sequences[index];
}

/* A sequence that starts at a page may have found the pages before it in the prefix cache. */
DEVICE const float *find_state(const Arguments &arguments, int row)
{
    const step_row *own = rows_of(arguments.step) + row;
    if (arguments.x && row > 0 && own[-1].slot == own->slot)
        return own_columns(arguments.x, row - 1);
    if (own->position % PAGE_TOKENS != 0)
        return own_columns(arguments.latest, latest_row(own->slot, own->position - 1));
    if (own->position == 0)
        return nullptr;
    int table = sequence_of(arguments.step, row).page_table[CACHE_KIND];
    return own_columns(arguments.of_pages,
                       arguments.page_tables[table + own->position / PAGE_TOKENS - 1]);
}

KERNEL(recall, ROW_THREADS, 32, 0)
{
    int row = static_cast<int>(blockIdx.x);
    bool is_live = has_columns(arguments.step);
    const float *state = is_live ? find_state(arguments, row) : nullptr;
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (is_live)
        *reinterpret_cast<FourFloats *>(own_columns(arguments.result, row)) =
            state ? four_at(state) : FourFloats{};
}
