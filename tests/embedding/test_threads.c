/* The thread rules of moerun.h hold. tests/embedding/check runs this under ThreadSanitizer. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "tests/embedding/host.h"

enum {
    CALLERS = 4,
    REQUESTS_EACH = 12,
    CANCEL_EVERY = 3,
};

typedef struct {
    moerun_plan *plan;
    moerun_engine *engine;
    int number;
    bool went_well;
    host_reply replies[REQUESTS_EACH];
} caller;

static atomic_bool stopping;

static void *step_until_stopped(void *engine)
{
    while (!stopping)
        if (moerun_has_work(engine, -1) && moerun_step(engine, NULL) != MOERUN_OK)
            break;
    return NULL;
}

static bool text_survives(const moerun_plan *plan)
{
    int32_t *ids = NULL;
    char *text = NULL;
    size_t size = 0;
    bool survives = moerun_tokenize(plan, "Hi there", 8, 0, &ids, &size, NULL) == MOERUN_OK &&
                    moerun_detokenize(plan, ids, size, &text, &size, NULL) == MOERUN_OK &&
                    strcmp(text, "Hi there") == 0;
    moerun_free(ids);
    moerun_free(text);
    return survives;
}

static void *make_requests(void *argument)
{
    caller *self = argument;
    self->went_well = true;
    for (int index = 0; index < REQUESTS_EACH && self->went_well; index++) {
        host_reply *reply = &self->replies[index];
        moerun_request_id id = 0;
        self->went_well = host_submit(self->engine, self->number, reply, &id) == MOERUN_OK &&
                          text_survives(self->plan);
        if (index % CANCEL_EVERY == 0)
            moerun_cancel(self->engine, id);
        while (self->went_well && reply->done_events == 0) {
            moerun_statistics statistics = {.size = sizeof statistics};
            moerun_read_statistics(self->engine, &statistics);
            self->went_well = statistics.running <= CALLERS;
            usleep(100);
        }
    }
    return NULL;
}

/* Even callers share the given plan, and odd ones open it again. */
static void *use_own_engine(void *argument)
{
    caller *self = argument;
    moerun_plan *own = NULL;
    self->went_well =
        (self->number % 2 == 0 || moerun_open(host_plan_path(), &own, NULL) == MOERUN_OK) &&
        host_answer(own ? own : self->plan, self->number, &self->replies[1], NULL) == MOERUN_OK &&
        moerun_verify(self->plan, NULL, NULL, NULL, NULL) == MOERUN_OK;
    moerun_close(own);
    return NULL;
}

static void run_callers(void *(*work)(void *), moerun_plan *plan, moerun_engine *engine,
                        caller *out_callers)
{
    pthread_t threads[CALLERS];
    for (int number = 0; number < CALLERS; number++) {
        out_callers[number] = (caller){plan, engine, number};
        assert_int_equal(pthread_create(&threads[number], NULL, work, &out_callers[number]), 0);
    }
    for (int number = 0; number < CALLERS; number++)
        assert_int_equal(pthread_join(threads[number], NULL), 0);
}

static void expect_lone_answer(const caller *self, int index)
{
    host_reply alone = {0};
    assert_true(self->went_well);
    assert_int_equal(host_answer(self->plan, self->number, &alone, NULL), MOERUN_OK);
    assert_true(host_replies_agree(&self->replies[index], &alone));
}

static void callers_of_one_engine_each_get_their_own_answers(void **state)
{
    moerun_engine *engine = NULL;
    assert_int_equal(host_load(*state, &engine, NULL), MOERUN_OK);
    pthread_t stepper;
    caller callers[CALLERS];
    assert_int_equal(pthread_create(&stepper, NULL, step_until_stopped, engine), 0);
    run_callers(make_requests, *state, engine, callers);
    stopping = true;
    moerun_wake(engine);
    assert_int_equal(pthread_join(stepper, NULL), 0);
    moerun_unload(engine);
    for (const caller *each = callers; each < callers + CALLERS; each++) {
        expect_lone_answer(each, 1);
        for (int index = 0; index < REQUESTS_EACH; index++) {
            const host_reply *reply = &each->replies[index];
            assert_int_equal(reply->done_events, 1);
            assert_true(host_replies_agree(reply, &each->replies[1]) ||
                        (index % CANCEL_EVERY == 0 && reply->finish == MOERUN_FINISH_CANCELLED));
        }
    }
}

static void several_plans_and_engines_work_at_once(void **state)
{
    caller callers[CALLERS];
    run_callers(use_own_engine, *state, NULL, callers);
    for (int number = 0; number < CALLERS; number++)
        expect_lone_answer(&callers[number], 1);
}

static int open_plan(void **state)
{
    return (int)moerun_open(host_plan_path(), (moerun_plan **)state, NULL);
}

static int close_plan(void **state)
{
    moerun_close(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(callers_of_one_engine_each_get_their_own_answers),
        cmocka_unit_test(several_plans_and_engines_work_at_once),
    };
    return cmocka_run_group_tests(tests, open_plan, close_plan);
}
