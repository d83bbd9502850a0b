/* sample_scan.cu and sample_pick.cu, on logits that are the head's bias alone. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "tests/kernels/distribution.h"
#include "tests/kernels/rig.h"

enum {
    VOCABULARY = 2100, /* Several slices in a head of one row, and several tokens for a thread. */
    ROWS = 32,
    LEADERS = 8,
    GOOD_ROW = 0,
    NAN_ROW = 1,
    MASK_WORDS = STEP_MASK_WORDS(VOCABULARY),
};

typedef struct {
    step_masks header;
    uint32_t words[ROWS][MASK_WORDS];
} mask_buffer;

/* The likely tokens, in the order of the results. The rest together weigh about as much as one. */
static const int leaders[LEADERS] = {1031, 2099, 7, 1050, 2055, 0, 1049, 64};
static const float leader_logits[LEADERS] = {1.5F, 1.5F, 1, 0.5F, 0.5F, 0, -0.5F, -1};

static const step_slot plain = {.temperature = 1, .top_p = 1, .repetition_penalty = 1};

static void run_body(const test_rig *rig)
{
    struct {
        step_header header;
        step_row rows[2];
    } step = {{.row_count = 2, .sequence_count = 1}, {[GOOD_ROW] = {1}, [NAN_ROW] = {NAN_TOKEN}}};
    rig_write(rig, PLAN_BUFFER_STEP, 0, &step, sizeof step);
    rig_run(rig, rig_find(rig, PLAN_PROGRAM_PREFILL, 2));
}

static int load(void **state)
{
    test_rig *rig = *state = rig_start(VOCABULARY);
    rig_add_head(rig);
    const matrix_source *head = rig->head->source;
    memset(head->values, 0, sizeof(float) * VOCABULARY * shape.hidden);
    for (int token = 0; token < VOCABULARY; token++)
        head->bias[token] -= 7.5F;
    for (int i = 0; i < LEADERS; i++)
        head->bias[leaders[i]] = leader_logits[i];
    rig_load(rig, (bucket_list){{1, ROWS}, 2}, (bucket_list){{64}, 1}, NULL);
    run_body(rig);
    return 0;
}

static void write_slot(const test_rig *rig, size_t index, const step_slot *slot,
                       const uint32_t *states)
{
    size_t state_bytes = VOCABULARY * sizeof *states;
    rig_write(rig, PLAN_BUFFER_SLOTS, index * sizeof *slot, slot, sizeof *slot);
    if (states)
        rig_write(rig, PLAN_BUFFER_TOKEN_STATES, index * state_bytes, states, state_bytes);
}

/* Runs a head over `count` copies of a row, each with the slot after the last. */
static step_result *run_head(const test_rig *rig, step_head_row first, int count,
                             const mask_buffer *masks)
{
    step_header header = {.row_count = 2, .sequence_count = 1, .head_row_count = count};
    header.has_masks = masks != NULL;
    if (masks)
        rig_write(rig, PLAN_BUFFER_MASKS, 0, masks, sizeof *masks);
    for (int i = 0; i < count; i++) {
        header.head_rows[i] = first;
        header.head_rows[i].slot += i;
    }
    rig_write(rig, PLAN_BUFFER_STEP, 0, &header, sizeof header);
    rig_run(rig, rig_find(rig, PLAN_PROGRAM_HEAD, count));
    return rig_read(rig, PLAN_BUFFER_RESULTS, 0, count * sizeof(step_result));
}

static step_result run_one(const test_rig *rig, step_head_row row)
{
    step_result *results = run_head(rig, row, 1, NULL);
    step_result result = results[0];
    free(results);
    return result;
}

static uint32_t read_word(const test_rig *rig, uint32_t buffer, uint64_t offset)
{
    uint32_t *data = rig_read(rig, buffer, offset, sizeof *data);
    uint32_t word = *data;
    free(data);
    return word;
}

