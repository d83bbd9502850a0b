/* Collects the events of one turn in the terminal. Start from {0}. */
#ifndef MOEC_COMMANDS_REPLY_H
#define MOEC_COMMANDS_REPLY_H

#include "runtime/base/json.h"
#include "runtime/include/moerun.h"

typedef struct {
    moec_bytes content;
    moec_bytes reasoning;
    moec_bytes token_ids; /* int32_t */
    uint32_t prompt_tokens;
    uint32_t output_tokens;
    uint32_t verify_steps;
    uint32_t drafted_tokens;
    uint32_t accepted_tokens;
    double first_token_at;
    double last_token_at;
    bool has_call;
    bool is_done;
    moerun_finish finish;
    moec_status status;
    moec_error cause;
} reply;

void reply_take(reply *self, const moerun_event *event);
void reply_free(reply *self);

/* The request's own error, or running out of memory while collecting. */
MOEC_MUST_USE moec_status reply_check(const reply *self, moec_error *err);

/* As OpenAI spells it. */
const char *reply_finish_reason(const reply *self);
cJSON *reply_token_ids(const reply *self);

/* A JSON string, or null for no text. */
cJSON *text_or_null(const moec_bytes *text);

#endif
