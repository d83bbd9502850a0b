#include "runtime/engine/interface/model.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/engine/interface/boundary.h"
#include "runtime/executor/sizing.h"

const char *moerun_version(void)
{
    return MOEC_VERSION;
}

static void describe(moerun_plan *plan)
{
    const call_syntax *calls = plan->chat ? chat_call_syntax(plan->chat) : NULL;
    const plan_file *file = plan->file;
    memcpy(plan->target, file->header.target, sizeof file->header.target);
    plan->info = (moerun_plan_info){
        .name = file->strings + file->model->name,
        .target = plan->target,
        .vocabulary = file->model->vocabulary,
        .max_context = file->model->max_context,
        .max_sequences = sizing_most_sequences(file),
        .moe_layers = file->model->moe_layers,
        .experts = file->model->experts,
        .experts_per_token = file->model->experts_per_token,
        .weight_bytes = plan_total_weight_bytes(file),
        .has_tokenizer = plan->tokens != NULL,
        .has_chat_template = plan->chat != NULL,
        .random_weights = file->model->random_weights != 0,
        .call_syntax = calls ? calls->id : MOERUN_CALLS_NONE,
        .stop_tokens = file->model->stop_tokens,
        .stop_token_count = file->model->stop_token_count,
        .ranks = split_ranks(&file->split),
        .draft = plan_has_draft_model(file) ? file->strings + file->drafting->name : NULL,
    };
    for (const plan_file *part = file; part; part = part->next)
        plan->info.rank_weight_bytes =
            MOEC_MAX(plan->info.rank_weight_bytes, part->header.weight_bytes);
}

/* A template that this version cannot read still leaves raw text and ids usable. */
static moec_status open_text(moerun_plan *plan, moec_error *err)
{
    const plan_file *file = plan->file;
    moec_error_set(&plan->chat_refusal, "%s: the model has no chat template", file->path);
    if (!file->tokenizer.data)
        return MOEC_OK;
    moec_status status =
        tokenizer_open(file->tokenizer.data, file->tokenizer.size, &plan->tokens, err);
    if (status != MOEC_OK) {
        moec_error_prefix(err, "%s", file->path);
        return status;
    }
    if (file->chat.data && chat_format_open(file->chat.data, file->chat.size, NULL, plan->tokens,
                                            &plan->chat, &plan->chat_refusal) != MOEC_OK)
        moec_error_prefix(&plan->chat_refusal, "%s: the chat template is unusable", file->path);
    return MOEC_OK;
}

/* Takes `file`, also when it fails. */
static moec_status adopt_file(plan_file *file, moerun_plan **out_plan, moec_error *err)
{
    moerun_plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        plan_close(file);
        return moec_out_of_memory(err);
    }
    plan->file = file;
    moec_status status = open_text(plan, err);
    if (status != MOEC_OK) {
        moerun_close(plan);
        return status;
    }
    describe(plan);
    *out_plan = plan;
    return MOEC_OK;
}

moerun_status moerun_open(const char *path, moerun_plan **out_plan, moerun_error *err)
{
    *out_plan = NULL;
    moec_error error;
    plan_file *file = NULL;
    moec_status status = plan_open(path, &file, &error);
    if (status == MOEC_OK)
        status = adopt_file(file, out_plan, &error);
    return boundary_status(status, &error, err);
}

moerun_status moerun_open_descriptor(int descriptor, uint64_t offset, moerun_plan **out_plan,
                                     moerun_error *err)
{
    *out_plan = NULL;
    moec_error error;
    plan_file *file = NULL;
    moec_status status = plan_open_descriptor(descriptor, offset, &file, &error);
    if (status == MOEC_OK)
        status = adopt_file(file, out_plan, &error);
    return boundary_status(status, &error, err);
}

void moerun_close(moerun_plan *plan)
{
    if (!plan)
        return;
    if (plan->chat)
        chat_format_close(plan->chat);
    if (plan->tokens)
        tokenizer_close(plan->tokens);
    if (plan->file)
        plan_close(plan->file);
    free(plan);
}

const moerun_plan_info *moerun_describe_plan(const moerun_plan *plan)
{
    return &plan->info;
}

static moec_status need_tokenizer(const moerun_plan *plan, moec_error *err)
{
    if (plan->tokens)
        return MOEC_OK;
    return moec_fail(err, MOEC_UNSUPPORTED, "%s: the plan has no tokenizer and takes ids only",
                     plan->file->path);
}

static moec_status reopen_chat(moerun_plan *plan, const moerun_chat_options *given, moec_error *err)
{
    moerun_chat_options options;
    MOEC_TRY(boundary_read(given, "moerun_chat_options", &options, sizeof options, err));
    MOEC_TRY(options.chat_template ? need_tokenizer(plan, err) : model_need_chat(plan, err));
    const plan_file *file = plan->file;
    const char *settings = file->chat.data ? (const char *)file->chat.data : "{}";
    size_t size = file->chat.data ? file->chat.size : strlen(settings);
    chat_format *format = NULL;
    MOEC_TRY(chat_format_open(settings, size, &options, plan->tokens, &format, err));
    chat_format_close(plan->chat);
    plan->chat = format;
    describe(plan);
    return MOEC_OK;
}

