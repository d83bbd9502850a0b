/* Judges each chain's drafts.
 *
 * Computes  A draft stands if those before it do, and it is the token that the row before it drew.
 *           The tokens up to there become the sequence's, and the later results CHAIN_REJECTED.
 * Layout    See runtime/plan/chains.h. There is one block, and a thread takes a chain.
 * Bound by  Latency. */
#include "templates/drafts/chain.cuh"
#include "templates/sampling/sampling.cuh"

struct Arguments {
    u64 *clock;
    step_chains *chains;
    step_header *step;
    step_slot *slots;
    u32 *token_states;
    step_result *results;
};

/* Whether the draft in the row after `row` would stand. */
DEVICE bool stands(const Arguments &arguments, int row)
{
    const step_chains &all = *arguments.chains;
    if (all.is_forced)
        return mix_bits(mix_bits(all.forced_seed) + row) % CHAIN_CERTAIN < all.forced_chance;
    return arguments.results[row].token == rows_of(arguments.step)[row + 1].token;
}

KERNEL(accept, STEP_MAX_SEQUENCES, 64, 0)
{
    step_chains &all = *arguments.chains;
    wait_for_inputs(arguments.clock);
    if (thread_index() >= all.chain_count)
        return;
    int slot = all.chains[thread_index()].slot;
    int first = all.chains[thread_index()].first_row;
    int drafts = all.chains[thread_index()].draft_count;
    int accepted = 0;
    while (accepted < drafts && stands(arguments, first + accepted))
        accepted++;
    for (int offset = 0; offset <= drafts && drafts > 0; offset++) {
        int &token = arguments.results[first + offset].token;
        if (offset <= accepted)
            record_token(arguments.slots[slot],
                         arguments.token_states + static_cast<u64>(slot) * VOCABULARY,
                         max(token, 0));
        else
            token = CHAIN_REJECTED;
    }
    all.accepted[slot] = accepted;
    arguments.step->sequences[first].draft_count = accepted;
    record_time(arguments.clock + 1);
}
