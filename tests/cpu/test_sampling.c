#include <stdbool.h>

#include "tests/cpu/fixture.h"

enum {
    VOCABULARY = 21,
    SLOT = 1,
    DRAWS = 6000,
};

/* Tokens 3, 9 and 20 tie for the third place, and 5 and 6 at zero. */
static const float usual_logits[VOCABULARY] = {0.5F,      -1,    2.5F,  1.5F,  -0.25F, 0.0F,  -0.0F,
                                               -INFINITY, 2,     1.5F,  -3,    1,      0.75F, -2,
                                               -9,        0.25F, -1.5F, -0.5F, 1.25F,  -40,   1.5F};

typedef struct {
    step_header step;
    step_slot slots[SLOT + 1];
    uint32_t states[SLOT + 1][VOCABULARY];
    float logits[VOCABULARY];
    step_masks masks;
    uint32_t mask_words[2]; /* Two masks. */
} sampler;

static void start(sampler *self, step_slot settings)
{
    memset(self, 0, sizeof *self);
    self->step.head_row_count = 1;
    self->step.head_rows[0] = (step_head_row){.slot = SLOT, .target = STEP_NO_TARGET};
    self->slots[SLOT] = settings;
    memcpy(self->logits, usual_logits, sizeof usual_logits);
}

static step_result sample(sampler *self)
{
    cpu_machine machine = open_machine(1, vector_supported(0));
    step_result result;
    float workspace[2 * VOCABULARY];
    cpu_sample(&machine,
               &(cpu_sample_arguments){&self->step, self->logits, self->slots, self->states[0],
                                       &result, workspace, VOCABULARY, .masks = &self->masks});
    pool_close(machine.pool);
    return result;
}

static void normalise(double *weights)
{
    double total = 0;
    for (int token = 0; token < VOCABULARY; token++)
        total += weights[token];
    for (int token = 0; token < VOCABULARY; token++)
        weights[token] /= total;
}

/* Cuts each token for which the amounts of the strictly better ones already reach the limit. */
static void cut(double *chances, bool by_chance, double limit)
{
    double before[VOCABULARY];
    memcpy(before, chances, sizeof before);
    for (int token = 0; token < VOCABULARY; token++) {
        double better = 0;
        for (int other = 0; other < VOCABULARY; other++) {
            if (usual_logits[other] > usual_logits[token])
                better += by_chance ? before[other] : 1;
        }
        if (better > 0 && better >= limit)
            chances[token] = 0;
    }
    normalise(chances);
}

static void exact_chances(const step_slot *settings, double *out_chances)
{
    for (int token = 0; token < VOCABULARY; token++)
        out_chances[token] = exp((double)usual_logits[token] / settings->temperature);
    normalise(out_chances);
    if (settings->top_k > 0)
        cut(out_chances, false, settings->top_k);
    if (settings->top_p < 1)
        cut(out_chances, true, settings->top_p);
    double least = settings->min_p * out_chances[2];
    for (int token = 0; token < VOCABULARY; token++) {
        if (out_chances[token] < least)
            out_chances[token] = 0;
    }
    normalise(out_chances);
}

static void frequencies_follow_the_exact_distribution_under_each_cut(void **state)
{
    (void)state;
    static const step_slot settings[] = {
        {.temperature = 1, .top_p = 1},
        {.temperature = 0.4F, .top_p = 1},
        {.temperature = 1, .top_k = 3, .top_p = 1},
        {.temperature = 5, .top_k = 11, .top_p = 1},
        {.temperature = 1e9F, .top_k = 2, .top_p = 1},
        {.temperature = 1, .top_k = 1000, .top_p = 0.5F},
        {.temperature = 3, .top_p = 0.9F},
        {.temperature = 1, .top_p = 0},
        {.temperature = 1, .top_k = 5, .top_p = 0.55F},
        {.temperature = 2, .top_p = 1, .min_p = 0.5F},
        {.temperature = 2, .top_p = 0.8F, .min_p = 0.45F},
    };
    for (size_t i = 0; i < MOEC_COUNT(settings); i++) {
        sampler self;
        start(&self, settings[i]);
        int counts[VOCABULARY] = {0};
        for (int draw = 0; draw < DRAWS; draw++) {
            self.slots[SLOT].seed_low = draw % 10;
            self.slots[SLOT].seed_high = draw / 10 % 10;
            self.step.head_rows[0].position = draw / 100;
            int token = sample(&self).token;
            assert_in_range(token, 0, VOCABULARY - 1);
            counts[token]++;
        }
        double chances[VOCABULARY];
        exact_chances(&settings[i], chances);
        for (int token = 0; token < VOCABULARY; token++) {
            double expected = chances[token] * DRAWS;
            expect_near(counts[token], expected, 4.5 * sqrt(expected * (1 - chances[token])));
        }
    }
}

