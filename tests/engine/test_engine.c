/* The promises of moerun.h: errors, threads, structs that grow, and measurement. */
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "tests/engine/client.h"

enum {
    CONTEXT = 200,
    WINDOW = 16,
    CLIENTS = 6,
    THREADS = 3,
};

typedef struct {
    mock_plan plan;
    mock_log log;
    moerun_engine *engine;
    client clients[CLIENTS];
} fixture;

static void load(fixture *self, int failing_call)
{
    self->log = (mock_log){.failing_call = failing_call};
    self->engine = mock_load(&self->plan, &(moerun_load_options){.context = CONTEXT}, &self->log);
    for (uint32_t index = 0; index < CLIENTS; index++)
        client_prepare(&self->clients[index], &self->plan, index, 30 + index, 20);
}

static int set_up(void **state)
{
    fixture *self = calloc(1, sizeof *self);
    mock_plan_build(&self->plan, &(mock_shape){{1, 2, 4}, {64}, .window = WINDOW});
    load(self, 0);
    *state = self;
    return 0;
}

static int tear_down(void **state)
{
    fixture *self = *state;
    moerun_unload(self->engine);
    free(self);
    return 0;
}

static void submit_all(fixture *self)
{
    for (uint32_t index = 0; index < CLIENTS; index++)
        client_submit(&self->clients[index], self->engine);
}

static void assert_refused(fixture *self, const moerun_request *request, moerun_status status,
                           const char *words)
{
    moerun_error error = {0};
    assert_int_equal(moerun_submit(self->engine, request, NULL, &error), status);
    if (!strstr(error.message, words))
        fail_msg("'%s' lacks '%s'", error.message, words);
    assert_false(moerun_has_work(self->engine, 0));
}

static void a_device_error_at_any_call_reaches_every_request(void **state)
{
    fixture *self = *state;
    for (int failing_call = 1; failing_call <= 60; failing_call++) {
        moerun_unload(self->engine);
        assert_true(self->log.is_closed);
        load(self, failing_call);
        self->clients[0].request.score_prompt = true;
        submit_all(self);
        moerun_error error;
        assert_int_equal(moerun_run(self->engine, &error), MOERUN_DEVICE);
        assert_string_equal(error.message, "the mock broke");
        for (const client *each = self->clients; each < self->clients + CLIENTS; each++) {
            assert_int_equal(each->done_count, 1);
            assert_int_equal(each->finish, MOERUN_FINISH_ERROR);
            assert_string_equal(each->message, "the mock broke");
        }
        assert_refused(self, &self->clients[0].request, MOERUN_DEVICE, "the mock broke");
        assert_int_equal(moerun_step(self->engine, NULL), MOERUN_DEVICE);
    }
}

static void nan_logits_fail_only_their_own_request(void **state)
{
    fixture *self = *state;
    self->clients[1].tokens[30] = MOCK_POISON_TOKEN;
    submit_all(self);
    assert_int_equal(moerun_run(self->engine, NULL), MOERUN_OK);
    for (uint32_t index = 0; index < CLIENTS; index++)
        assert_int_equal(self->clients[index].outputs, index == 1 ? 0 : 20);
    assert_int_equal(self->clients[1].finish, MOERUN_FINISH_ERROR);
    assert_string_equal(self->clients[1].message, "the logits at position 30 are NaN or infinite");
}

static void unloading_ends_running_and_waiting_requests_as_cancelled(void **state)
{
    fixture *self = *state;
    submit_all(self);
    for (int step = 0; step < 5; step++)
        assert_int_equal(moerun_step(self->engine, NULL), MOERUN_OK);
    assert_int_equal(statistics_of(self->engine).waiting, CLIENTS - 4);
    moerun_unload(self->engine);
    self->engine = NULL;
    for (const client *each = self->clients; each < self->clients + CLIENTS; each++) {
        assert_int_equal(each->done_count, 1);
        assert_int_equal(each->finish, MOERUN_FINISH_CANCELLED);
    }
}

static void a_bad_prompt_is_refused_with_its_cause(void **state)
{
    fixture *self = *state;
    moerun_request request = self->clients[0].request;
    request.token_count = CONTEXT + 1;
    assert_refused(self, &request, MOERUN_TOO_LONG, "201 tokens, more than the context of 200");
    request.token_count = CONTEXT;
    assert_refused(self, &request, MOERUN_TOO_LONG, "no room for an answer");
    request.token_count = 0;
    assert_refused(self, &request, MOERUN_BAD_ARGUMENT, "empty");
    request.token_count = 3;
    self->clients[0].tokens[2] = MOCK_VOCABULARY;
    assert_refused(self, &request, MOERUN_BAD_ARGUMENT, "token id 97");
    request.text = "Hello";
    assert_refused(self, &request, MOERUN_BAD_ARGUMENT, "one of chat, text and tokens");
    request.tokens = NULL;
    assert_refused(self, &request, MOERUN_UNSUPPORTED, "takes ids only");
}

