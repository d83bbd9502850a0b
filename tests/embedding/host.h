/* What a host program does with the library. Nothing here asserts, so any thread may use it. */
#ifndef MOEC_TESTS_EMBEDDING_HOST_H
#define MOEC_TESTS_EMBEDDING_HOST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>

#include <moerun.h>

#include <cmocka.h>

enum {
    REPLY_TOKENS = 6
};

typedef struct {
    int32_t tokens[REPLY_TOKENS];
    uint32_t count;
    moerun_finish finish;
    atomic_int done_events;
} host_reply;

/* $MOEC_TEST_PLAN, or else the plan that the build made. It must have a chat template. */
const char *host_plan_path(void);

moerun_status host_load(const moerun_plan *plan, moerun_engine **out_engine, moerun_error *err);

/* A greedy chat request, whose prompt depends on `number`. `out_reply` starts from {0}. */
moerun_status host_submit(moerun_engine *engine, int number, host_reply *out_reply,
                          moerun_request_id *out_id);

/* Loads, answers prompt `number`, and unloads. */
moerun_status host_answer(const moerun_plan *plan, int number, host_reply *out_reply,
                          moerun_error *err);

/* Whether both are whole and have the same tokens. */
bool host_replies_agree(const host_reply *first, const host_reply *second);

#endif
