/* Batching never changes an answer, loses a request or a page, or keeps anyone waiting forever. */
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "tests/engine/scene.h"

enum {
    ROUNDS = 150,
    CLIENTS = 24,
    STEP_LIMIT = 200000,
};

static const mock_shape SHAPES[] = {
    {.decode = {1, 2, 4, 8}, .prefill = {64, 256}},
    {.decode = {1}, .prefill = {64}},
    {.decode = {8}},
    {.decode = {2, 16}, .prefill = {8}},
    {.decode = {4, 32}, .prefill = {16, 128, 512}, .is_cpu = true},
};

static uint32_t draw(uint64_t *random, uint32_t lowest, uint32_t highest)
{
    return lowest + (uint32_t)(mix_bits((*random)++) % (highest - lowest + 1));
}

/* The prompt repeats, goes on from or branches off another request, which may still be running. */
static void draw_kinship(client *self, const client *other, uint64_t *random)
{
    uint32_t wanted = draw(random, 0, 2) ? UINT32_MAX : draw(random, 0, self->request.token_count);
    uint32_t shared = client_share(self, other, wanted);
    /* Then the pages after it have the same tokens as the other's, and different keys. */
    if (shared > 0 && draw(random, 0, 5) == 0) {
        int32_t *changed = &self->tokens[draw(random, 0, shared - 1)];
        *changed = (*changed + 1) % MOCK_POISON_TOKEN;
    }
}

/* `other` may be NULL. */
static void draw_client(client *self, const client *other, const mock_plan *plan, uint32_t context,
                        uint64_t *random)
{
    uint32_t prompt = draw(random, 1, draw(random, 0, 2) == 0 ? context / 4 : context - 1);
    if (other && draw(random, 0, 2)) {
        uint32_t longer = other->request.token_count + draw(random, 0, other->outputs + 20);
        prompt = MOEC_MIN(longer, context - 1);
    }
    uint32_t seed = draw(random, 0, 1U << 30);
    client_prepare(self, plan, seed, prompt, draw(random, 0, 3) ? draw(random, 1, 150) : 0);
    if (other)
        draw_kinship(self, other, random);
    self->request.ignore_stop_tokens = draw(random, 0, 1);
    self->request.score_prompt = draw(random, 0, 5) == 0;
    self->request.score_only = draw(random, 0, 9) == 0;
    self->request.want_logits = draw(random, 0, 3) == 0;
    self->request.want_experts = draw(random, 0, 3) == 0;
    self->request.stepwise_tokens = draw(random, 0, 4) ? 0 : draw(random, 0, prompt + 1);
    self->request.cache_salt = draw(random, 0, 9) ? NULL : "apart";
    self->request.mask = draw(random, 0, 5) ? NULL : client_mask;
    self->sampling.presence_penalty = draw(random, 0, 3) == 0;
    self->bias = (moerun_bias){(int32_t)draw(random, 0, MOCK_VOCABULARY - 1), 1};
    self->sampling.biases = &self->bias;
    self->sampling.bias_count = draw(random, 0, 3) == 0;
}

static void check_ending(const client *self, bool was_cancelled, uint32_t context)
{
    const moerun_request *request = &self->request;
    uint32_t prompt = (uint32_t)request->token_count;
    assert_int_equal(self->done_count, 1);
    assert_int_equal(self->finish == MOERUN_FINISH_CANCELLED, was_cancelled);
    if (was_cancelled)
        return;
    assert_int_equal(self->scores,
                     request->score_only ? prompt : (request->score_prompt ? prompt - 1 : 0));
    bool has_stopped = false;
    for (uint32_t at = prompt; at < prompt + self->outputs && !request->ignore_stop_tokens; at++) {
        assert_false(has_stopped);
        has_stopped = self->tokens[at] == MOCK_STOP_TOKEN;
    }
    assert_int_equal(self->finish, has_stopped ? MOERUN_FINISH_STOP : MOERUN_FINISH_LENGTH);
    uint32_t limit =
        MOEC_MIN(request->max_tokens ? request->max_tokens : context, context - prompt);
    if (!has_stopped)
        assert_int_equal(self->outputs, request->score_only ? 0 : limit);
}

