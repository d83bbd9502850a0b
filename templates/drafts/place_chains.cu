/* Makes a step from the chains.
 *
 * Computes  A row, a sequence and a head row for each row of each chain. FOR_DRAFT, it takes only
 *           the row that the draft model's next run starts from, of the chains that go on after it.
 * Layout    See runtime/plan/chains.h. There is one block, and a thread takes a row.
 * Bound by  Latency. It never lets the next launch start, since that reads the step early. */
#include "templates/drafts/chain.cuh"

CONSTANT(FOR_DRAFT, 0);

constexpr int THREADS = STEP_MAX_SEQUENCES;

struct Arguments {
    u64 *clock;
    step_chains *chains;
    const int *page_tables;
    step_header *step;
};

/* Makes row `offset` of a chain the step's row `index`. */
DEVICE void place_row(const Arguments &arguments, const step_chain &chain, int offset, int index)
{
    const step_chains &all = *arguments.chains;
    int along = offset + chain_delay(all, chain);
    int position = chain.position + along;
    int drafts = FOR_DRAFT ? 0 : chain.draft_count;
    step_row row = {offset == 0 && chain.starts_with_last_token ? STEP_LAST_TOKEN
                                                                : chain.tokens[along],
                    position, chain.slot, drafts > 0 ? offset + 1 : 0};
    step_sequence sequence = {index, 1, position, offset == 0 ? drafts : 0};
#pragma unroll
    for (int kind = 0; kind < STEP_MAX_CACHE_KINDS; kind++) {
        sequence.page_table[kind] = chain.page_table[kind];
        int page = kind < all.cache_kind_count
                       ? arguments.page_tables[chain.page_table[kind] + position / PAGE_TOKENS]
                       : 0;
        row.cache_place[kind] = page * PAGE_TOKENS + position % PAGE_TOKENS;
    }
    arguments.step->head_rows[index] = {index, chain.slot, position, chain.target};
    arguments.step->sequences[index] = sequence;
    reinterpret_cast<step_row *>(arguments.step + 1)[index] = row;
}

DEVICE void count_rows(step_header &step, int rows, int has_masks)
{
    step.row_count = step.sequence_count = step.head_row_count = rows;
    step.has_masks = has_masks;
}

DEVICE void place_for_draft(const Arguments &arguments)
{
    step_chains &all = *arguments.chains;
    int index = thread_index();
    int pass = all.draft_passes;
    if (index < all.chain_count && all.chains[index].draft_count > pass) {
        if (index + 1 == all.chain_count || all.chains[index + 1].draft_count <= pass)
            count_rows(*arguments.step, index + 1, 0);
        place_row(arguments, all.chains[index], pass, index);
    }
    sync_block();
    if (index == 0)
        all.draft_passes = pass + 1;
}

DEVICE void place_whole(const Arguments &arguments)
{
    const step_chains &all = *arguments.chains;
    for (int at = thread_index(); at < all.chain_count * CHAIN_MAX_ROWS; at += THREADS) {
        const step_chain &chain = all.chains[at / CHAIN_MAX_ROWS];
        int offset = at % CHAIN_MAX_ROWS;
        if (at + 1 == all.chain_count * CHAIN_MAX_ROWS)
            count_rows(*arguments.step, chain.first_row + chain.draft_count + 1, all.has_masks);
        if (offset <= chain.draft_count)
            place_row(arguments, chain, offset, chain.first_row + offset);
    }
}

KERNEL(place_chains, THREADS, 64, 0)
{
    wait_for_inputs(arguments.clock);
    if (FOR_DRAFT)
        place_for_draft(arguments);
    else
        place_whole(arguments);
}
