#include "tests/kernels/distribution.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static double adjusted(double logit, const step_slot *slot, uint32_t state)
{
    uint32_t count = state & TOKEN_STATE_COUNT_MASK;
    logit += slot->biases[state >> TOKEN_STATE_BIAS_SHIFT];
    if (count > 0 || (state & TOKEN_STATE_IN_PROMPT))
        logit *= logit > 0 ? 1 / slot->repetition_penalty : slot->repetition_penalty;
    return logit - (double)count * slot->frequency_penalty -
           (count > 0 ? slot->presence_penalty : 0);
}

static int compare_descending(const void *a, const void *b)
{
    double first = *(const double *)a;
    double second = *(const double *)b;
    return (first < second) - (first > second);
}

/* The smallest weight that the filters keep, where the largest is 1. */
static double find_cut(const double *weights, int count, const step_slot *slot)
{
    double *sorted = malloc(count * sizeof *sorted);
    if (!sorted)
        abort();
    memcpy(sorted, weights, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_descending);
    double cut = slot->top_k > 0 && slot->top_k < count ? sorted[slot->top_k - 1] : 0;
    double total = 0;
    for (int i = 0; i < count && sorted[i] >= cut; i++)
        total += sorted[i];
    double so_far = 0;
    for (int i = 0; slot->top_p < 1 && i < count && sorted[i] >= cut; i++) {
        so_far += sorted[i];
        if (so_far >= slot->top_p * total)
            cut = sorted[i];
    }
    free(sorted);
    return fmax(cut, slot->min_p);
}

void exact_distribution(const float *logits, int count, const step_slot *slot,
                        const uint32_t *token_states, double *out_probabilities)
{
    double *values = out_probabilities;
    int best = 0;
    for (int i = 0; i < count; i++) {
        values[i] = slot->adjusts ? adjusted(logits[i], slot, token_states[i]) : logits[i];
        best = values[i] > values[best] ? i : best;
    }
    double highest = values[best];
    for (int i = 0; i < count; i++)
        values[i] =
            slot->temperature > 0 ? exp((values[i] - highest) / slot->temperature) : i == best;
    double cut = find_cut(values, count, slot);
    double total = 0;
    for (int i = 0; i < count; i++) {
        values[i] = values[i] >= cut ? values[i] : 0;
        total += values[i];
    }
    for (int i = 0; i < count; i++)
        values[i] /= total;
}
