/* When the engine drafts, and how much. test_scheduler.c shows that it never changes an answer. */
#include <math.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/engine/drafts/drafter.h"
#include "tests/engine/scene.h"

static scene *open_drafting(moerun_load_options options, double quality)
{
    options.max_sequences = 4;
    scene *self = scene_open(
        (mock_shape){{1, 2, 4, 8, 16, 32}, {64}, .window = 128, .drafts = DRAFT_MODEL}, options);
    self->log.draft_quality = quality;
    return self;
}

static const client *answer(scene *self, uint32_t index, uint32_t tokens)
{
    const client *each = scene_start(self, index, 5, tokens);
    assert_int_equal(moerun_run(self->engine, NULL), MOERUN_OK);
    assert_int_equal(each->outputs, tokens);
    return each;
}

static void a_step_with_drafts_is_one_call_of_each_kind_and_runs_ahead_of_the_host(void **state)
{
    (void)state;
    scene *self = open_drafting((moerun_load_options){.draft_tokens = 3}, 1);
    const client *first = scene_start(self, 0, 2, 500);
    scene_step(self, 3);
    uint32_t before = first->outputs;
    self->log = (mock_log){.draft_quality = 1};
    scene_step(self, 8);
    const mock_log *log = &self->log;
    int counts[] = {log->writes, log->runs, log->reads, log->marks, log->waits};
    for (size_t index = 0; index < MOEC_COUNT(counts); index++)
        assert_int_equal(counts[index], 8);
    assert_int_equal(log->most_outstanding, 2);
    assert_int_equal(first->outputs, before + 8 * 4);
    scene_close(self);
}

static void chains_shrink_to_nothing_while_drafts_fail_and_grow_back_when_they_stand(void **state)
{
    (void)state;
    scene *self = open_drafting((moerun_load_options){0}, 0.05);
    assert_in_range(answer(self, 0, 2000)->drafted_tokens, 1, 100);
    self->log.draft_quality = 0.9;
    answer(self, 1, 1500);
    assert_in_range(answer(self, 2, 1000)->accepted_tokens, 700, 800);
    scene_close(self);
}

static double rate_of(const drafter *chooser, double chance, uint32_t length)
{
    double tokens = (1 - pow(chance, length + 1)) / (1 - chance);
    step_shape step = {1, 0, length, length, length > 0};
    return tokens / step_costs_estimate(&chooser->costs, &chooser->sizes, step);
}

static void the_longest_chain_within_two_percent_of_the_best_is_taken(void **state)
{
    (void)state;
    enum {
        MOST = 4
    };
    static mock_plan plan;
    mock_plan_build(&plan, &(mock_shape){{1, 2, 4, 8}, {64}, .window = 128, .drafts = DRAFT_MODEL});
    engine_sizes sizes = {.decode_rows = 8, .drafts = {.source = DRAFT_MODEL, .most_tokens = MOST}};
    drafter chooser;
    moec_error err;
    assert_int_equal(drafter_open(&chooser, &plan.file, &sizes, false, &err), MOEC_OK);
    int near_ties = 0;
    for (int percent = 60; percent < 100; percent++) {
        double chance = percent / 100.0;
        uint32_t best = 0;
        for (uint32_t length = 1; length <= MOST; length++)
            if (rate_of(&chooser, chance, length) > rate_of(&chooser, chance, best))
                best = length;
        uint32_t longest = MOST;
        while (rate_of(&chooser, chance, longest) <= 0.98 * rate_of(&chooser, chance, best))
            longest--;
        static sequence owner;
        draft_offer offer = {&owner, MOST};
        chooser.records[0] = (draft_record){chance, 1};
        drafter_choose(&chooser, &offer, 1);
        assert_int_equal(offer.count, longest);
        near_ties += longest > best;
    }
    assert_true(near_ties > 0);
    drafter_close(&chooser);
}

static void a_request_that_cannot_draft_runs_plainly_beside_one_that_does(void **state)
{
    (void)state;
    scene *self = open_drafting((moerun_load_options){.draft_tokens = 2}, 1);
    client *masked = scene_prepare(self, 0, 5, 60);
    masked->request.mask = client_mask;
    client_submit(masked, self->engine);
    const client *other = answer(self, 1, 61);
    assert_int_equal(masked->outputs, 60);
    assert_int_equal(masked->drafted_tokens, 0);
    assert_int_equal(other->accepted_tokens, 40);
    scene_close(self);
}