/* Each page is free, idle or held, and only one of these. */
static void check_pages(const page_pool *pool)
{
    uint32_t *holders = calloc(pool->shape.page_count, sizeof *holders);
    for (uint32_t slot = 0; slot < pool->shape.slots; slot++) {
        for (uint32_t entry = pool->spans[slot].first; entry < pool->spans[slot].end; entry++)
            holders[page_pool_table(pool, slot)[entry]]++;
    }
    uint32_t held = 0;
    uint32_t idle = 0;
    for (uint32_t page = 0; page < pool->shape.page_count; page++) {
        const page_record *record = &pool->records[page];
        assert_int_equal(record->references, holders[page]);
        assert_true(record->block ? record->block->pages[pool->shape.kind] == (int32_t)page
                                  : holders[page] <= 1);
        held += holders[page] > 0;
        idle += holders[page] == 0 && record->block;
    }
    for (uint32_t index = 0; index < pool->free_count; index++) {
        int32_t page = pool->free_pages[index];
        assert_true(holders[page]++ == 0 && !pool->records[page].block);
    }
    assert_int_equal(pool->idle_count, idle);
    assert_int_equal(held + idle + pool->free_count, pool->shape.page_count);
    free(holders);
}

static void check_that_no_copy_is_pinned(const copy_pool *pool)
{
    for (uint32_t copy = 0; copy < pool->count; copy++) {
        const copy_record *record = &pool->records[copy];
        assert_int_equal(record->pins, 0);
        assert_true(!record->block || record->block->state_copy == (int32_t)copy);
    }
}

/* What sets the rounds of one test apart. */
typedef struct {
    plan_split split;
    bool has_states;
    draft_source drafts;
} round_kind;

static void draw_drafts(draft_source source, moerun_load_options *options, mock_log *logs,
                        uint64_t *random)
{
    if (source == DRAFT_NONE)
        return;
    options->for_scoring = false;
    options->draft = source == DRAFT_LOOKUP ? MOERUN_DRAFT_LOOKUP : MOERUN_DRAFT_AUTO;
    options->draft_tokens = draw(random, 0, MOERUN_MAX_DRAFT_TOKENS);
    double quality = draw(random, 0, 10) / 10.0;
    for (int index = 0; index < MOCK_MOST_REPLICAS; index++)
        logs[index].draft_quality = quality;
}

