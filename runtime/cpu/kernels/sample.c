/* The next token of each head row, by the rules of step_slot.
 *
 * Layout    a row's workspace is its scores (logits after bias, penalties and the mask), then its
 *           weights (probabilities times a constant, and 0 once a token is cut).
 * Bound by  passes over the vocabulary, one row to a thread: three for each cut, with no sort. */
#include <math.h>
#include <stdbool.h>

#include "runtime/cpu/kernels/kernels.h"

enum {
    DIGIT_BITS = 11,
    DIGITS = 1 << DIGIT_BITS,
    NO_TOKEN = -1,
};

typedef struct {
    const vector_functions *vector;
    int count;
    const float *scores;
    float *weights;
} candidates;

static int first_token_with(const float *scores, float score)
{
    int token = 0;
    while (scores[token] != score)
        token++;
    return token;
}

static void list_top_tokens(const float *logits, int vocabulary, int wanted, float log_total,
                            step_result *result)
{
    int *tokens = result->top_tokens;
    int count = 0;
    for (int token = 0; token < vocabulary && wanted > 0; token++) {
        if (count == wanted && logits[token] <= logits[tokens[count - 1]])
            continue;
        count = MOEC_MIN(count + 1, wanted);
        int place = count - 1;
        for (; place > 0 && logits[tokens[place - 1]] < logits[token]; place--)
            tokens[place] = tokens[place - 1];
        tokens[place] = token;
    }
    for (int i = 0; i < count; i++)
        result->top_logprobs[i] = logits[tokens[i]] - log_total;
}

static float adjust(const step_slot *slot, uint32_t state, float logit)
{
    if (state == 0)
        return logit;
    float score = logit + slot->biases[state >> TOKEN_STATE_BIAS_SHIFT];
    uint32_t count = state & TOKEN_STATE_COUNT_MASK;
    if (count > 0 || (state & TOKEN_STATE_IN_PROMPT))
        score = score > 0 ? score / slot->repetition_penalty : score * slot->repetition_penalty;
    if (count > 0)
        score -= slot->frequency_penalty * (float)count + slot->presence_penalty;
    return score;
}

/* To a row of a chain, the drafts up to its own are output already. */
static void count_drafts(const step_row *own, const step_slot *slot, const uint32_t *states,
                         const float *logits, float *scores)
{
    for (const step_row *draft = own; draft->chain_row > 1; draft--) {
        uint32_t state = states[draft->token];
        for (const step_row *other = own; other->chain_row > 1; other--)
            state += other->token == draft->token;
        scores[draft->token] = adjust(slot, state, logits[draft->token]);
    }
}

/* Gives an unsigned number that compares as the score does. */
static uint32_t sort_key_of(float score)
{
    float signless_zero = score + 0.0F;
    uint32_t bits;
    memcpy(&bits, &signless_zero, sizeof bits);
    return bits >> 31 ? ~bits : bits | 0x80000000U;
}

/* Gives the highest digit at which the amounts from the top reach *needed, or else the lowest one
 * that has any. What lies above that digit is taken off *needed. */
static uint32_t digit_that_reaches(const double *amounts, double *needed)
{
    uint32_t chosen = 0;
    double above = 0;
    double reached = 0;
    for (uint32_t digit = DIGITS; digit-- > 0;) {
        if (amounts[digit] == 0)
            continue;
        chosen = digit;
        above = reached;
        reached += amounts[digit];
        if (reached >= *needed)
            break;
    }
    *needed -= above;
    return chosen;
}

/* Keeps the fewest top tokens whose weights, or whose number, reach `needed`, and their ties. The
 * sort key of the last one is found digit by digit (radix selection). */
static void keep_top(const candidates *tokens, bool by_weight, double needed)
{
    uint64_t prefix = 0;
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        double amounts[DIGITS] = {0};
        for (int token = 0; token < tokens->count; token++) {
            uint64_t digits = sort_key_of(tokens->scores[token]) >> shift;
            if (digits >> DIGIT_BITS == prefix)
                amounts[digits % DIGITS] += by_weight ? tokens->weights[token] : 1;
        }
        prefix = prefix << DIGIT_BITS | digit_that_reaches(amounts, &needed);
    }
    for (int token = 0; token < tokens->count; token++) {
        if (sort_key_of(tokens->scores[token]) < prefix)
            tokens->weights[token] = 0;
    }
}

static double total_weight(const candidates *tokens)
{
    double total = 0;
    for (int token = 0; token < tokens->count; token++)
        total += tokens->weights[token];
    return total;
}