static void a_mask_comes_before_the_cuts_and_leaves_the_log_probabilities(void **state)
{
    (void)state;
    sampler self;
    start(&self, (step_slot){.temperature = 1, .top_k = 2, .top_p = 1, .top_logprobs = 1});
    self.step.has_masks = 1;
    self.masks.mask_of_row[0] = 1;
    self.mask_words[1] = 1U << 1 | 1U << 4 | 1U << 13;
    uint32_t drawn = 0;
    for (int position = 0; position < 200; position++) {
        self.step.head_rows[0].position = position;
        step_result result = sample(&self);
        assert_int_equal(result.top_tokens[0], 2);
        drawn |= 1U << result.token;
    }
    assert_int_equal(drawn, 1U << 1 | 1U << 4);
    self.masks.mask_of_row[0] = 0;
    assert_int_equal(sample(&self).token, -1);
    self.masks.mask_of_row[0] = STEP_NO_MASK;
    self.slots[SLOT].temperature = 0;
    assert_int_equal(sample(&self).token, 2);
}

static void greedy_takes_the_lowest_id_among_equals_and_tells_the_slot(void **state)
{
    (void)state;
    sampler self;
    start(&self, (step_slot){.top_p = 1});
    self.logits[17] = self.logits[19] = 7;
    assert_int_equal(sample(&self).token, 17);
    assert_int_equal(self.slots[SLOT].last_token, 17);
    self.slots[SLOT].temperature = 1e-44F;
    assert_int_equal(sample(&self).token, 17);
}

static void logprobs_are_the_models_own_and_a_target_leaves_the_slot_alone(void **state)
{
    (void)state;
    sampler self;
    start(&self, (step_slot){.last_token = 4, .temperature = 9, .top_logprobs = 4, .adjusts = 1});
    self.step.head_rows[0].target = 10;
    step_result result = sample(&self);
    double chances[VOCABULARY];
    exact_chances(&(step_slot){.temperature = 1, .top_p = 1}, chances);
    assert_int_equal(result.token, 10);
    expect_near(result.logprob, log(chances[10]), 1e-5);
    const int best[] = {2, 8, 3, 9};
    for (size_t i = 0; i < MOEC_COUNT(best); i++) {
        assert_int_equal(result.top_tokens[i], best[i]);
        expect_near(result.top_logprobs[i], log(chances[best[i]]), 1e-5);
    }
    assert_int_equal(self.slots[SLOT].last_token, 4);
    assert_int_equal(self.states[SLOT][10], 0);
}

/* Token 0 with this state and logit wins just when its rival is below `score`. */
static void expect_adjusted_score(uint32_t token_state, float logit, float score)
{
    for (int winner = 0; winner < 2; winner++) {
        sampler self;
        start(&self, (step_slot){.adjusts = 1,
                                 .repetition_penalty = 2,
                                 .frequency_penalty = 0.5F,
                                 .presence_penalty = 0.125F,
                                 .biases = {[STEP_MAX_BIASES] = 3}});
        for (int token = 0; token < VOCABULARY; token++)
            self.logits[token] = -100;
        self.logits[0] = logit;
        self.logits[1] = score + (winner ? 0.01F : -0.01F);
        self.states[SLOT][0] = token_state;
        assert_int_equal(sample(&self).token, winner);
        assert_int_equal(self.states[SLOT][winner], (winner ? 0 : token_state) + 1);
    }
}

static void bias_comes_before_penalties_and_only_the_output_is_counted(void **state)
{
    (void)state;
    uint32_t biased = (uint32_t)STEP_MAX_BIASES << TOKEN_STATE_BIAS_SHIFT;
    expect_adjusted_score(0, 4, 4);
    expect_adjusted_score(biased, 4, 7);
    expect_adjusted_score(TOKEN_STATE_IN_PROMPT, 4, 2);
    expect_adjusted_score(TOKEN_STATE_IN_PROMPT, -4, -8);
    expect_adjusted_score(3, 4, 2 - 1.5F - 0.125F);
    expect_adjusted_score(biased | TOKEN_STATE_IN_PROMPT | 1, -1, 1 - 0.5F - 0.125F);
}

static void a_nan_or_no_finite_logit_gives_no_token(void **state)
{
    (void)state;
    sampler self;
    for (int token = 0; token < VOCABULARY; token++) {
        start(&self, (step_slot){.last_token = 4, .temperature = (float)(token % 2), .top_p = 1});
        self.logits[token] = NAN;
        assert_int_equal(sample(&self).token, -1);
        assert_int_equal(self.slots[SLOT].last_token, 0);
    }
    for (int token = 0; token < VOCABULARY; token++)
        self.logits[token] = -INFINITY;
    assert_int_equal(sample(&self).token, -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frequencies_follow_the_exact_distribution_under_each_cut),
        cmocka_unit_test(a_mask_comes_before_the_cuts_and_leaves_the_log_probabilities),
        cmocka_unit_test(greedy_takes_the_lowest_id_among_equals_and_tells_the_slot),
        cmocka_unit_test(logprobs_are_the_models_own_and_a_target_leaves_the_slot_alone),
        cmocka_unit_test(bias_comes_before_penalties_and_only_the_output_is_counted),
        cmocka_unit_test(a_nan_or_no_finite_logit_gives_no_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