static void a_bad_sampling_setting_is_refused_by_name(void **state)
{
    fixture *self = *state;
    static const moerun_bias OUTSIDE = {-1, 1};
    const struct {
        moerun_sampling sampling;
        const char *words;
    } cases[] = {
        {{.temperature = -1}, "temperature is -1"},
        {{.temperature = NAN}, "temperature is nan"},
        {{.top_p = 1.5F}, "top_p is 1.5"},
        {{.min_p = 2}, "min_p is 2"},
        {{.top_k = -3}, "top_k is -3"},
        {{.repetition_penalty = -1}, "repetition_penalty"},
        {{.presence_penalty = INFINITY}, "presence_penalty"},
        {{.biases = &OUTSIDE, .bias_count = 1}, "token id -1"},
        {{.biases = &OUTSIDE, .bias_count = MOERUN_MAX_BIASES + 1}, "limit of 1023"},
        {{.bias_count = 1}, "biases is NULL"},
    };
    for (size_t index = 0; index < MOEC_COUNT(cases); index++) {
        self->clients[0].sampling = cases[index].sampling;
        self->clients[0].sampling.size = sizeof(moerun_sampling);
        assert_refused(self, &self->clients[0].request, MOERUN_BAD_ARGUMENT, cases[index].words);
    }
    self->clients[1].request.top_logprobs = MOERUN_MAX_TOP_LOGPROBS + 1;
    assert_refused(self, &self->clients[1].request, MOERUN_BAD_ARGUMENT, "top_logprobs is 21");
    self->clients[1].request.top_logprobs = 1;
    self->clients[1].request.no_logprobs = true;
    assert_refused(self, &self->clients[1].request, MOERUN_BAD_ARGUMENT, "both no_logprobs and");
}

static void a_count_of_stops_without_them_is_refused(void **state)
{
    fixture *self = *state;
    moerun_request request = self->clients[0].request;
    request.stop_token_count = 2;
    assert_refused(self, &request, MOERUN_BAD_ARGUMENT, "stop_tokens is NULL, but its count is 2");
    request.stop_token_count = 0;
    request.stop_text_count = 2;
    assert_refused(self, &request, MOERUN_BAD_ARGUMENT, "stop_texts is NULL");
    request.stop_texts = (const char *[]){"end", NULL};
    assert_refused(self, &request, MOERUN_BAD_ARGUMENT, "stop_texts[1] is NULL");
}

static void older_and_newer_structs_work_unless_an_unknown_field_is_set(void **state)
{
    fixture *self = *state;
    struct {
        moerun_request known;
        uint64_t later_field;
    } newer = {self->clients[0].request, 1};
    newer.known.size = sizeof newer;
    assert_refused(self, &newer.known, MOERUN_UNSUPPORTED, "sets a field");
    self->clients[2].request.size = 0;
    assert_refused(self, &self->clients[2].request, MOERUN_BAD_ARGUMENT, "moerun_request.size");
    newer.later_field = 0;
    assert_int_equal(moerun_submit(self->engine, &newer.known, &self->clients[0].id, NULL), 0);

    self->clients[1].request.size = offsetof(moerun_request, score_prompt);
    self->clients[1].request.score_only = true;
    client_submit(&self->clients[1], self->engine);
    assert_int_equal(moerun_run(self->engine, NULL), MOERUN_OK);
    assert_int_equal(self->clients[0].outputs, 20);
    assert_int_equal(self->clients[1].outputs, 20);

    moerun_statistics older = {.size = offsetof(moerun_statistics, pauses), .pauses = 77};
    moerun_read_statistics(self->engine, &older);
    assert_true(older.total_pages > 0);
    assert_int_equal(older.pauses, 77);
}

typedef struct {
    moerun_engine *engine;
    atomic_int *unfinished_threads;
    atomic_int ended;
} caller;

static void count_endings(void *context, const moerun_event *event)
{
    ((caller *)context)->ended += event->kind == MOERUN_EVENT_DONE;
}

enum {
    REQUESTS_A_THREAD = 200
};

static void *submit_and_cancel(void *context)
{
    caller *self = context;
    const int32_t prompt[] = {4, 5, 6};
    moerun_request request = {.size = sizeof request,
                              .tokens = prompt,
                              .token_count = MOEC_COUNT(prompt),
                              .on_event = count_endings,
                              .context = self,
                              .max_tokens = 6};
    for (int index = 0; index < REQUESTS_A_THREAD; index++) {
        moerun_request_id id = 0;
        moerun_submit(self->engine, &request, &id, NULL);
        sched_yield();
        if (index % 3 == 0)
            moerun_cancel(self->engine, id);
        statistics_of(self->engine);
    }
    --*self->unfinished_threads;
    moerun_wake(self->engine);
    return NULL;
}

