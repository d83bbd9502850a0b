/* Opening a plan's chat section. */
#include "runtime/chat/format.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/json.h"

static void find_marker_tokens(chat_format *format)
{
    const tokenizer *tokens = format->tokens;
    format->harmony = (harmony_tokens){
        .start = tokenizer_find_added(tokens, "<|start|>"),
        .channel = tokenizer_find_added(tokens, "<|channel|>"),
        .message = tokenizer_find_added(tokens, "<|message|>"),
        .end = tokenizer_find_added(tokens, "<|end|>"),
        .call = tokenizer_find_added(tokens, "<|call|>"),
        .done = tokenizer_find_added(tokens, "<|return|>"),
    };
    const harmony_tokens *harmony = &format->harmony;
    format->usual.is_harmony =
        harmony->start >= 0 && harmony->channel >= 0 && harmony->message >= 0 && harmony->end >= 0;
    format->for_tools.is_harmony = format->usual.is_harmony;

    format->think_open = tokenizer_find_added(tokens, "<think>");
    format->think_close = tokenizer_find_added(tokens, "</think>");
    if (format->think_open < 0 || format->think_close < 0) {
        format->think_open = -1;
        format->think_close = -1;
    }
    format->call_open = tokenizer_find_added(tokens, CALL_OPENING_TAG);
    format->call_close = tokenizer_find_added(tokens, CALL_CLOSING_TAG);
}

/* Every <tag> in `text` that is one token. Other added tokens, such as runs of spaces, are
 * ordinary vocabulary. */
static moec_status add_markers(chat_format *format, const char *text, moec_error *err)
{
    for (const char *tag = strchr(text, '<'); tag; tag = strchr(tag + 1, '<')) {
        char spelling[64] = {0};
        size_t size = strcspn(tag + 1, "<>") + 2;
        if (size >= sizeof spelling || tag[size - 1] != '>')
            continue;
        memcpy(spelling, tag, size);
        int32_t id = tokenizer_find_added(format->tokens, spelling);
        if (id >= 0 && !tokenizer_is_special(format->tokens, id))
            MOEC_TRY(token_list_append(&format->markers, id, err));
    }
    return MOEC_OK;
}

jinja_value chat_base_variables(jinja_run *run, const chat_format *format)
{
    jinja_value variables = jinja_collection(JINJA_DICT, (jinja_list){0});
    moec_error why;
    if (format->variables.size > 0 &&
        jinja_from_json(run, format->variables.data, format->variables.size, false, &variables,
                        &why) != MOEC_OK)
        jinja_fail(run, "the plan's variables: %s", why.message);
    if (variables.kind != JINJA_DICT)
        variables = jinja_collection(JINJA_DICT, (jinja_list){0});
    chat_put(run, &variables, "add_generation_prompt", jinja_boolean(true));
    chat_put(run, &variables, "documents", jinja_none());
    return variables;
}

static moec_status open_dialect(chat_format *format, const cJSON *stored, chat_dialect *dialect,
                                moec_error *err)
{
    if (!cJSON_IsString(stored))
        return moec_fail(err, MOEC_BAD_PLAN, "it is missing or not a string");
    moec_bytes source = {0};
    json_text(stored->valuestring, &source);
    moec_status status = bytes_check(&source, err);
    if (status == MOEC_OK)
        status = jinja_parse(bytes_text(&source), source.size, &dialect->parsed, err);
    if (status == MOEC_OK)
        status = add_markers(format, bytes_text(&source), err);
    bytes_free(&source);
    return status == MOEC_OK ? chat_probe(format, dialect, err) : status;
}

static moec_status read_settings(chat_format *format, const cJSON *settings, moec_error *err)
{
    const cJSON *variables = json_member(settings, "variables");
    if (cJSON_IsObject(variables))
        json_print(variables, &format->variables);
    MOEC_TRY(bytes_check(&format->variables, err));
    MOEC_TRY(add_markers(format, "<think></think>", err));
    MOEC_TRY(open_dialect(format, json_member(settings, "template"), &format->usual, err));
    const cJSON *for_tools = json_member(settings, "tool_template");
    return for_tools ? open_dialect(format, for_tools, &format->for_tools, err) : MOEC_OK;
}

static bool default_prompt_ends_in_thought(const chat_format *format)
{
    static const char request[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}";
    token_list ids = {0};
    moec_error ignored; /* A template that fails here says so to the first real request. */
    bool in_thought = format->think_open >= 0 &&
                      chat_prompt(format, request, sizeof request - 1, &ids, &ignored) == MOEC_OK &&
                      chat_ends_in_thought(format, ids.ids, ids.count);
    token_list_free(&ids);
    return in_thought;
}

moec_status chat_format_open(const char *settings, size_t size, const tokenizer *tokens,
                             chat_format **out_format, moec_error *err)
{
    *out_format = NULL;
    chat_format *format = calloc(1, sizeof *format);
    if (!format)
        return moec_out_of_memory(err);
    format->tokens = tokens;
    find_marker_tokens(format);

    cJSON *root = NULL;
    moec_status status = json_parse(settings, size, &root, err);
    if (status == MOEC_OK)
        status = read_settings(format, root, err);
    cJSON_Delete(root);
    if (status != MOEC_OK) {
        chat_format_close(format);
        moec_error_prefix(err, "the plan's chat template");
        return status == MOEC_BAD_INPUT ? MOEC_BAD_PLAN : status;
    }
    format->starts_in_thought = default_prompt_ends_in_thought(format);
    *out_format = format;
    return MOEC_OK;
}

void chat_format_close(chat_format *format)
{
    if (!format)
        return;
    jinja_template_free(format->usual.parsed);
    jinja_template_free(format->for_tools.parsed);
    bytes_free(&format->variables);
    token_list_free(&format->markers);
    free(format);
}