static moerun_statistics run_round(uint32_t round, round_kind kind, client *clients)
{
    static const uint32_t WINDOWS[] = {1, 5, 64, 65, 128, 1000};
    uint64_t random = (uint64_t)round << 32;
    mock_shape shape = SHAPES[round % MOEC_COUNT(SHAPES)];
    shape.window = WINDOWS[draw(&random, 0, MOEC_COUNT(WINDOWS) - 1)];
    shape.first_window = draw(&random, 0, 5) ? 0 : draw(&random, 2, 150);
    shape.split = kind.split;
    shape.has_states = kind.has_states;
    shape.drafts = kind.drafts;
    mock_plan plan;
    mock_plan_build(&plan, &shape);
    bool favours_hits = round % 2 == 1;
    uint32_t context = draw(&random, favours_hits ? 4 * PAGE_TOKENS : 8, 640);
    moerun_load_options options = {
        .context = context,
        .max_sequences = draw(&random, 0, sizing_most_sequences(&plan.file)),
        .cache_tokens = (uint64_t)context * draw(&random, 0, 3),
        .for_scoring = draw(&random, 0, 1),
        .no_prefix_cache = draw(&random, 0, 7) == 0,
    };
    mock_log logs[MOCK_MOST_REPLICAS] = {0};
    draw_drafts(kind.drafts, &options, logs, &random);
    moerun_engine *engine = mock_load(&plan, &options, logs);

    /* With so few, copies are evicted all the time, and often none is free. */
    copy_pool *copies = &engine->replicas.items[0].scheduler.cache.copies;
    copies->count = MOEC_MIN(copies->count, 1 + round % 7);

    bool cancelled[CLIENTS] = {0};
    uint32_t submitted = 0;
    uint32_t gap = draw(&random, 0, 20);
    for (int step = 0; submitted < CLIENTS || moerun_has_work(engine, 0); step++) {
        assert_true(step < STEP_LIMIT);
        for (; submitted < CLIENTS && draw(&random, 0, gap) == 0; submitted++) {
            uint32_t back = draw(&random, 0, MOEC_MIN(submitted, 4));
            const client *other = back ? &clients[submitted - back] : NULL;
            draw_client(&clients[submitted], other, &plan, context, &random);
            clients[submitted].request.score_prompt &= !favours_hits;
            clients[submitted].request.score_only &= !favours_hits;
            clients[submitted].request.mask_takes_drafts =
                kind.drafts != DRAFT_NONE && submitted % 4 > 0;
            client_submit(&clients[submitted], engine);
        }
        uint32_t victim = draw(&random, 0, 60 * CLIENTS);
        if (victim < submitted) {
            cancelled[victim] |= clients[victim].done_count == 0;
            moerun_cancel(engine, clients[victim].id);
        }
        assert_int_equal(moerun_step(engine, NULL), MOERUN_OK);
        if (step % 16 == 0)
            check_pages(&engine->replicas.items[0].scheduler.cache.pools[step / 16 % 2]);
    }
    uint64_t cached_tokens = 0;
    uint64_t accepted_tokens = 0;
    for (uint32_t index = 0; index < CLIENTS; index++) {
        check_ending(&clients[index], cancelled[index], context);
        cached_tokens += clients[index].cached_tokens;
        accepted_tokens += clients[index].accepted_tokens;
    }
    moerun_statistics statistics = statistics_of(engine);
    assert_int_equal(statistics.cached_tokens, cached_tokens);
    assert_int_equal(statistics.accepted_tokens, accepted_tokens);
    if (options.no_prefix_cache)
        assert_int_equal(cached_tokens + statistics.idle_pages, 0);
    assert_int_equal(statistics.used_pages, 0);
    check_that_no_copy_is_pinned(copies);
    assert_int_equal(statistics.running + statistics.waiting, 0);
    if (options.cache_tokens == 0)
        assert_int_equal(statistics.pauses, 0);
    for (uint32_t index = 1; kind.split.spreads_experts && index < engine->replicas.count; index++)
        assert_int_equal(logs[index].body_history, logs[0].body_history);
    moerun_unload(engine);
    return statistics;
}

static void random_traffic_does_the_same_over_replicas_and_stages(void **state)
{
    (void)state;
    static const plan_split SPLITS[] = {
        {{1, 2, 1}, true}, {{1, 1, 2}}, {{1, 2, 2}}, {{1, 3, 4}, true}, {{1, 1, 7}}};
    client *clients = calloc(CLIENTS, sizeof *clients);
    uint64_t pauses = 0;
    for (uint32_t round = 0; round < 150; round++)
        pauses +=
            run_round(round,
                      (round_kind){SPLITS[mix_bits(round) % MOEC_COUNT(SPLITS)], round % 3 == 0},
                      clients)
                .pauses;
    assert_true(pauses > 0);
    free(clients);
}

static void random_traffic_gives_each_request_its_own_answer_and_frees_every_page(void **state)
{
    (void)state;
    client *clients = calloc(CLIENTS, sizeof *clients);
    uint64_t pauses = 0;
    uint64_t cached_pages = 0;
    for (uint32_t round = 0; round < ROUNDS; round++) {
        moerun_statistics statistics = run_round(round, (round_kind){0}, clients);
        pauses += statistics.pauses;
        cached_pages += statistics.cached_tokens / PAGE_TOKENS;
    }
    free(clients);
    assert_true(pauses > ROUNDS / 2);
    assert_true(cached_pages > (uint64_t)5 * ROUNDS);
}

