/* One warp picks a token's experts from its router logits, by an ir_routing_rule. */
#pragma once

#include "templates/common/activation.cuh"
#include "templates/moe/router_results.cuh"

CONSTANT(EXPERTS, 128);
CONSTANT(TOP_K, 4);
/* So many of a token's TOP_K are shared experts. They come last, and so do their weights. */
CONSTANT(SHARED, 0);
CONSTANT(SUMMED_WIDTH, 2880); /* See router_results.cuh. */
CONSTANT(LOGIT_PITCH, 128);
CONSTANT(SHARED_GATE_PITCH, 0); /* With 0, the shared experts have a weight of 1. */
CONSTANT(LOCAL_EXPERTS, 128);   /* Those whose weights are here; other ranks have the rest. */
CONSTANT(WEIGHTING, WEIGH_SOFTMAX_OF_CHOSEN);
CONSTANT(WEIGHS_INPUT, 0);
/* Only WEIGH_BY_RULE reads these four. */
CONSTANT(SCORING, SCORING_SOFTMAX);
CONSTANT(NORMALISED, 1);
CONSTANT(GROUPS, 0);
CONSTANT(TOP_GROUPS, 0);

constexpr bool BY_RULE = WEIGHTING == WEIGH_BY_RULE;
constexpr int CHOSEN = TOP_K - SHARED;
constexpr int ELSEWHERE = -1;
static_assert(TOP_K <= WARP && GROUPS <= WARP, "a lane takes each choice, and each group");

/* Only WEIGH_BY_RULE reads these. Either pointer may be null. */
struct RoutingTerms {
    const float *bias;
    const float *expert_scales;
    float scale;
};

/* An expert's number among the weights, which start with `first_expert`. */
DEVICE int local_expert(int expert, int first_expert)
{
    if constexpr (LOCAL_EXPERTS >= EXPERTS)
        return expert;
    int local = expert - first_expert;
    return local >= 0 && local < LOCAL_EXPERTS ? local : ELSEWHERE;
}

DEVICE bool is_elsewhere(int local)
{
    return LOCAL_EXPERTS < EXPERTS && local == ELSEWHERE;
}

struct Choice {
    int expert;
    float weight; /* Of the expert's result, or with WEIGHS_INPUT of its input. */
};

DEVICE bool is_shared(int k)
{
    return SHARED > 0 && k >= CHOSEN;
}

DEVICE int shared_expert(int k)
{
    return EXPERTS + k - CHOSEN;
}

using TokenResults = RouterResults<SUMMED_WIDTH>;

DEVICE Choice shared_choice(const TokenResults &results, int k)
{
    if constexpr (SHARED_GATE_PITCH == 0)
        return {shared_expert(k), 1};
    return {shared_expert(k), sigmoid(results.at(results.data.shared_gate, SHARED_GATE_PITCH, 0))};
}

/* The bits that a number below `count` can have set. */
DEVICE constexpr u32 bits_below(u32 count)
{
    return count <= 1 ? 0 : bits_below((count + 1) / 2) * 2 + 1;
}

/* Yields the experts from the best down, the lower index first on a tie. Whatever the logits hold,
 * NaN included, they are different and in range.
 *
 * A key is a logit, or BY_RULE a score plus its bias, with the expert in its last bits, so that one
 * maximum finds both. With 128 experts it keeps 17 significant bits; the router's inputs have 8. */
struct ExpertRanking {
    static constexpr int LANE_EXPERTS = (EXPERTS + WARP - 1) / WARP;
    static constexpr u32 EXPERT_BITS = bits_below(EXPERTS);
    static constexpr u32 TAKEN = 0;
    TokenResults results;
    const RoutingTerms &terms;
    u32 keys[LANE_EXPERTS];
    float logit; /* Of the expert that next() gave last, unless BY_RULE. */
    /* For a softmax BY_RULE: the highest logit, and one over the sum of the exponentials. */
    float highest_logit = 0;
    float inverse_total = 1;

    DEVICE ExpertRanking(const RouterData &router, const RoutingTerms &own_terms, int token)
        : results(router, token), terms(own_terms)
    {
        float values[LANE_EXPERTS];
#pragma unroll
        for (int i = 0; i < LANE_EXPERTS; i++)
            values[i] = lane_expert(i) < EXPERTS ? logit_of(lane_expert(i)) : negative_infinity();
        if constexpr (BY_RULE)
            turn_into_scores(values);
#pragma unroll
        for (int i = 0; i < LANE_EXPERTS; i++)
            keys[i] = lane_expert(i) < EXPERTS ? key_of(values[i], lane_expert(i)) : TAKEN;
        if constexpr (BY_RULE && GROUPS > 0)
            keep_best_groups();
    }

    DEVICE float logit_of(int expert) const
    {
        return results.at(results.data.logits, LOGIT_PITCH, expert);
    }

    static DEVICE int lane_expert(int index)
    {
        return index * WARP + lane_index();
    }

    static DEVICE u32 key_of(float value, int expert)
    {
        return (max(ordered_bits(value), EXPERT_BITS + 1) | EXPERT_BITS) - expert;
    }

    static DEVICE float value_of(u32 key)
    {
        return float_from_ordered(key | EXPERT_BITS);
    }

