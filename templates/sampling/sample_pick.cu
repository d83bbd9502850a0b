/* The second half of sampling: filters, log-probabilities, and the sequence's state.
 *
 * Computes  A step_result for each head row. Every filter keeps the tokens above some logit. So if
 *           the unfiltered winner is kept it is the answer, and if not, the answer has a higher
 *           logit and the search repeats among those. Nothing is sorted.
 * Layout    See sampling.cuh. A block takes a row.
 * Bound by  Latency without filters. Top-p adds about one pass over the row, and top-k about four.
 */
#include "templates/sampling/sampling.cuh"

constexpr int THREADS = 1024;
constexpr int DIGIT_BITS = 11;
constexpr int BINS = 1 << DIGIT_BITS;
constexpr int LANE_BINS = BINS / WARP;
static_assert(SLICES <= THREADS, "a thread takes each slice");

struct Arguments {
    u64 *clock;
    SamplingData data;
    const SliceSummary *summaries;
    step_result *results;
};

struct Shared {
    BlockReducer<THREADS> reducer;
    u32 histogram[BINS];
    u32 digit;
    u32 remaining;
};

struct Picker {
    const Distribution &row;
    Shared &shared;
    float highest; /* This is the highest logit after penalties, biases and the mask. */

    template <class Visit>
    DEVICE void for_each_adjusted(Visit visit) const
    {
        row.for_each<THREADS>(0, VOCABULARY, [&](int token, float logit) {
            visit(token, row.adjusted(token, logit));
        });
    }

    /* Warp 0 finds the bin, counting from the top, that holds the remaining-th value. */
    DEVICE void find_digit(u32 remaining) const
    {
        int top_bin = BINS - 1 - lane_index() * LANE_BINS;
        u32 mine = 0;
#pragma unroll 8
        for (int i = 0; i < LANE_BINS; i++)
            mine += shared.histogram[top_bin - (i + lane_index()) % LANE_BINS];
        u32 above = 0;
#pragma unroll 4
        for (int lane = 0; lane < WARP; lane++) {
            u32 theirs = shuffle(mine, lane);
            above += lane < lane_index() ? theirs : 0;
        }
        if (remaining <= above || remaining > above + mine)
            return;
        int bin = top_bin;
        for (; above + shared.histogram[bin] < remaining; bin--)
            above += shared.histogram[bin];
        shared.digit = static_cast<u32>(bin);
        shared.remaining = remaining - above;
    }

