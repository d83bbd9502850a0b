/* What the sampling kernels share.
 *
 * The token drawn is the one with the highest logit + temperature * Gumbel noise among those that
 * the filters keep, which is an exact draw from their softmax. The noise depends only on the seed,
 * the position and the token, so a draw is the same in any batch. */
#pragma once

#include "templates/common/kernel.cuh"

CONSTANT(VOCABULARY, 201088);
CONSTANT(SLICES, 64);

/* A value and its token are packed into one sort key. The higher value wins, and among equal values
 * the lower token. */
using SortKey = u64;
constexpr SortKey NOBODY = 0;

/* What sample_scan.cu finds in one slice of a row. */
struct alignas(SCAN_SLICE_BYTES) SliceSummary {
    SortKey winner;
    float highest_logit;
    /* This is the sum of exp(logit - highest_logit), or NaN if any logit is NaN. */
    float logit_mass;
    float highest_adjusted;
};

struct SamplingData {
    const step_header *step;
    const float *logits; /* [head rows, VOCABULARY] */
    step_slot *slots;
    u32 *token_states; /* [slots, VOCABULARY] */
    const step_masks *masks;
};

/* Gives the mask of allowed tokens for a row of the head program, or null if it has none. */
DEVICE const u32 *find_mask(const SamplingData &data, int index)
{
    int mask = data.step->has_masks ? data.masks->mask_of_row[index] : STEP_NO_MASK;
    if (mask == STEP_NO_MASK)
        return nullptr;
    const auto *first = reinterpret_cast<const u32 *>(data.masks + 1);
    return first + static_cast<u64>(mask) * STEP_MASK_WORDS(VOCABULARY);
}

DEVICE SortKey sort_key(float value, int token)
{
    return static_cast<u64>(ordered_bits(value)) << 32 | ~static_cast<u32>(token);
}

DEVICE int token_of(SortKey packed)
{
    return static_cast<int>(~static_cast<u32>(packed));
}

DEVICE float value_of(SortKey packed)
{
    return float_from_ordered(static_cast<u32>(packed >> 32));
}

DEVICE SortKey better(SortKey a, SortKey b)
{
    return a > b ? a : b;
}

/* SplitMix64's output function. */
DEVICE u64 mix_bits(u64 value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ULL;
    value = (value ^ value >> 27) * 0x94d049bb133111ebULL;
    return value ^ value >> 31;
}

/* One row of logits, together with its sequence's sampling settings. */
struct Distribution {
    static constexpr u64 GOLDEN_RATIO = 0x9e3779b97f4a7c15ULL;
    const float *logits;
    const step_slot &slot;
    u32 *states;
    const u32 *mask;
    float temperature = slot.temperature;
    bool adjusts = slot.adjusts != 0;
    /* A row without penalties, biases or a mask then pays for only one test a token. */
    bool is_plain = !adjusts && !mask;
    u64 key;
    const step_row *own_row;
    /* To a row of a chain, so many drafts up to its own are output already. */
    int drafts = adjusts ? drafts_up_to(*own_row) : 0;

    DEVICE Distribution(const SamplingData &data, int index, const step_head_row &row)
        : logits(data.logits + static_cast<u64>(index) * VOCABULARY), slot(data.slots[row.slot]),
          states(data.token_states + static_cast<u64>(row.slot) * VOCABULARY),
          mask(find_mask(data, index)),
          key(mix_bits(mix_bits(static_cast<u64>(slot.seed_high) << 32 | slot.seed_low) +
                       GOLDEN_RATIO * (static_cast<u64>(row.position) + 1))),
          own_row(rows_of(data.step) + row.row)
    {
    }

    DEVICE float adjusted(int token, float logit) const
    {
        if (is_plain)
            return logit;
        if (mask && !(mask[token >> 5] >> (token & 31) & 1))
            return negative_infinity();
        u32 state = adjusts ? states[token] : 0;
#pragma unroll 1
        for (int back = 0; back < drafts; back++)
            state += own_row[-back].token == token;
        if (state == 0)
            return logit;
        u32 count = state & TOKEN_STATE_COUNT_MASK;
        logit += slot.biases[state >> TOKEN_STATE_BIAS_SHIFT];
        if (count > 0 || (state & TOKEN_STATE_IN_PROMPT))
            logit = logit > 0 ? logit / slot.repetition_penalty : logit * slot.repetition_penalty;
        if (count > 0)
            logit -= slot.frequency_penalty * static_cast<float>(count) + slot.presence_penalty;
        return logit;
    }

    DEVICE SortKey with_noise(int token, float value) const
    {
        if (temperature == 0)
            return sort_key(value, token);
        /* The large noise, which decides the draw, is made from the small uniform numbers, because
         * a float is most precise there. */
        auto bits = static_cast<u32>(mix_bits(key + GOLDEN_RATIO * static_cast<u64>(token)) >> 32);
        float uniform = fminf((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
        return sort_key(value - temperature * logf(-log1pf(-uniform)), token);
    }

    /* Calls visit(token, logit) for the block's tokens in [first, end), loading ahead of it. */
    template <int THREADS, class Visit>
    DEVICE void for_each(int first, int end, Visit visit) const
    {
        constexpr int AHEAD = 8;
        for (int start = first + thread_index(); start < end; start += AHEAD * THREADS) {
            float values[AHEAD];
#pragma unroll
            for (int i = 0; i < AHEAD; i++)
                values[i] = start + i * THREADS < end ? logits[start + i * THREADS] : 0;
#pragma unroll
            for (int i = 0; i < AHEAD; i++)
                if (start + i * THREADS < end)
                    visit(start + i * THREADS, values[i]);
        }
    }
};

DEVICE void record_token(step_slot &slot, u32 *states, int token)
{
    slot.last_token = token;
    if (slot.adjusts && (states[token] & TOKEN_STATE_COUNT_MASK) != TOKEN_STATE_COUNT_MASK)
        states[token]++;
}

/* Reduces over a block in a fixed order, so that the bits are repeatable. Every thread calls these
 * functions, and every thread gets the result. */
template <int THREADS>
struct BlockReducer {
    static constexpr int WARPS = THREADS / WARP;
    u64 parts[WARPS];

    /* Lane i of every warp gets warp i's part, or 0 if there is no such warp. */
    DEVICE u64 exchange(u64 part)
    {
        sync_block();
        if (lane_index() == 0)
            parts[warp_index()] = part;
        sync_block();
        return lane_index() < WARPS ? parts[lane_index()] : 0;
    }

    static DEVICE SortKey best_in_warp(SortKey packed)
    {
        u32 high = warp_max_unsigned(static_cast<u32>(packed >> 32));
        u32 low = warp_max_unsigned(packed >> 32 == high ? static_cast<u32>(packed) : 0);
        return static_cast<u64>(high) << 32 | low;
    }

    DEVICE SortKey best(SortKey packed)
    {
        return best_in_warp(exchange(best_in_warp(packed)));
    }

    DEVICE float highest(float value)
    {
        return value_of(best(sort_key(value, 0)));
    }

    DEVICE float sum(float value)
    {
        u64 part = exchange(float_bits(sum_lanes<1, WARP>(value)));
        return sum_lanes<1, WARP>(float_from_bits(static_cast<u32>(part)));
    }
};
