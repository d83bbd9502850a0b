/* OpenAI's chat completions: the settings in a request, and the response. */
#ifndef MOEC_CLI_OPENAI_H
#define MOEC_CLI_OPENAI_H

#include "runtime/cli/reply.h"

/* Fill it with the defaults first. */
typedef struct {
    moerun_sampling sampling; /* Its biases point into `biases`. */
    moec_bytes biases;
    uint32_t max_tokens;
    uint32_t top_logprobs;
    bool logprobs;
    bool ignore_stop_tokens;
    bool return_token_ids;
} openai_settings;

/* Refuses, by name, a parameter that would change the answer and is not supported. */
MOEC_MUST_USE moec_status openai_read_settings(const cJSON *request, openai_settings *settings,
                                               moec_error *err);

/* An entry of logprobs.content, from a TOKEN event. */
cJSON *openai_logprob(const moerun_plan *plan, const moerun_event *event);

/* `number` makes the ids. Takes `logprobs`, an array of openai_logprob or NULL. */
cJSON *openai_response(const char *model, size_t number, const reply *answer,
                       const openai_settings *settings, cJSON *logprobs);
cJSON *openai_error(moec_status status, const char *message);

#endif
