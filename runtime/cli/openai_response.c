#include <math.h>
#include <stdio.h>
#include <time.h>

#include "runtime/cli/openai.h"

/* JSON has no infinity; OpenAI writes this for a token that is as good as impossible. */
static const double LOWEST_LOGPROB = -9999;

static cJSON *describe_token(const moerun_plan *plan, int32_t token, float logprob)
{
    cJSON *entry = cJSON_CreateObject();
    char *text = NULL;
    size_t size = 0;
    moerun_detokenize(plan, &token, 1, &text, &size, NULL);
    cJSON_AddItemToObject(entry, "token", json_create_text(text, size));
    moerun_free(text);
    cJSON_AddNumberToObject(entry, "logprob", fmax(logprob, LOWEST_LOGPROB));
    cJSON *bytes = cJSON_AddArrayToObject(entry, "bytes");
    const char *spelling = moerun_token_bytes(plan, token, &size);
    for (size_t at = 0; at < size; at++)
        cJSON_AddItemToArray(bytes, cJSON_CreateNumber((unsigned char)spelling[at]));
    return entry;
}

cJSON *openai_logprob(const moerun_plan *plan, const moerun_event *event)
{
    cJSON *entry = describe_token(plan, event->token, event->logprob);
    cJSON *top = cJSON_AddArrayToObject(entry, "top_logprobs");
    for (uint32_t rank = 0; rank < event->top_count; rank++)
        cJSON_AddItemToArray(
            top, describe_token(plan, event->top_tokens[rank], event->top_logprobs[rank]));
    return entry;
}

static cJSON *describe_text(const moec_bytes *text)
{
    return json_create_text(bytes_text(text), text->size);
}

static cJSON *describe_call(const tool_call *call, size_t number, size_t index)
{
    char id[64];
    snprintf(id, sizeof id, "call_%zu_%zu", number, index);
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddStringToObject(entry, "id", id);
    cJSON_AddStringToObject(entry, "type", "function");
    cJSON *function = cJSON_AddObjectToObject(entry, "function");
    cJSON_AddItemToObject(function, "name", describe_text(&call->name));
    cJSON_AddItemToObject(function, "arguments", describe_text(&call->arguments));
    return entry;
}

static cJSON *describe_message(const reply *answer, size_t number)
{
    size_t call_count = reply_call_count(answer);
    cJSON *message = cJSON_CreateObject();
    cJSON_AddStringToObject(message, "role", "assistant");
    cJSON_AddItemToObject(message, "content",
                          call_count ? text_or_null(&answer->content)
                                     : describe_text(&answer->content));
    cJSON_AddItemToObject(message, "reasoning", text_or_null(&answer->reasoning));
    cJSON *calls = call_count ? cJSON_AddArrayToObject(message, "tool_calls") : NULL;
    for (size_t index = 0; index < call_count; index++)
        cJSON_AddItemToArray(calls, describe_call(reply_call(answer, index), number, index));
    return message;
}

cJSON *openai_response(const char *model, size_t number, const reply *answer,
                       const openai_settings *settings, cJSON *logprobs)
{
    cJSON *choice = cJSON_CreateObject();
    cJSON_AddNumberToObject(choice, "index", 0);
    cJSON_AddItemToObject(choice, "message", describe_message(answer, number));
    if (logprobs)
        cJSON_AddItemToObject(cJSON_AddObjectToObject(choice, "logprobs"), "content", logprobs);
    else
        cJSON_AddNullToObject(choice, "logprobs");
    cJSON_AddStringToObject(choice, "finish_reason", reply_finish_reason(answer));
    if (settings->return_token_ids)
        cJSON_AddItemToObject(choice, "token_ids", reply_token_ids(answer));

    char id[64];
    snprintf(id, sizeof id, "chatcmpl-%zu", number);
    cJSON *root = cJSON_CreateObject();
    cJSON_AddStringToObject(root, "id", id);
    cJSON_AddStringToObject(root, "object", "chat.completion");
    cJSON_AddNumberToObject(root, "created", (double)time(NULL));
    cJSON_AddStringToObject(root, "model", model);
    cJSON_AddItemToArray(cJSON_AddArrayToObject(root, "choices"), choice);
    cJSON *usage = cJSON_AddObjectToObject(root, "usage");
    cJSON_AddNumberToObject(usage, "prompt_tokens", answer->prompt_tokens);
    cJSON_AddNumberToObject(usage, "completion_tokens", answer->output_tokens);
    cJSON_AddNumberToObject(usage, "total_tokens", answer->prompt_tokens + answer->output_tokens);
    return root;
}

cJSON *openai_error(moec_status status, const char *message)
{
    bool is_request_at_fault =
        status == MOEC_BAD_ARGUMENT || status == MOEC_BAD_INPUT || status == MOEC_TOO_LONG;
    cJSON *root = cJSON_CreateObject();
    cJSON *error = cJSON_AddObjectToObject(root, "error");
    cJSON_AddStringToObject(error, "message", message);
    cJSON_AddStringToObject(error, "type",
                            is_request_at_fault ? "invalid_request_error" : "server_error");
    cJSON_AddNullToObject(error, "param");
    if (status == MOEC_TOO_LONG)
        cJSON_AddStringToObject(error, "code", "context_length_exceeded");
    else
        cJSON_AddNullToObject(error, "code");
    return root;
}