static void other_threads_can_submit_and_cancel_while_one_steps(void **state)
{
    fixture *self = *state;
    atomic_int unfinished_threads = THREADS;
    caller callers[THREADS];
    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++) {
        callers[index] = (caller){self->engine, &unfinished_threads};
        pthread_create(&threads[index], NULL, submit_and_cancel, &callers[index]);
    }
    while (unfinished_threads > 0) {
        if (moerun_has_work(self->engine, -1))
            assert_int_equal(moerun_step(self->engine, NULL), MOERUN_OK);
    }
    assert_int_equal(moerun_run(self->engine, NULL), MOERUN_OK);
    for (int index = 0; index < THREADS; index++) {
        pthread_join(threads[index], NULL);
        assert_int_equal(callers[index].ended, REQUESTS_A_THREAD);
    }
    assert_int_equal(statistics_of(self->engine).used_pages, 0);
    assert_false(moerun_has_work(self->engine, 1));
}

static void sampled_steps_give_each_kernels_bytes_and_time(void **state)
{
    fixture *self = *state;
    assert_int_equal(moerun_sample_steps(self->engine, 4, true, NULL), MOERUN_OK);
    /* Two equal sequences choose one expert between them. */
    client_prepare(&self->clients[1], &self->plan, 0, 30, 20);
    client_submit(&self->clients[0], self->engine);
    client_submit(&self->clients[1], self->engine);
    assert_int_equal(moerun_run(self->engine, NULL), MOERUN_OK);

    double body_bytes = MOCK_BODY_BYTES + MOCK_EXPERT_BYTES + 2 * WINDOW * MOCK_KEY_BYTES;
    moerun_step_profile steps = {.size = sizeof steps};
    moerun_read_step_profile(self->engine, MOERUN_PHASE_DECODE, &steps);
    assert_int_equal(steps.steps, 5);
    assert_float_equal(steps.tokens_per_step, 2, 0);
    assert_float_equal(steps.bytes_per_step, (body_bytes + MOCK_HEAD_BYTES), 0);
    assert_float_equal(steps.experts_per_layer, 1, 0);
    assert_float_equal(steps.uniform_experts_per_layer, 1.875, 1e-6);

    moerun_kernel_profile kernel = {.size = sizeof kernel};
    assert_true(moerun_read_kernel_profile(self->engine, MOERUN_PHASE_DECODE, 0, &kernel));
    assert_string_equal(kernel.name, "body");
    assert_float_equal(kernel.bytes_per_launch, body_bytes, 0);
    assert_int_equal(lround(kernel.seconds_per_launch * 1e9), MOCK_BODY_NANOSECONDS);
    assert_true(moerun_read_kernel_profile(self->engine, MOERUN_PHASE_PREFILL, 1, &kernel));
    assert_string_equal(kernel.name, "head");
    assert_int_equal(lround(kernel.seconds_per_launch * 1e9), MOCK_HEAD_NANOSECONDS);
    assert_false(moerun_read_kernel_profile(self->engine, MOERUN_PHASE_DECODE, 2, &kernel));

    moerun_statistics statistics = statistics_of(self->engine);
    assert_int_equal(statistics.prefill_tokens, 60);
    assert_int_equal(statistics.decode_tokens, 38);
    assert_int_equal(statistics.output_tokens, 40);
}

static void a_prompt_only_fills_the_cache_before_its_last_row_unless_it_is_timed(void **state)
{
    fixture *self = *state;
    client_prepare(&self->clients[0], &self->plan, 0, 100, 5);
    client_submit(&self->clients[0], self->engine);
    assert_int_equal(moerun_run(self->engine, NULL), MOERUN_OK);
    assert_int_equal(self->log.cache_only_rows, 99);

    assert_int_equal(moerun_sample_steps(self->engine, 1, true, NULL), MOERUN_OK);
    client_submit(&self->clients[1], self->engine);
    assert_int_equal(moerun_run(self->engine, NULL), MOERUN_OK);
    assert_int_equal(self->log.cache_only_rows, 99);
}

#define WITH_ENGINE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_ENGINE(a_device_error_at_any_call_reaches_every_request),
        WITH_ENGINE(nan_logits_fail_only_their_own_request),
        WITH_ENGINE(unloading_ends_running_and_waiting_requests_as_cancelled),
        WITH_ENGINE(a_bad_prompt_is_refused_with_its_cause),
        WITH_ENGINE(a_bad_sampling_setting_is_refused_by_name),
        WITH_ENGINE(a_count_of_stops_without_them_is_refused),
        WITH_ENGINE(older_and_newer_structs_work_unless_an_unknown_field_is_set),
        WITH_ENGINE(other_threads_can_submit_and_cancel_while_one_steps),
        WITH_ENGINE(sampled_steps_give_each_kernels_bytes_and_time),
        WITH_ENGINE(a_prompt_only_fills_the_cache_before_its_last_row_unless_it_is_timed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