/* Five standard deviations: with fixed seeds and about a hundred counts, chance fails none. */
static void check_count(int count, double probability, int token)
{
    double mean = probability * shape.draws;
    if (!(fabs(count - mean) <= 5 * sqrt(fmax(mean * (1 - probability), 0)) + 1e-6))
        fail_msg("token %d (-1: the unlikely ones) came %d times, where %.1f is expected", token,
                 count, mean);
}

/* Rows differ in their seeds, and steps in their positions. With `masks`, all use the first. */
static void check_masked_frequencies(const test_rig *rig, step_slot slot, const uint32_t *states,
                                     const mask_buffer *masks)
{
    static double exact[VOCABULARY];
    static float logits[VOCABULARY];
    int counts[VOCABULARY] = {0};
    for (int token = 0; token < VOCABULARY; token++) {
        bool is_allowed = !masks || masks->words[0][token / 32] >> token % 32 & 1;
        logits[token] = is_allowed ? rig->head->source->bias[token] : -INFINITY;
    }
    exact_distribution(logits, VOCABULARY, &slot, states, exact);
    for (int position = 0; position < shape.draws / ROWS; position++) {
        for (int i = 0; i < ROWS; i++) {
            slot.seed_low = i % 8;
            slot.seed_high = i / 8;
            write_slot(rig, i, &slot, states);
        }
        step_result *results =
            run_head(rig, (step_head_row){GOOD_ROW, 0, position, STEP_NO_TARGET}, ROWS, masks);
        for (int i = 0; i < ROWS; i++) {
            assert_in_range(results[i].token, 0, VOCABULARY - 1);
            if (exact[results[i].token] == 0)
                fail_msg("token %d was drawn, though a filter drops it", results[i].token);
            counts[results[i].token]++;
        }
        free(results);
    }
    int rare_count = 0;
    double rare_probability = 0;
    for (int token = 0; token < VOCABULARY; token++) {
        if (exact[token] > 0.01) {
            check_count(counts[token], exact[token], token);
            continue;
        }
        rare_count += counts[token];
        rare_probability += exact[token];
    }
    check_count(rare_count, rare_probability, -1);
}

static void check_frequencies(const test_rig *rig, step_slot slot, const uint32_t *states)
{
    check_masked_frequencies(rig, slot, states, NULL);
}

static void draws_follow_the_softmax_at_the_temperature(void **state)
{
    step_slot slot = plain;
    slot.temperature = 1.2F;
    check_frequencies(*state, slot, NULL);
}

static void top_k_keeps_every_token_tied_at_its_cut(void **state)
{
    step_slot slot = plain;
    slot.top_k = 4;
    check_frequencies(*state, slot, NULL);
}

static void top_p_keeps_the_token_that_crosses_it(void **state)
{
    step_slot slot = plain;
    slot.top_p = 0.55F;
    check_frequencies(*state, slot, NULL);
}

/* At this temperature the top three hold 0.81 of the top six, but only 0.78 of everything. */
static void top_p_is_a_share_of_what_top_k_left(void **state)
{
    step_slot slot = plain;
    slot.temperature = 0.7F;
    slot.top_k = 6;
    slot.top_p = 0.795F;
    check_frequencies(*state, slot, NULL);
}

static void min_p_applies_after_the_temperature(void **state)
{
    step_slot slot = plain;
    slot.temperature = 2;
    slot.min_p = 0.4F;
    check_frequencies(*state, slot, NULL);
}

static void biases_and_penalties_reshape_the_distribution(void **state)
{
    static uint32_t states[VOCABULARY];
    step_slot slot = plain;
    slot.adjusts = 1;
    slot.repetition_penalty = 3;
    slot.frequency_penalty = -0.5F;
    slot.presence_penalty = 1;
    slot.biases[1] = -INFINITY;
    slot.biases[STEP_MAX_BIASES] = 9;
    slot.biases[2] = 2;
    states[leaders[0]] = TOKEN_STATE_IN_PROMPT;
    states[leaders[1]] = 1U << TOKEN_STATE_BIAS_SHIFT;
    states[leaders[2]] = 1;
    states[leaders[5]] = 2U << TOKEN_STATE_BIAS_SHIFT | TOKEN_STATE_IN_PROMPT;
    states[leaders[6]] = 8;
    states[500] = (uint32_t)STEP_MAX_BIASES << TOKEN_STATE_BIAS_SHIFT;
    check_frequencies(*state, slot, states);
}