    DEVICE float score_of(float own_logit) const
    {
        if constexpr (SCORING == SCORING_SOFTMAX)
            return fast_exp2((own_logit - highest_logit) * LOG2_E) * inverse_total;
        return SCORING == SCORING_SIGMOID ? sigmoid(own_logit) : sqrtf(softplus(own_logit));
    }

    DEVICE void find_softmax_terms(const float (&values)[LANE_EXPERTS])
    {
        u32 highest = 0;
#pragma unroll
        for (float value : values)
            highest = max(highest, ordered_bits(value));
        highest_logit = float_from_ordered(warp_max_unsigned(highest));
        float total = 0;
#pragma unroll
        for (float value : values)
            total += score_of(value);
        inverse_total = 1 / sum_lanes<1, WARP>(total);
    }

    DEVICE void turn_into_scores(float (&values)[LANE_EXPERTS])
    {
        if constexpr (SCORING == SCORING_SOFTMAX)
            find_softmax_terms(values);
#pragma unroll
        for (int i = 0; i < LANE_EXPERTS; i++) {
            bool has_bias = terms.bias && lane_expert(i) < EXPERTS;
            /* Trained biases can be like 34.5 +- 0.1. What they have in common changes no choice,
             * and would use up the few bits of a key, so it is taken off. */
            float bias = has_bias ? terms.bias[lane_expert(i)] - terms.bias[0] : 0;
            values[i] = score_of(values[i]) + bias;
        }
    }

    static DEVICE int group_of(int expert)
    {
        return expert / (EXPERTS / (GROUPS > 0 ? GROUPS : 1));
    }

    /* The highest key of a group that is lower than `above`. */
    DEVICE u32 best_in_group(int group, u32 above) const
    {
        u32 best = TAKEN;
#pragma unroll
        for (int i = 0; i < LANE_EXPERTS; i++)
            if (group_of(lane_expert(i)) == group && keys[i] <= above)
                best = max(best, keys[i]);
        return warp_max_unsigned(best);
    }

    /* Lane g ranks group g, and the experts of the groups that lose count as taken. */
    DEVICE void keep_best_groups()
    {
        u32 own_worth = 0;
        for (int group = 0; group < GROUPS; group++) {
            u32 best = best_in_group(group, ~0U);
            u32 worth = ordered_bits(value_of(best) + value_of(best_in_group(group, best - 1)));
            own_worth = group == lane_index() ? worth : own_worth;
        }
        u32 better_groups = 0;
        for (int group = 0; group < GROUPS; group++) {
            u32 worth = shuffle(own_worth, group);
            better_groups += worth > own_worth || (worth == own_worth && group < lane_index());
        }
#pragma unroll
        for (int i = 0; i < LANE_EXPERTS; i++)
            if (shuffle(better_groups, group_of(lane_expert(i)) % WARP) >= TOP_GROUPS)
                keys[i] = TAKEN;
    }

    DEVICE int next()
    {
        u32 best = keys[0];
#pragma unroll
        for (int i = 1; i < LANE_EXPERTS; i++)
            best = max(best, keys[i]);
        best = warp_max_unsigned(best);
#pragma unroll
        for (u32 &key : keys)
            key = key == best ? TAKEN : key;
        logit = value_of(best);
        return static_cast<int>(~best & EXPERT_BITS);
    }

    /* What the experts that are left add to a softmax's total. */
    DEVICE float terms_left(float highest) const
    {
        float total = 0;
#pragma unroll
        for (u32 key : keys)
            total += key == TAKEN ? 0 : fast_exp2((value_of(key) - highest) * LOG2_E);
        return sum_lanes<1, WARP>(total);
    }

    /* A key has lost the score, so lane k finds that of choice k again from its logit. */
    DEVICE Choice choose_by_rule(int k)
    {
        constexpr float LEAST_TOTAL = 1e-20F;
        int expert = 0;
#pragma unroll
        for (int i = 0; i < CHOSEN; i++) {
            int found = next();
            expert = i == lane_index() ? found : expert;
        }
        float score = lane_index() < CHOSEN ? score_of(logit_of(expert)) : 0;
        float weight = NORMALISED ? score / (sum_lanes<1, WARP>(score) + LEAST_TOTAL) : score;
        weight *= terms.scale * (terms.expert_scales ? terms.expert_scales[expert] : 1);
        return {shuffle(expert, k), shuffle(weight, k)};
    }

    /* The k-th best, counting from 0. Each lane may ask for another. */
    DEVICE Choice choose(int k)
    {
        if constexpr (BY_RULE)
            return choose_by_rule(k);
        Choice choice = {};
        float highest = 0;
        float total = 0;
#pragma unroll
        for (int i = 0; i < CHOSEN; i++) {
            int expert = next();
            highest = i == 0 ? logit : highest;
            float term =
                WEIGHTING == WEIGH_SIGMOID ? sigmoid(logit) : fast_exp2((logit - highest) * LOG2_E);
            total += term;
            choice = i == k ? Choice{expert, term} : choice;
        }
        if constexpr (WEIGHTING == WEIGH_SOFTMAX_OF_ALL)
            total += terms_left(highest);
        if constexpr (WEIGHTING != WEIGH_SIGMOID)
            choice.weight *= fast_reciprocal(total);
        return choice;
    }

    /* The same without the weight, which is quicker. All lanes ask for the same. */
    DEVICE int choose_expert(int k)
    {
        if (is_shared(k))
            return shared_expert(k);
        int expert = next();
        for (int i = 0; i < k; i++)
            expert = next();
        return expert;
    }
};