static void ignore_event(void *context, const moerun_event *event)
{
    (void)context;
    (void)event;
}

static void a_forced_chance_decides_whatever_the_drafts_are(void **state)
{
    (void)state;
    scene *self =
        open_drafting((moerun_load_options){.draft_tokens = 1, .no_prefix_cache = true}, 0);
    moerun_forcing forcing = {sizeof forcing, .forces_acceptance = true, .acceptance = 0.75};
    assert_int_equal(moerun_force(self->engine, &forcing, NULL), MOERUN_OK);
    client *each = scene_prepare(self, 0, 5, 2000);
    each->request.on_event = ignore_event;
    client_submit(each, self->engine);
    assert_int_equal(moerun_run(self->engine, NULL), MOERUN_OK);
    moerun_statistics statistics = statistics_of(self->engine);
    assert_in_range(100 * statistics.accepted_tokens / statistics.drafted_tokens, 71, 79);
    scene_close(self);
}

static void an_engine_with_a_prefix_cache_cannot_be_forced(void **state)
{
    (void)state;
    scene *self = open_drafting((moerun_load_options){0}, 0);
    moerun_error error;
    moerun_forcing forcing = {sizeof forcing, .forces_acceptance = true};
    assert_int_equal(moerun_force(self->engine, &forcing, &error), MOERUN_BAD_ARGUMENT);
    assert_non_null(strstr(error.message, "prefix cache"));
    scene_close(self);
}

/* Gives the longest match by trying every place, and of equal ones the latest. */
static uint32_t search_slowly(const token_list *tokens, size_t *out_source)
{
    uint32_t longest = 0;
    for (size_t end = 1; end < tokens->count; end++) {
        uint32_t length = 0;
        while (length < MOEC_MIN(end, (size_t)LOOKUP_LONGEST_MATCH) &&
               tokens->ids[end - 1 - length] == tokens->ids[tokens->count - 1 - length])
            length++;
        if (length >= MOEC_MAX(longest, (uint32_t)LOOKUP_SHORTEST_MATCH)) {
            longest = length;
            *out_source = end;
        }
    }
    return longest;
}

static void lookup_goes_on_from_the_longest_and_latest_match(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 40; seed++) {
        lookup_index index = {0};
        token_list tokens = {0};
        moec_error error;
        for (uint64_t length = 0; length < 150; length++) {
            uint64_t random = mix_bits(seed << 32 | length);
            bool repeats = length >= 50 && random % 30 > 0;
            int32_t token = repeats ? tokens.ids[length - 50] : (int32_t)(random % (3 + seed));
            assert_int_equal(token_list_append(&tokens, token, &error), MOEC_OK);
            if (random >> 60 < 4) /* Steps may bring several tokens. */
                continue;
            int32_t guesses[3];
            size_t source = 0;
            uint32_t match = lookup_guess(&index, &tokens, guesses, 3);
            assert_int_equal(match, search_slowly(&tokens, &source));
            for (size_t i = 0; match > 0 && i < 3; i++)
                assert_int_equal(guesses[i], source + i < tokens.count
                                                 ? tokens.ids[source + i]
                                                 : guesses[source + i - tokens.count]);
        }
        lookup_free(&index);
        token_list_free(&tokens);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_with_drafts_is_one_call_of_each_kind_and_runs_ahead_of_the_host),
        cmocka_unit_test(chains_shrink_to_nothing_while_drafts_fail_and_grow_back_when_they_stand),
        cmocka_unit_test(the_longest_chain_within_two_percent_of_the_best_is_taken),
        cmocka_unit_test(a_request_that_cannot_draft_runs_plainly_beside_one_that_does),
        cmocka_unit_test(a_forced_chance_decides_whatever_the_drafts_are),
        cmocka_unit_test(an_engine_with_a_prefix_cache_cannot_be_forced),
        cmocka_unit_test(lookup_goes_on_from_the_longest_and_latest_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
