/* The operations that only draft models have. passes/ir/opcodes.h says what they compute. */
#include "runtime/cpu/kernels/kernels.h"

static float *latest_state(const cpu_recall_arguments *arguments, int slot, int position)
{
    size_t row = (size_t)slot * CHAIN_MAX_ROWS + position % CHAIN_MAX_ROWS;
    return arguments->latest + row * arguments->width;
}

/* Gives NULL before position 0. */
static const float *state_before(const cpu_recall_arguments *arguments,
                                 const step_sequence *sequence, int row)
{
    const step_row *own = &cpu_step_rows(arguments->step)[row];
    size_t width = arguments->width;
    if (arguments->input && row > 0 && own[-1].slot == own->slot)
        return arguments->input + (size_t)(row - 1) * width;
    if (own->position % PAGE_TOKENS != 0)
        return latest_state(arguments, own->slot, own->position - 1);
    const int *pages = arguments->page_tables + sequence->page_table[arguments->cache_kind];
    return own->position == 0
               ? NULL
               : arguments->of_pages + pages[own->position / PAGE_TOKENS - 1] * width;
}

void cpu_recall(const cpu_machine *machine, const cpu_recall_arguments *arguments)
{
    (void)machine;
    const step_sequence *sequence = arguments->step->sequences;
    size_t width = arguments->width;
    for (int row = 0; row < arguments->step->row_count; row++) {
        sequence += row == sequence->first_row + sequence->row_count;
        const float *state = state_before(arguments, sequence, row);
        for (size_t i = 0; i < width; i++)
            arguments->output[row * width + i] = state ? state[i] : 0;
    }
}

void cpu_remember(const cpu_machine *machine, const cpu_remember_arguments *arguments)
{
    (void)machine;
    size_t width = arguments->width;
    for (int row = 0; row < arguments->step->row_count; row++) {
        const step_row *own = &cpu_step_rows(arguments->step)[row];
        const float *state = arguments->input + row * width;
        size_t page = own->cache_place[arguments->cache_kind] / PAGE_TOKENS;
        memcpy(latest_state(arguments, own->slot, own->position), state, width * sizeof(float));
        if ((own->position + 1) % PAGE_TOKENS == 0)
            memcpy(arguments->of_pages + page * width, state, width * sizeof(float));
    }
}

/* The CPU's sampler has no noise for each token that a draft could share. So the likeliest token is
 * the best guess at any temperature. */
static void pick_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_pick_arguments *arguments = context;
    const float *logits = arguments->logits + row * arguments->width;
    int best = 0;
    for (int index = 1; index < arguments->width; index++)
        best = logits[index] > logits[best] ? index : best;
    step_chains *all = arguments->chains;
    step_chain *chain = &all->chains[row];
    int along = all->draft_passes + (chain->is_unsure ? all->accepted[chain->slot] : 0);
    if (!all->keeps_tokens)
        chain->tokens[along] = arguments->tokens ? (int)arguments->tokens[best] : best;
}

void cpu_pick(const cpu_machine *machine, const cpu_pick_arguments *arguments)
{
    cpu_each_row(machine, pick_row, arguments, arguments->step->row_count, arguments->width);
}