static void flip_token(uint32_t *mask, int token)
{
    mask[token / 32] ^= 1U << token % 32;
}

static void the_cuts_apply_to_what_a_mask_leaves(void **state)
{
    static mask_buffer masks;
    memset(masks.words[0], 0xff, sizeof masks.words[0]);
    flip_token(masks.words[0], leaders[0]);
    flip_token(masks.words[0], leaders[1]);
    flip_token(masks.words[0], leaders[4]);
    step_slot slot = plain;
    slot.top_k = 4;
    slot.top_p = 0.85F;
    check_masked_frequencies(*state, slot, NULL, &masks);
}

/* Odd rows allow one unlikely token, which neither a bias on another nor a cut can take away. */
static void each_row_follows_its_own_mask_or_none(void **state)
{
    const test_rig *rig = *state;
    static const uint32_t states[VOCABULARY] = {[5] = 1U << TOKEN_STATE_BIAS_SHIFT};
    static mask_buffer masks;
    static double exact[VOCABULARY];
    exact_distribution(rig->head->source->bias, VOCABULARY, &plain, NULL, exact);
    step_slot slot = {0, 1, 40, 0.9F, 0.1F, .adjusts = 1, .repetition_penalty = 1, .biases[1] = 99};
    for (int row = 0; row < ROWS; row++) {
        write_slot(rig, row, &slot, states);
        masks.header.mask_of_row[row] = row % 2 ? ROWS - row : STEP_NO_MASK;
        if (row % 2)
            flip_token(masks.words[ROWS - row], VOCABULARY - 67 * row);
    }
    step_result *results =
        run_head(rig, (step_head_row){GOOD_ROW, 0, 0, STEP_NO_TARGET}, ROWS, &masks);
    for (int row = 0; row < ROWS; row++) {
        int token = row % 2 ? VOCABULARY - 67 * row : 5;
        assert_int_equal(results[row].token, token);
        assert_true(fabs(results[row].logprob - log(exact[token])) < 1e-5);
    }
    free(results);
    assert_int_equal(run_one(rig, (step_head_row){GOOD_ROW, 1, 0, STEP_NO_TARGET}).token, 5);
}

static void an_empty_mask_gives_no_token(void **state)
{
    static const mask_buffer masks;
    write_slot(*state, 0, &plain, NULL);
    step_result *results =
        run_head(*state, (step_head_row){GOOD_ROW, 0, 0, STEP_NO_TARGET}, 1, &masks);
    assert_int_equal(results[0].token, -1);
    free(results);
}

static void greedy_takes_the_lowest_id_among_equals_and_counts_it(void **state)
{
    static const uint32_t states[VOCABULARY];
    step_slot slot = {.top_p = 1, .adjusts = 1, .repetition_penalty = 1, .presence_penalty = 20};
    write_slot(*state, 3, &slot, states);
    for (int i = 0; i < LEADERS; i++) {
        assert_int_equal(run_one(*state, (step_head_row){GOOD_ROW, 3, i, STEP_NO_TARGET}).token,
                         leaders[i]);
        assert_int_equal(read_word(*state, PLAN_BUFFER_SLOTS, 3 * sizeof slot), leaders[i]);
    }
    assert_int_equal(read_word(*state, PLAN_BUFFER_TOKEN_STATES,
                               sizeof(uint32_t) * (3 * VOCABULARY + leaders[0])),
                     1);
}

static void a_draw_is_the_same_alone_and_in_a_batch(void **state)
{
    step_slot slot = plain;
    for (int i = 0; i < ROWS; i++) {
        slot.seed_low = i;
        write_slot(*state, i, &slot, NULL);
    }
    step_result *batch =
        run_head(*state, (step_head_row){GOOD_ROW, 0, 5, STEP_NO_TARGET}, ROWS - 1, NULL);
    for (int i = 0; i < ROWS - 1; i++)
        assert_int_equal(run_one(*state, (step_head_row){GOOD_ROW, i, 5, STEP_NO_TARGET}).token,
                         batch[i].token);
    free(batch);
}