    /* Finds the k-th highest adjusted logit by radix selection, from the top bits down. */
    DEVICE float kth_highest(int k) const
    {
        u64 prefix = 0;
        auto remaining = static_cast<u32>(k);
#pragma unroll 1
        for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
            for (int bin = thread_index(); bin < BINS; bin += THREADS)
                shared.histogram[bin] = 0;
            sync_block();
            for_each_adjusted([&](int, float value) {
                u32 digits = ordered_bits(value) >> shift;
                if (digits >> DIGIT_BITS == prefix)
                    atomic_add(&shared.histogram[digits % BINS], 1);
            });
            sync_block();
            if (warp_index() == 0)
                find_digit(remaining);
            sync_block();
            prefix = prefix << DIGIT_BITS | shared.digit;
            remaining = shared.remaining;
        }
        return float_from_ordered(static_cast<u32>(prefix));
    }

    /* A token is in the nucleus if those above its `value` hold less than top_p of the mass of all
     * tokens from `floor` up. */
    DEVICE bool is_in_nucleus(float value, float floor) const
    {
        float scale = fminf(LOG2_E / row.temperature, 1e30F);
        float above = 0;
        float total = 0;
        for_each_adjusted([&](int, float other) {
            float mass = fast_exp2((other - highest) * scale);
            above += other > value ? mass : 0;
            total += other >= floor ? mass : 0;
        });
        above = shared.reducer.sum(above);
        return above < row.slot.top_p * shared.reducer.sum(total);
    }

    DEVICE SortKey winner_above(float value, float floor) const
    {
        SortKey winner = NOBODY;
        for_each_adjusted([&](int token, float other) {
            if (other > value && other >= floor)
                winner = better(winner, row.with_noise(token, other));
        });
        return shared.reducer.best(winner);
    }

    DEVICE int filter(int token) const
    {
        const step_slot &slot = row.slot;
        bool limits_count = slot.top_k > 0 && slot.top_k < VOCABULARY;
        float top_k_floor = limits_count ? kth_highest(slot.top_k) : negative_infinity();
        float floor = top_k_floor;
        if (slot.min_p > 0)
            floor = fmaxf(floor, highest + row.temperature * logf(fminf(slot.min_p, 1)));
        /* Each round raises the token's logit, so the highest ends the loop at the latest. */
        for (;;) {
            float value = row.adjusted(token, row.logits[token]);
            if (value >= highest)
                return token;
            if (value >= floor && (slot.top_p >= 1 || is_in_nucleus(value, top_k_floor)))
                return token;
            SortKey winner = winner_above(value, floor);
            if (winner == NOBODY)
                return token;
            token = token_of(winner);
        }
    }

    /* Each thread keeps the best of its own tokens. When one is taken, the whole block looks for
     * that thread's next best. */
    DEVICE void list_most_likely(step_result &result, float log_mass) const
    {
        SortKey mine = NOBODY;
        row.for_each<THREADS>(0, VOCABULARY, [&](int token, float logit) {
            mine = better(mine, sort_key(logit, token));
        });
        for (int place = 0; place < min(row.slot.top_logprobs, VOCABULARY); place++) {
            SortKey taken = shared.reducer.best(mine);
            int owner = token_of(taken) % THREADS;
            SortKey next = NOBODY;
            for (int token = owner + thread_index() * THREADS; token < VOCABULARY;
                 token += THREADS * THREADS)
                if (sort_key(row.logits[token], token) < taken)
                    next = better(next, sort_key(row.logits[token], token));
            next = shared.reducer.best(next);
            if (thread_index() != owner)
                continue;
            mine = next;
            result.top_tokens[place] = token_of(taken);
            result.top_logprobs[place] = value_of(taken) - log_mass;
        }
    }
};

KERNEL(sample_pick, THREADS, 64, sizeof(Shared))
{
    int index = static_cast<int>(blockIdx.x);
    const step_header *step = arguments.data.step;
    if (index >= step->head_row_count) {
        wait_for_inputs(arguments.clock);
        return;
    }
    step_head_row head_row = step->head_rows[index];
    Distribution row(arguments.data, index, head_row);
    bool samples = head_row.target == STEP_NO_TARGET;
    /* A chain's tokens count once its drafts are judged. */
    bool records = samples && row.own_row->chain_row == 0;
    wait_for_inputs(arguments.clock);

    Shared &shared = shared_as<Shared>();
    SliceSummary slice = {NOBODY, negative_infinity(), 0, negative_infinity()};
    if (thread_index() < SLICES)
        slice = arguments.summaries[index * SLICES + thread_index()];
    float highest = shared.reducer.highest(slice.highest_logit);
    float mass =
        shared.reducer.sum(slice.logit_mass * fast_exp2((slice.highest_logit - highest) * LOG2_E));
    float log_mass = highest + logf(mass);
    Picker picker = {row, shared, shared.reducer.highest(slice.highest_adjusted)};
    bool valid = mass > 0 && (!samples || picker.highest > negative_infinity());
    int token = samples ? token_of(shared.reducer.best(slice.winner)) : head_row.target;
    if (valid && samples && row.temperature > 0)
        token = picker.filter(token);
    step_result &result = arguments.results[index];
    if (valid && row.slot.top_logprobs > 0)
        picker.list_most_likely(result, log_mass);
    sync_block(); /* Nobody reads the token states after this. */
    if (thread_index() != 0)
        return;
    result.token = valid ? token : -1;
    result.logprob = valid ? row.logits[token] - log_mass : 0;
    if (records)
        record_token(arguments.data.slots[head_row.slot], row.states, valid ? token : 0);
    record_time(arguments.clock + 1);
}
