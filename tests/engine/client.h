/* One request to the mock model, which checks each of its events against the model run alone. */
#ifndef MOEC_TESTS_ENGINE_CLIENT_H
#define MOEC_TESTS_ENGINE_CLIENT_H

#include "tests/engine/mock.h"

enum {
    CLIENT_MOST_TOKENS = 2048
};

/* Not to be moved once prepared. */
typedef struct {
    const mock_plan *plan;
    moerun_request request;
    moerun_sampling sampling;
    moerun_bias bias;
    moerun_request_id id;
    int32_t tokens[CLIENT_MOST_TOKENS];
    uint32_t outputs;
    uint32_t masks;
    uint32_t scores;
    uint32_t cached_tokens;
    uint32_t drafted_tokens;
    uint32_t accepted_tokens;
    int done_count;
    moerun_finish finish;
    moerun_status status;
    char message[128];
} client;

/* A random prompt, with stop tokens ignored. Change `request` and `sampling` before submitting. */
void client_prepare(client *self, const mock_plan *plan, uint32_t seed, uint32_t prompt_tokens,
                    uint32_t max_tokens);
/* Starts the prompt with up to `count` tokens of another's prompt and answer. Returns how many. */
uint32_t client_share(client *self, const client *other, uint32_t count);
/* For `request.mask`, with the client as its context: a third of the tokens, chosen by the last. */
moerun_status client_mask(void *context, const moerun_mask *mask, moerun_error *err);
void client_submit(client *self, moerun_engine *engine);

moerun_statistics statistics_of(moerun_engine *engine);

#endif