moerun_status moerun_set_chat_options(moerun_plan *plan, const moerun_chat_options *options,
                                      moerun_error *err)
{
    moec_error error;
    return boundary_status(reopen_chat(plan, options, &error), &error, err);
}

moec_status model_need_chat(const moerun_plan *plan, moec_error *err)
{
    MOEC_TRY(need_tokenizer(plan, err));
    if (plan->chat)
        return MOEC_OK;
    return moec_fail(err, MOEC_UNSUPPORTED, "%s", plan->chat_refusal.message);
}

moec_status model_check_ids(const moerun_plan *plan, const int32_t *ids, size_t count,
                            moec_error *err)
{
    uint32_t vocabulary = plan->file->model->vocabulary;
    for (size_t at = 0; at < count; at++) {
        if (ids[at] < 0 || (uint32_t)ids[at] >= vocabulary)
            return moec_fail(err, MOEC_BAD_ARGUMENT,
                             "token id %d is outside the vocabulary, which is 0 to %u", ids[at],
                             vocabulary - 1);
    }
    return MOEC_OK;
}

moec_status model_encode(const moerun_plan *plan, const char *text, size_t size, unsigned flags,
                         token_list *out_ids, moec_error *err)
{
    MOEC_TRY(need_tokenizer(plan, err));
    if (flags & ~(unsigned)(MOERUN_ADD_FRAMING | MOERUN_PLAIN_TEXT))
        return moec_fail(err, MOEC_UNSUPPORTED, "unknown tokenizer flags 0x%x", flags);
    text_range whole = {0, size};
    encode_options options = {
        .add_framing = flags & MOERUN_ADD_FRAMING,
        .plain_ranges = &whole,
        .plain_range_count = flags & MOERUN_PLAIN_TEXT ? 1 : 0,
    };
    return tokenizer_encode(plan->tokens, text, size, &options, out_ids, err);
}

moec_status model_encode_chat(const moerun_plan *plan, const char *request, size_t size,
                              token_list *out_ids, moec_error *err)
{
    MOEC_TRY(model_need_chat(plan, err));
    return chat_prompt(plan->chat, request, size, out_ids, err);
}

static void hand_over(moec_status status, token_list *ids, int32_t **out_ids, size_t *out_count)
{
    if (status != MOEC_OK) {
        token_list_free(ids);
        *ids = (token_list){0};
    }
    *out_ids = ids->ids;
    *out_count = ids->count;
}

moerun_status moerun_tokenize(const moerun_plan *plan, const char *text, size_t size,
                              unsigned flags, int32_t **out_ids, size_t *out_count,
                              moerun_error *err)
{
    moec_error error;
    token_list ids = {0};
    moec_status status = model_encode(plan, text, size, flags, &ids, &error);
    hand_over(status, &ids, out_ids, out_count);
    return boundary_status(status, &error, err);
}

moerun_status moerun_tokenize_chat(const moerun_plan *plan, const char *request, size_t size,
                                   int32_t **out_ids, size_t *out_count, moerun_error *err)
{
    moec_error error;
    token_list ids = {0};
    moec_status status = model_encode_chat(plan, request, size, &ids, &error);
    hand_over(status, &ids, out_ids, out_count);
    return boundary_status(status, &error, err);
}

static moec_status decode(const moerun_plan *plan, const int32_t *ids, size_t count,
                          moec_bytes *out_text, moec_error *err)
{
    MOEC_TRY(need_tokenizer(plan, err));
    MOEC_TRY(model_check_ids(plan, ids, count, err));
    text_stream stream = text_stream_start(plan->tokens, false);
    bytes_append_text(out_text, "");
    for (size_t at = 0; at < count; at++)
        text_stream_push(&stream, ids[at], out_text);
    text_stream_finish(&stream, out_text);
    return bytes_check(out_text, err);
}

moerun_status moerun_detokenize(const moerun_plan *plan, const int32_t *ids, size_t count,
                                char **out_text, size_t *out_size, moerun_error *err)
{
    moec_error error;
    moec_bytes text = {0};
    moec_status status = decode(plan, ids, count, &text, &error);
    if (status != MOEC_OK)
        bytes_free(&text);
    *out_text = text.data;
    *out_size = text.size;
    return boundary_status(status, &error, err);
}

void moerun_free(void *result)
{
    free(result);
}

const char *moerun_token_bytes(const moerun_plan *plan, int32_t id, size_t *out_size)
{
    *out_size = 0;
    return plan->tokens ? tokenizer_token_bytes(plan->tokens, id, out_size) : "";
}

bool moerun_token_is_special(const moerun_plan *plan, int32_t id)
{
    return plan->tokens && tokenizer_is_special(plan->tokens, id);
}

int32_t moerun_find_token(const moerun_plan *plan, const char *spelling)
{
    return plan->tokens ? tokenizer_find_added(plan->tokens, spelling) : -1;
}