static void log_probabilities_are_the_models_own_and_a_target_leaves_the_slot(void **state)
{
    const test_rig *rig = *state;
    static double exact[VOCABULARY];
    exact_distribution(rig->head->source->bias, VOCABULARY, &plain, NULL, exact);
    step_slot slot = {77, 0.3F, 2, 0.5F, .top_logprobs = STEP_MAX_TOP_LOGPROBS};
    write_slot(rig, 0, &slot, NULL);
    step_result result = run_one(rig, (step_head_row){GOOD_ROW, 0, 0, 1234});
    assert_int_equal(result.token, 1234);
    assert_true(fabs(result.logprob - log(exact[1234])) < 1e-5);
    assert_int_equal(read_word(rig, PLAN_BUFFER_SLOTS, 0), 77);
    for (int place = 0; place < STEP_MAX_TOP_LOGPROBS; place++) {
        int best = 0;
        for (int token = 0; token < VOCABULARY; token++)
            best = exact[token] > exact[best] ? token : best;
        assert_int_equal(result.top_tokens[place], best);
        assert_true(fabs(result.top_logprobs[place] - log(exact[best])) < 1e-5);
        exact[best] = 0;
    }
}

static void nan_logits_give_no_token(void **state)
{
    step_slot slot = plain;
    slot.last_token = 77;
    slot.top_k = 3;
    write_slot(*state, 0, &slot, NULL);
    assert_int_equal(run_one(*state, (step_head_row){NAN_ROW, 0, 0, STEP_NO_TARGET}).token, -1);
    assert_int_equal(read_word(*state, PLAN_BUFFER_SLOTS, 0), 0);
}

/* Only NAN_TOKEN changes these logits, so it shows which token went in. */
static void a_decode_step_can_take_its_token_from_the_slot(void **state)
{
    const test_rig *rig = *state;
    struct {
        step_header header;
        step_row row;
    } step = {{1, 1, 1, .head_rows = {{0, 2, 0, STEP_NO_TARGET}}}, {STEP_LAST_TOKEN, 0, 2}};
    for (int token = NAN_TOKEN; token <= NAN_TOKEN + 1; token++) {
        write_slot(rig, 2, &(step_slot){.last_token = token, .top_p = 1}, NULL);
        rig_write(rig, PLAN_BUFFER_STEP, 0, &step, sizeof step);
        rig_run(rig, rig_find(rig, PLAN_PROGRAM_DECODE, 1));
        assert_int_equal((int)read_word(rig, PLAN_BUFFER_RESULTS, 0),
                         token == NAN_TOKEN ? -1 : leaders[0]);
    }
    run_body(rig);
}

int test_sampler(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_softmax_at_the_temperature),
        cmocka_unit_test(top_k_keeps_every_token_tied_at_its_cut),
        cmocka_unit_test(top_p_keeps_the_token_that_crosses_it),
        cmocka_unit_test(top_p_is_a_share_of_what_top_k_left),
        cmocka_unit_test(min_p_applies_after_the_temperature),
        cmocka_unit_test(biases_and_penalties_reshape_the_distribution),
        cmocka_unit_test(the_cuts_apply_to_what_a_mask_leaves),
        cmocka_unit_test(each_row_follows_its_own_mask_or_none),
        cmocka_unit_test(an_empty_mask_gives_no_token),
        cmocka_unit_test(greedy_takes_the_lowest_id_among_equals_and_counts_it),
        cmocka_unit_test(a_draw_is_the_same_alone_and_in_a_batch),
        cmocka_unit_test(log_probabilities_are_the_models_own_and_a_target_leaves_the_slot),
        cmocka_unit_test(nan_logits_give_no_token),
        cmocka_unit_test(a_decode_step_can_take_its_token_from_the_slot),
    };
    return cmocka_run_group_tests_name("sampler", tests, load, rig_close);
}
