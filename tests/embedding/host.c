#include "tests/embedding/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *host_plan_path(void)
{
    const char *path = getenv("MOEC_TEST_PLAN");
    return path ? path : SMALL_PLAN;
}

moerun_status host_load(const moerun_plan *plan, moerun_engine **out_engine, moerun_error *err)
{
    moerun_load_options options = {.size = sizeof options, .threads = 2};
    return moerun_load(plan, &options, out_engine, err);
}

static void record(void *context, const moerun_event *event)
{
    host_reply *reply = context;
    if (event->kind == MOERUN_EVENT_TOKEN)
        reply->tokens[reply->count++] = event->token;
    if (event->kind == MOERUN_EVENT_DONE) {
        reply->finish = event->finish;
        reply->done_events++;
    }
}

moerun_status host_submit(moerun_engine *engine, int number, host_reply *out_reply,
                          moerun_request_id *out_id)
{
    char chat[80];
    snprintf(chat, sizeof chat, "{\"messages\": [{\"role\": \"user\", \"content\": \"%d\"}]}",
             number);
    moerun_sampling greedy = {.size = sizeof greedy};
    moerun_request request = {
        .size = sizeof request,
        .chat = chat,
        .on_event = record,
        .context = out_reply,
        .sampling = &greedy,
        .max_tokens = REPLY_TOKENS,
        .ignore_stop_tokens = true,
    };
    return moerun_submit(engine, &request, out_id, NULL);
}

moerun_status host_answer(const moerun_plan *plan, int number, host_reply *out_reply,
                          moerun_error *err)
{
    moerun_engine *engine = NULL;
    moerun_status status = host_load(plan, &engine, err);
    if (status == MOERUN_OK)
        status = host_submit(engine, number, out_reply, NULL);
    if (status == MOERUN_OK)
        status = moerun_run(engine, err);
    moerun_unload(engine);
    return status;
}

bool host_replies_agree(const host_reply *first, const host_reply *second)
{
    return first->count == REPLY_TOKENS && second->count == REPLY_TOKENS &&
           memcmp(first->tokens, second->tokens, sizeof first->tokens) == 0;
}