static void random_traffic_never_resumes_from_a_wrong_recurrent_state(void **state)
{
    (void)state;
    client *clients = calloc(CLIENTS, sizeof *clients);
    uint64_t pauses = 0;
    uint64_t cached_pages = 0;
    for (uint32_t round = 0; round < ROUNDS; round++) {
        moerun_statistics statistics = run_round(round, (round_kind){.has_states = true}, clients);
        pauses += statistics.pauses;
        cached_pages += statistics.cached_tokens / PAGE_TOKENS;
    }
    free(clients);
    assert_true(pauses > ROUNDS / 2);
    assert_true(cached_pages > (uint64_t)2 * ROUNDS);
}

/* A rejected token that stayed in a page or a state would change the answer of whoever reuses it.
 */
static void random_traffic_with_random_acceptance_gives_the_same_answers(void **state)
{
    (void)state;
    client *clients = calloc(CLIENTS, sizeof *clients);
    moerun_statistics sums = {0};
    for (uint32_t round = 0; round < 2 * ROUNDS; round++) {
        uint64_t choice = mix_bits(round);
        round_kind kind = {
            {{1, choice % 7 ? 1 : 2, 1}}, choice % 3 == 0, choice % 5 ? DRAFT_MODEL : DRAFT_LOOKUP};
        moerun_statistics statistics = run_round(round, kind, clients);
        sums.pauses += statistics.pauses;
        sums.cached_tokens += statistics.cached_tokens;
        sums.drafted_tokens += statistics.drafted_tokens;
        sums.accepted_tokens += statistics.accepted_tokens;
    }
    free(clients);
    assert_true(sums.pauses > ROUNDS);
    assert_true(sums.cached_tokens / PAGE_TOKENS > (uint64_t)5 * ROUNDS);
    assert_in_range(sums.accepted_tokens, sums.drafted_tokens / 5, sums.drafted_tokens * 4 / 5);
    assert_true(sums.drafted_tokens > (uint64_t)500 * ROUNDS);
}

static void a_running_sequence_gets_a_token_in_each_step_of_a_long_prompt(void **state)
{
    (void)state;
    scene *self = scene_open((mock_shape){{1, 4}, {64}, .window = 128},
                             (moerun_load_options){.max_sequences = 4});
    const client *running = scene_start(self, 0, 5, 500);
    scene_step(self, 3);
    uint32_t before = running->outputs;
    const client *newcomer = scene_start(self, 1, 63 * 20, 5);
    scene_step(self, 20);
    assert_int_equal(running->outputs, before + 20);
    assert_int_equal(newcomer->outputs, 0);
    scene_step(self, 1);
    assert_int_equal(newcomer->outputs, 1);
    scene_close(self);
}

static void a_short_prompt_does_not_wait_for_a_long_one(void **state)
{
    (void)state;
    scene *self = scene_open((mock_shape){{1, 4}, {64}, .window = 128},
                             (moerun_load_options){.max_sequences = 4});
    scene_start(self, 0, 2000, 5);
    scene_step(self, 2);
    const client *brief = scene_start(self, 1, 20, 5);
    scene_step(self, 2);
    assert_int_equal(brief->outputs, 1);
    scene_close(self);
}

static void sequences_that_outnumber_the_prefill_bucket_take_turns_with_prompts(void **state)
{
    (void)state;
    scene *self = scene_open((mock_shape){{32}, {8}, .window = 128},
                             (moerun_load_options){.max_sequences = 17});
    for (uint32_t index = 0; index < 16; index++)
        scene_start(self, index, 1, 1000);
    scene_step(self, 10);
    uint32_t before = self->clients[15].outputs;
    const client *newcomer = scene_start(self, 16, 80, 5);
    scene_step(self, 21);
    assert_true(newcomer->outputs >= 1);
    assert_true(self->clients[15].outputs >= before + 10);
    scene_close(self);
}

static void a_sliding_layer_pins_only_its_window(void **state)
{
    (void)state;
    scene *self = scene_open((mock_shape){{1}, {512}, .window = 128},
                             (moerun_load_options){.max_sequences = 1});
    scene_start(self, 0, 30 * PAGE_TOKENS - 10, 100);
    scene_step(self, 8);
    assert_int_equal(statistics_of(self->engine).used_pages, 30 + 3);
    scene_close(self);
}

