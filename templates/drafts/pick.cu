/* Guesses the token that the model will draw after each row.
 *
 * Computes  The highest of a draft model's logits, with the sequence's biases and penalties, and
 *           with the very noise that sampling will add at that position. Where the two models
 *           agree, so do their draws then, at any temperature.
 * Layout    logits f32 [rows, LOGITS]. The grid is (slice, row), and the last block of a row finds
 *           the best of the slices. Row i belongs to chain i.
 * Bound by  Latency. */
#include "templates/drafts/chain.cuh"
#include "templates/sampling/sampling.cuh"

CONSTANT(LOGITS, 32000);

constexpr int THREADS = 256;
constexpr int SLICE_LOGITS = (LOGITS + SLICES - 1) / SLICES;
static_assert(SLICES <= THREADS, "a thread takes each slice");

struct Arguments {
    u64 *clock;
    SamplingData data;
    const float *tokens; /* [LOGITS], or null if logit i is that of token i. */
    SortKey *winners;    /* [rows, SLICES] */
    u32 *counters;       /* [rows] */
    step_chains *chains;
};

struct Shared {
    BlockReducer<THREADS> reducer;
    bool is_last;
};

KERNEL(pick, THREADS, 64, sizeof(Shared))
{
    int index = static_cast<int>(blockIdx.y);
    const step_header *step = arguments.data.step;
    if (index >= step->row_count) {
        wait_for_inputs(arguments.clock);
        return;
    }
    Distribution row(arguments.data, index, step->head_rows[index]);
    row.logits = arguments.data.logits + static_cast<u64>(index) * LOGITS;
    wait_for_inputs(arguments.clock);
    let_next_launch_start();

    Shared &shared = shared_as<Shared>();
    SortKey best = NOBODY;
    int first = static_cast<int>(blockIdx.x) * SLICE_LOGITS;
    row.for_each<THREADS>(first, min(first + SLICE_LOGITS, LOGITS), [&](int at, float logit) {
        int token = arguments.tokens ? static_cast<int>(arguments.tokens[at]) : at;
        best = better(best, row.with_noise(token, row.adjusted(token, logit)));
    });
    SortKey *winners = arguments.winners + index * SLICES;
    best = shared.reducer.best(best);
    if (thread_index() == 0)
        winners[blockIdx.x] = best;
    if (!is_last_block(arguments.counters + index, SLICES, shared.is_last))
        return;
    best = shared.reducer.best(thread_index() < SLICES ? winners[thread_index()] : NOBODY);
    step_chains &all = *arguments.chains;
    step_chain &chain = all.chains[index];
    if (thread_index() == 0 && !all.keeps_tokens)
        chain.tokens[chain_delay(all, chain) + all.draft_passes] = token_of(best);
}
