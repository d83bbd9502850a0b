/* Chains of drafts (runtime/plan/chains.h): making a step of them, and judging them after its head.
 * Each does too little to share among threads. */
#include <stdbool.h>

#include "runtime/cpu/kernels/kernels.h"

/* Makes row `offset` of a chain the step's next sequence. */
static step_row *add_row(const cpu_place_chains_arguments *arguments, const step_chain *chain,
                         int offset)
{
    const step_chains *all = arguments->chains;
    step_header *step = arguments->step;
    int along = offset + (chain->is_unsure ? all->accepted[chain->slot] : 0);
    int position = chain->position + along;
    int index = step->row_count++;
    step->sequence_count = step->head_row_count = step->row_count;
    step->head_rows[index] = (step_head_row){index, chain->slot, position, chain->target};
    step->sequences[index] = (step_sequence){index, 1, position};
    step_row *row = (step_row *)(step + 1) + index;
    bool is_sampled = offset == 0 && chain->starts_with_last_token;
    *row = (step_row){is_sampled ? STEP_LAST_TOKEN : chain->tokens[along], position, chain->slot};
    for (int kind = 0; kind < all->cache_kind_count; kind++) {
        int page = arguments->page_tables[chain->page_table[kind] + position / PAGE_TOKENS];
        step->sequences[index].page_table[kind] = chain->page_table[kind];
        row->cache_place[kind] = page * PAGE_TOKENS + position % PAGE_TOKENS;
    }
    return row;
}

static void add_chain(const cpu_place_chains_arguments *arguments, const step_chain *chain)
{
    for (int offset = 0; offset <= chain->draft_count; offset++)
        add_row(arguments, chain, offset)->chain_row = chain->draft_count > 0 ? offset + 1 : 0;
    arguments->step->sequences[chain->first_row].draft_count = chain->draft_count;
}

void cpu_place_chains(const cpu_machine *machine, const cpu_place_chains_arguments *arguments)
{
    (void)machine;
    step_chains *all = arguments->chains;
    arguments->step->row_count = 0;
    arguments->step->has_masks = all->has_masks;
    for (const step_chain *chain = all->chains; chain < all->chains + all->chain_count; chain++) {
        if (!arguments->for_draft)
            add_chain(arguments, chain);
        else if (chain->draft_count > all->draft_passes)
            add_row(arguments, chain, all->draft_passes);
    }
    all->draft_passes += arguments->for_draft;
}

/* Whether the draft in the row after `row` stands. */
static bool stands(const cpu_accept_arguments *arguments, int row)
{
    const step_chains *all = arguments->chains;
    if (all->is_forced)
        return mix_bits(mix_bits(all->forced_seed) + (uint64_t)row) % CHAIN_CERTAIN <
               all->forced_chance;
    return arguments->results[row].token == cpu_step_rows(arguments->step)[row + 1].token;
}

static void judge_chain(const cpu_accept_arguments *arguments, const step_chain *chain)
{
    int accepted = 0;
    while (accepted < chain->draft_count && stands(arguments, chain->first_row + accepted))
        accepted++;
    step_slot *slot = &arguments->slots[chain->slot];
    uint32_t *states = arguments->token_states + (size_t)chain->slot * arguments->vocabulary;
    step_result *results = arguments->results + chain->first_row;
    for (int offset = 0; offset <= accepted; offset++) {
        slot->last_token = MOEC_MAX(results[offset].token, 0);
        if (slot->adjusts)
            states[slot->last_token]++;
    }
    for (int offset = accepted + 1; offset <= chain->draft_count; offset++)
        results[offset].token = CHAIN_REJECTED;
    arguments->chains->accepted[chain->slot] = accepted;
    arguments->step->sequences[chain->first_row].draft_count = accepted;
}

void cpu_accept(const cpu_machine *machine, const cpu_accept_arguments *arguments)
{
    (void)machine;
    const step_chains *all = arguments->chains;
    for (const step_chain *chain = all->chains; chain < all->chains + all->chain_count; chain++)
        if (chain->draft_count > 0)
            judge_chain(arguments, chain);
}

void cpu_keep_drafts(const cpu_machine *machine, const cpu_keep_drafts_arguments *arguments)
{
    (void)machine;
    size_t width = arguments->width;
    for (size_t row = 0; row < (size_t)arguments->step->row_count; row++)
        if (cpu_step_rows(arguments->step)[row].chain_row > 1)
            memcpy(arguments->output + row * width, arguments->input + row * width,
                   width * sizeof(float));
}