static void a_decode_step_is_one_call_of_each_kind_and_runs_ahead_of_the_host(void **state)
{
    (void)state;
    scene *self = scene_open((mock_shape){{1, 2, 4, 8}, {64}, .window = 128},
                             (moerun_load_options){.max_sequences = 8});
    for (uint32_t index = 0; index < 3; index++)
        scene_start(self, index, 4, 100);
    scene_step(self, 2);
    self->log = (mock_log){0};
    scene_step(self, 40);
    const mock_log *log = &self->log;
    int counts[] = {log->writes, log->runs, log->reads, log->marks, log->waits};
    for (size_t index = 0; index < MOEC_COUNT(counts); index++)
        assert_int_equal(counts[index], 40);
    assert_int_equal(log->most_outstanding, 2);
    assert_int_equal(self->plan.programs[log->last_body].rows, 4);
    scene_close(self);
}

enum {
    LONG_REQUESTS = 50,
    LONG_INPUT = 25000,
    LONG_OUTPUT = 1024,
};

static void count_whole_answers(void *count, const moerun_event *event)
{
    *(int *)count += event->kind == MOERUN_EVENT_DONE && event->output_tokens == LONG_OUTPUT;
}

static uint32_t count_blocks(const prefix_tree *tree)
{
    uint32_t count = 0;
    for (const prefix_chain *chain = tree->chains; chain < tree->chains + tree->chain_count;
         chain++) {
        for (const prefix_block *each = LIST_FIRST(chain); each; each = LIST_NEXT(each, chain_link))
            count++;
    }
    return count;
}

static void fifty_long_requests_pass_through_a_small_pool_and_the_tree_stays_small(void **state)
{
    (void)state;
    mock_plan plan;
    mock_plan_build(&plan, &(mock_shape){{1, 8, 64}, {512, 8192}, .window = 128});
    plan.model.max_context = LONG_INPUT + LONG_OUTPUT;
    mock_log log = {.is_hollow = true};
    /* Four prompts fit, and not their answers. */
    moerun_engine *engine = mock_load(&plan, &(moerun_load_options){.cache_tokens = 102000}, &log);
    int32_t *tokens = calloc(LONG_INPUT, sizeof *tokens);
    int answers = 0;
    moerun_request request = {
        .size = sizeof request,
        .tokens = tokens,
        .token_count = LONG_INPUT,
        .on_event = count_whole_answers,
        .context = &answers,
        .ignore_stop_tokens = true,
    };
    for (tokens[0] = 0; tokens[0] < LONG_REQUESTS; tokens[0]++)
        assert_int_equal(moerun_submit(engine, &request, NULL, NULL), MOERUN_OK);
    free(tokens);
    assert_int_equal(moerun_run(engine, NULL), MOERUN_OK);

    moerun_statistics statistics = statistics_of(engine);
    assert_int_equal(answers, LONG_REQUESTS);
    assert_int_equal(statistics.used_pages, 0);
    assert_true(statistics.pauses > 0);
    /* Blocks are all that the engine keeps of a request that has ended. */
    assert_true(count_blocks(&engine->replicas.items[0].scheduler.cache.tree) <=
                statistics.total_pages);
    moerun_unload(engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_traffic_gives_each_request_its_own_answer_and_frees_every_page),
        cmocka_unit_test(random_traffic_never_resumes_from_a_wrong_recurrent_state),
        cmocka_unit_test(random_traffic_with_random_acceptance_gives_the_same_answers),
        cmocka_unit_test(a_running_sequence_gets_a_token_in_each_step_of_a_long_prompt),
        cmocka_unit_test(a_short_prompt_does_not_wait_for_a_long_one),
        cmocka_unit_test(sequences_that_outnumber_the_prefill_bucket_take_turns_with_prompts),
        cmocka_unit_test(a_sliding_layer_pins_only_its_window),
        cmocka_unit_test(a_decode_step_is_one_call_of_each_kind_and_runs_ahead_of_the_host),
        cmocka_unit_test(random_traffic_does_the_same_over_replicas_and_stages),
        cmocka_unit_test(fifty_long_requests_pass_through_a_small_pool_and_the_tree_stays_small),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
