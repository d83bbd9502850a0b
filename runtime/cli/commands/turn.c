#include "runtime/cli/commands/turn.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/allocation.h"

moec_status turn_check_plan(const program *self, moec_error *err)
{
    const char *system = self->options.system;
    if (system)
        MOEC_TRY(check_utf8("--system", system, strlen(system), err));
    if (!self->info->has_tokenizer)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "%s: the plan has no tokenizer and takes ids only; use bench, or score "
                         "--tokens",
                         self->options.plan);
    if (self->options.raw || self->info->has_chat_template)
        return MOEC_OK;
    prompt_ids none = {0};
    moerun_error reason = {0};
    moerun_tokenize_chat(self->plan, "", 0, &none.ids, &none.count, &reason);
    return moec_fail(err, MOEC_UNSUPPORTED, "%s; use --raw to continue a text", reason.message);
}

static void add_message(cJSON *conversation, const char *role, const char *text, size_t size)
{
    cJSON *message = cJSON_CreateObject();
    cJSON_AddStringToObject(message, "role", role);
    cJSON_AddItemToObject(message, "content", json_create_text(text, size));
    cJSON_AddItemToArray(cJSON_GetObjectItem(conversation, "messages"), message);
}

cJSON *conversation_start(const cli_options *options)
{
    cJSON *conversation = cJSON_CreateObject();
    cJSON_AddArrayToObject(conversation, "messages");
    if (options->system)
        add_message(conversation, "system", options->system, strlen(options->system));
    if (options->reasoning_effort)
        cJSON_AddStringToObject(conversation, "reasoning_effort", options->reasoning_effort);
    return conversation;
}

void conversation_add(cJSON *conversation, const char *role, const moec_bytes *text)
{
    add_message(conversation, role, bytes_text(text), text->size);
}

void conversation_drop_last(cJSON *conversation)
{
    cJSON *messages = cJSON_GetObjectItem(conversation, "messages");
    cJSON_DeleteItemFromArray(messages, cJSON_GetArraySize(messages) - 1);
}

moec_status turn_prompt(program *self, cJSON *conversation, const moec_bytes *text,
                        prompt_ids *out_prompt, moec_error *err)
{
    conversation_add(conversation, "user", text);
    MOEC_TRY(check_utf8("the prompt", bytes_text(text), text->size, err));
    if (self->options.raw)
        return program_check(self,
                             tokenize_prompt(self->plan, bytes_text(text), text->size,
                                             &out_prompt->ids, &out_prompt->count,
                                             &self->library_error),
                             err);
    /* cJSON leaves out what it has no memory for, which may be a whole message. */
    moec_bytes request = {.failed = allocation_failures() > 0};
    json_print(conversation, &request);
    moec_status status = bytes_check(&request, err);
    if (status == MOEC_OK)
        status = program_check(self,
                               moerun_tokenize_chat(self->plan, request.data, request.size,
                                                    &out_prompt->ids, &out_prompt->count,
                                                    &self->library_error),
                               err);
    bytes_free(&request);
    return status;
}

typedef struct {
    reply *collected;
    reply_guide guide;
    bool is_quiet;
    bool dims_reasoning;
    FILE *open_line; /* The stream whose last line has no end yet, or NULL. */
} printer;

static void end_line(printer *self)
{
    if (self->open_line) {
        fputc('\n', self->open_line);
        fflush(self->open_line);
    }
    self->open_line = NULL;
}

static void print_text(printer *self, const moerun_event *event)
{
    FILE *stream = event->kind == MOERUN_EVENT_REASONING ? stderr : stdout;
    bool dims = stream == stderr && self->dims_reasoning;
    if (self->open_line != stream || event->kind == MOERUN_EVENT_TOOL_NAME)
        end_line(self);
    fputs(dims ? "\033[2m" : "", stream);
    print_model_text(stream, event->text, event->text_size);
    fputs(dims ? "\033[0m" : "", stream);
    fputs(event->kind == MOERUN_EVENT_TOOL_NAME ? " " : "", stream);
    fflush(stream);
    self->open_line = event->text[event->text_size - 1] == '\n' ? NULL : stream;
}

static void on_event(void *context, const moerun_event *event)
{
    printer *self = context;
    reply_take(self->collected, event);
    if (event->text_size > 0 && !self->is_quiet)
        print_text(self, event);
    if (event->kind != MOERUN_EVENT_DONE)
        return;
    end_line(self);
    guide_close(&self->guide);
}

static moec_status print_object(const reply *answer, moec_error *err)
{
    cJSON *root = cJSON_CreateObject();
    cJSON_AddItemToObject(root, "content",
                          json_create_text(bytes_text(&answer->content), answer->content.size));
    cJSON_AddItemToObject(root, "reasoning", text_or_null(&answer->reasoning));
    cJSON_AddItemToObject(root, "token_ids", reply_token_ids(answer));
    cJSON_AddStringToObject(root, "finish_reason", reply_finish_reason(answer));
    cJSON_AddNumberToObject(root, "verify_steps", answer->verify_steps);
    cJSON_AddNumberToObject(root, "drafted_tokens", answer->drafted_tokens);
    cJSON_AddNumberToObject(root, "accepted_tokens", answer->accepted_tokens);
    return print_json(root, err);
}

moec_status turn_answer(program *self, const prompt_ids *prompt, const volatile sig_atomic_t *stop,
                        reply *out_reply, moec_error *err)
{
    printer output = {
        .collected = out_reply,
        .guide.layout = &self->layout,
        .is_quiet = self->options.json,
        .dims_reasoning = isatty(STDERR_FILENO) && !getenv("NO_COLOR"),
    };
    moerun_sampling sampling = program_sampling(self);
    moerun_request request = {
        .size = sizeof request,
        .tokens = prompt->ids,
        .token_count = prompt->count,
        .tokens_are_chat = !self->options.raw,
        .on_event = on_event,
        .context = &output,
        .sampling = &sampling,
        .max_tokens = (uint32_t)self->options.max_tokens.value,
        .mask = self->options.json_schema ? guide_mask : NULL,
        .mask_context = &output.guide,
        .mask_takes_drafts = true,
        .no_logprobs = true,
    };
    moerun_request_id id = 0;
    MOEC_TRY(
        program_check(self, moerun_submit(self->engine, &request, &id, &self->library_error), err));
    while (!out_reply->is_done) {
        if ((stop && *stop) || ferror(stdout))
            moerun_cancel(self->engine, id);
        MOEC_TRY(program_check(self, moerun_step(self->engine, &self->library_error), err));
    }
    MOEC_TRY(reply_check(out_reply, err));
    return self->options.json ? print_object(out_reply, err) : MOEC_OK;
}
