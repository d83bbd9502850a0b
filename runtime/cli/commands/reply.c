#include "runtime/cli/commands/reply.h"

#include "runtime/base/units.h"

void reply_take(reply *self, const moerun_event *event)
{
    self->prompt_tokens = event->prompt_tokens;
    self->output_tokens = event->output_tokens;
    self->verify_steps = event->verify_steps;
    self->drafted_tokens = event->drafted_tokens;
    self->accepted_tokens = event->accepted_tokens;
    switch (event->kind) {
    case MOERUN_EVENT_TOKEN:
        bytes_append(&self->token_ids, &event->token, sizeof event->token);
        self->last_token_at = monotonic_seconds();
        if (event->output_tokens == 1)
            self->first_token_at = self->last_token_at;
        break;
    case MOERUN_EVENT_CONTENT:
        bytes_append(&self->content, event->text, event->text_size);
        break;
    case MOERUN_EVENT_REASONING:
        bytes_append(&self->reasoning, event->text, event->text_size);
        break;
    case MOERUN_EVENT_TOOL_NAME:
        self->has_call = true;
        break;
    case MOERUN_EVENT_DONE:
        self->is_done = true;
        self->finish = event->finish;
        if (event->status != MOERUN_OK)
            self->status = moec_fail(&self->cause, event->status, "%s", event->message);
        break;
    default:
        break;
    }
}

void reply_free(reply *self)
{
    bytes_free(&self->content);
    bytes_free(&self->reasoning);
    bytes_free(&self->token_ids);
}

moec_status reply_check(const reply *self, moec_error *err)
{
    if (self->status != MOEC_OK)
        return moec_fail(err, self->status, "%s", self->cause.message);
    MOEC_TRY(bytes_check(&self->content, err));
    MOEC_TRY(bytes_check(&self->reasoning, err));
    return bytes_check(&self->token_ids, err);
}

const char *reply_finish_reason(const reply *self)
{
    if (self->finish == MOERUN_FINISH_LENGTH)
        return "length";
    if (self->finish == MOERUN_FINISH_CANCELLED)
        return "cancelled";
    return self->has_call ? "tool_calls" : "stop";
}

cJSON *reply_token_ids(const reply *self)
{
    int count = (int)(self->token_ids.size / sizeof(int32_t));
    return count ? cJSON_CreateIntArray((const int *)self->token_ids.data, count)
                 : cJSON_CreateArray();
}

cJSON *text_or_null(const moec_bytes *text)
{
    return text->size ? json_create_text(text->data, text->size) : cJSON_CreateNull();
}
