/* Batching never changes an answer, loses a request or a page, or keeps anyone waiting forever. */
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "tests/engine/client.h"

enum {
    ROUNDS = 120,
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

static void draw_client(client *self, const mock_plan *plan, uint32_t context, uint64_t *random)
{
    uint32_t prompt = draw(random, 1, draw(random, 0, 2) ? context / 4 : context - 1);
    uint32_t seed = draw(random, 0, 1U << 30);
    client_prepare(self, plan, seed, prompt, draw(random, 0, 3) ? draw(random, 1, 150) : 0);
    self->request.ignore_stop_tokens = draw(random, 0, 1);
    self->request.score_prompt = draw(random, 0, 5) == 0;
    self->request.score_only = draw(random, 0, 9) == 0;
    self->request.want_logits = draw(random, 0, 3) == 0;
    self->request.want_experts = draw(random, 0, 3) == 0;
    self->request.stepwise_tokens = draw(random, 0, 4) ? 0 : draw(random, 0, prompt + 1);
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

/* Returns the number of pauses. */
static uint64_t run_round(uint32_t round, client *clients)
{
    static const uint32_t WINDOWS[] = {1, 5, 64, 65, 128, 1000};
    uint64_t random = (uint64_t)round << 32;
    mock_shape shape = SHAPES[round % MOEC_COUNT(SHAPES)];
    shape.window = WINDOWS[draw(&random, 0, MOEC_COUNT(WINDOWS) - 1)];
    mock_plan plan;
    mock_plan_build(&plan, &shape);
    uint32_t context = draw(&random, 8, 400);
    moerun_load_options options = {
        .context = context,
        .max_sequences = draw(&random, 0, sizing_most_sequences(&plan.file)),
        .cache_tokens = (uint64_t)context * draw(&random, 0, 3),
        .for_scoring = draw(&random, 0, 1),
    };
    mock_log log = {0};
    moerun_engine *engine = mock_load(&plan, &options, &log);

    bool cancelled[CLIENTS] = {0};
    uint32_t submitted = 0;
    uint32_t gap = draw(&random, 0, 20);
    for (int step = 0; submitted < CLIENTS || moerun_has_work(engine, 0); step++) {
        assert_true(step < STEP_LIMIT);
        for (; submitted < CLIENTS && draw(&random, 0, gap) == 0; submitted++) {
            draw_client(&clients[submitted], &plan, context, &random);
            client_submit(&clients[submitted], engine);
        }
        uint32_t victim = draw(&random, 0, 60 * CLIENTS);
        if (victim < submitted) {
            cancelled[victim] |= clients[victim].done_count == 0;
            moerun_cancel(engine, clients[victim].id);
        }
        assert_int_equal(moerun_step(engine, NULL), MOERUN_OK);
    }
    for (uint32_t index = 0; index < CLIENTS; index++)
        check_ending(&clients[index], cancelled[index], context);
    moerun_statistics statistics = statistics_of(engine);
    assert_int_equal(statistics.used_pages, 0);
    assert_int_equal(statistics.running + statistics.waiting, 0);
    if (options.cache_tokens == 0)
        assert_int_equal(statistics.pauses, 0);
    moerun_unload(engine);
    return statistics.pauses;
}

static void random_traffic_gives_each_request_its_own_answer_and_frees_every_page(void **state)
{
    (void)state;
    client *clients = calloc(CLIENTS, sizeof *clients);
    uint64_t pauses = 0;
    for (uint32_t round = 0; round < ROUNDS; round++)
        pauses += run_round(round, clients);
    free(clients);
    assert_true(pauses > ROUNDS / 2);
}

typedef struct {
    mock_plan plan;
    mock_log log;
    moerun_engine *engine;
    client clients[17];
} scene;

static scene *open_scene(mock_shape shape, uint32_t sequences)
{
    scene *self = calloc(1, sizeof *self);
    mock_plan_build(&self->plan, &shape);
    moerun_load_options options = {.context = CLIENT_MOST_TOKENS, .max_sequences = sequences};
    self->engine = mock_load(&self->plan, &options, &self->log);
    return self;
}

static void close_scene(scene *self)
{
    moerun_unload(self->engine);
    free(self);
}

static client *start(scene *self, uint32_t index, uint32_t prompt_tokens, uint32_t max_tokens)
{
    client_prepare(&self->clients[index], &self->plan, index, prompt_tokens, max_tokens);
    client_submit(&self->clients[index], self->engine);
    return &self->clients[index];
}

static void take_steps(scene *self, int count)
{
    for (int step = 0; step < count; step++)
        assert_int_equal(moerun_step(self->engine, NULL), MOERUN_OK);
}

static void a_running_sequence_gets_a_token_in_each_step_of_a_long_prompt(void **state)
{
    (void)state;
    scene *self = open_scene((mock_shape){{1, 4}, {64}, .window = 128}, 4);
    const client *running = start(self, 0, 5, 500);
    take_steps(self, 3);
    uint32_t before = running->outputs;
    const client *newcomer = start(self, 1, 63 * 20, 5);
    take_steps(self, 20);
    assert_int_equal(running->outputs, before + 20);
    assert_int_equal(newcomer->outputs, 0);
    take_steps(self, 1);
    assert_int_equal(newcomer->outputs, 1);
    close_scene(self);
}

static void a_short_prompt_does_not_wait_for_a_long_one(void **state)
{
    (void)state;
    scene *self = open_scene((mock_shape){{1, 4}, {64}, .window = 128}, 4);
    start(self, 0, 2000, 5);
    take_steps(self, 2);
    const client *brief = start(self, 1, 20, 5);
    take_steps(self, 2);
    assert_int_equal(brief->outputs, 1);
    close_scene(self);
}

static void sequences_that_outnumber_the_prefill_bucket_take_turns_with_prompts(void **state)
{
    (void)state;
    scene *self = open_scene((mock_shape){{32}, {8}, .window = 128}, 17);
    for (uint32_t index = 0; index < 16; index++)
        start(self, index, 1, 1000);
    take_steps(self, 10);
    uint32_t before = self->clients[15].outputs;
    const client *newcomer = start(self, 16, 80, 5);
    take_steps(self, 21);
    assert_true(newcomer->outputs >= 1);
    assert_true(self->clients[15].outputs >= before + 10);
    close_scene(self);
}

static void a_sliding_layer_pins_only_its_window(void **state)
{
    (void)state;
    scene *self = open_scene((mock_shape){{1}, {512}, .window = 128}, 1);
    start(self, 0, 30 * PAGE_TOKENS - 10, 100);
    take_steps(self, 8);
    assert_int_equal(statistics_of(self->engine).used_pages, 30 + 3);
    close_scene(self);
}

static void a_decode_step_is_one_call_of_each_kind_and_runs_ahead_of_the_host(void **state)
{
    (void)state;
    scene *self = open_scene((mock_shape){{1, 2, 4, 8}, {64}, .window = 128}, 8);
    for (uint32_t index = 0; index < 3; index++)
        start(self, index, 4, 100);
    take_steps(self, 2);
    self->log = (mock_log){0};
    take_steps(self, 40);
    const mock_log *log = &self->log;
    int counts[] = {log->writes, log->runs, log->reads, log->marks, log->waits};
    for (size_t index = 0; index < MOEC_COUNT(counts); index++)
        assert_int_equal(counts[index], 40);
    assert_int_equal(log->most_outstanding, 2);
    assert_int_equal(self->plan.programs[log->last_body].rows, 4);
    close_scene(self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_traffic_gives_each_request_its_own_answer_and_frees_every_page),
        cmocka_unit_test(a_running_sequence_gets_a_token_in_each_step_of_a_long_prompt),
        cmocka_unit_test(a_short_prompt_does_not_wait_for_a_long_one),
        cmocka_unit_test(sequences_that_outnumber_the_prefill_bucket_take_turns_with_prompts),
        cmocka_unit_test(a_sliding_layer_pins_only_its_window),
        cmocka_unit_test(a_decode_step_is_one_call_of_each_kind_and_runs_ahead_of_the_host),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