static void cut_unlikely(const candidates *tokens, const step_slot *slot)
{
    if (slot->top_k > 0 && slot->top_k < tokens->count)
        keep_top(tokens, false, slot->top_k);
    if (slot->top_p < 1)
        keep_top(tokens, true, slot->top_p * total_weight(tokens));
    /* The best token's weight is 1. */
    for (int token = 0; token < tokens->count && slot->min_p > 0; token++) {
        if (tokens->weights[token] < slot->min_p)
            tokens->weights[token] = 0;
    }
}

static int draw(const candidates *tokens, const step_slot *slot, int position)
{
    uint64_t seed = (uint64_t)slot->seed_high << 32 | slot->seed_low;
    uint64_t bits = mix_bits(mix_bits(seed) + (uint64_t)position);
    double point = (double)(bits >> 11) * 0x1p-53 * total_weight(tokens);
    double passed = 0;
    for (int token = 0; token < tokens->count; token++) {
        passed += tokens->weights[token];
        if (passed > point)
            return token;
    }
    return NO_TOKEN;
}

static int choose(const candidates *tokens, const step_slot *slot, int position)
{
    float best = tokens->vector->highest(tokens->scores, tokens->count);
    if (best == -INFINITY)
        return NO_TOKEN;
    float sharpness = 1 / slot->temperature;
    /* A temperature too small to invert is as good as 0. */
    if (!isfinite(sharpness) || !isfinite(best))
        return first_token_with(tokens->scores, best);
    tokens->vector->exponentials(tokens->scores, tokens->count, best, sharpness, tokens->weights);
    cut_unlikely(tokens, slot);
    return draw(tokens, slot, position);
}

/* Gives NULL if the row has no mask. */
static const uint32_t *find_mask(const cpu_sample_arguments *arguments, size_t row)
{
    int index = arguments->step->has_masks ? arguments->masks->mask_of_row[row] : STEP_NO_MASK;
    if (index == STEP_NO_MASK)
        return NULL;
    const uint32_t *first = (const uint32_t *)(arguments->masks + 1);
    return first + index * STEP_MASK_WORDS((size_t)arguments->vocabulary);
}

static void sample_row(const cpu_machine *machine, const void *context, size_t row)
{
    const cpu_sample_arguments *arguments = context;
    const step_head_row *head_row = &arguments->step->head_rows[row];
    step_slot *slot = &arguments->slots[head_row->slot];
    size_t vocabulary = arguments->vocabulary;
    uint32_t *states = arguments->token_states + head_row->slot * vocabulary;
    const step_row *own = &cpu_step_rows(arguments->step)[head_row->row];
    const float *logits = arguments->logits + row * vocabulary;
    float *scores = arguments->workspace + row * 2 * vocabulary;
    candidates tokens = {machine->vector, arguments->vocabulary, logits, scores + vocabulary};

    float best = machine->vector->highest(logits, vocabulary);
    float total = machine->vector->exponentials(logits, vocabulary, best, 1, tokens.weights);
    float log_total = best + logf(total);
    bool samples = head_row->target == STEP_NO_TARGET;
    if (samples && slot->adjusts) {
        for (size_t token = 0; token < vocabulary; token++)
            scores[token] = adjust(slot, states[token], logits[token]);
        count_drafts(own, slot, states, logits, scores);
        tokens.scores = scores;
    }
    const uint32_t *mask = find_mask(arguments, row);
    if (samples && mask) {
        for (size_t token = 0; token < vocabulary; token++)
            scores[token] = mask[token / 32] >> token % 32 & 1 ? tokens.scores[token] : -INFINITY;
        tokens.scores = scores;
    }

    step_result result = {.token = NO_TOKEN};
    if (isfinite(log_total))
        result.token = samples ? choose(&tokens, slot, head_row->position) : head_row->target;
    if (result.token != NO_TOKEN) {
        result.logprob = logits[result.token] - log_total;
        list_top_tokens(logits, arguments->vocabulary,
                        MOEC_MIN(slot->top_logprobs, STEP_MAX_TOP_LOGPROBS), log_total, &result);
    }
    arguments->results[row] = result;
    if (!samples || own->chain_row > 0) /* A chain's tokens count once its drafts are judged. */
        return;
    slot->last_token = MOEC_MAX(result.token, 0);
    if (slot->adjusts)
        states[slot->last_token]++;
}

void cpu_sample(const cpu_machine *machine, const cpu_sample_arguments *arguments)
{
    cpu_each_row(machine, sample_row, arguments, arguments->step->head_row_count,
                 arguments->vocabulary);
}
