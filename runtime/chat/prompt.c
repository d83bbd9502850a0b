/* A chat request to its prompt: read, normalise, render, encode. */
#include "runtime/chat/format.h"

#include <string.h>

#include "runtime/base/json.h"

enum {
    DESCRIBED_CHARACTERS = 40
};

const char *chat_describe(jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_UNDEFINED)
        return "missing";
    jinja_json_style style = jinja_json_default_style();
    jinja_text text = jinja_to_json(run, value, &style);
    size_t size = jinja_character_offset(run, text, DESCRIBED_CHARACTERS);
    if (size < text.size) {
        text = jinja_cut(text, 0, size);
        jinja_append_literal(run, &text, "...");
    }
    return jinja_c_string(run, text);
}

static void put_extras(jinja_run *run, jinja_value extras, jinja_value *variables)
{
    if (!jinja_is_given(extras))
        return;
    if (extras.kind != JINJA_DICT) {
        jinja_fail(run, "chat_template_kwargs is %s; it must be an object",
                   chat_describe(run, extras));
        return;
    }
    for (size_t at = 0; at + 1 < extras.list.count && jinja_ok(run); at += 2) {
        jinja_value key = extras.list.items[at];
        if (jinja_is_word(key, "messages") || jinja_is_word(key, "tools"))
            jinja_fail(run, "chat_template_kwargs cannot set %s", chat_describe(run, key));
        jinja_put(run, variables, key, extras.list.items[at + 1]);
    }
}

static void put_effort(jinja_run *run, const chat_dialect *dialect, jinja_value effort,
                       jinja_value *variables)
{
    /* OpenAI's levels, each with the nearest that harmony has. */
    static const char *const levels[][2] = {
        {"none", "low"},  {"minimal", "low"}, {"low", "low"},  {"medium", "medium"},
        {"high", "high"}, {"xhigh", "high"},  {"max", "high"},
    };
    if (!jinja_is_given(effort))
        return;
    if (jinja_is_word(effort, "none") &&
        !jinja_is_given(jinja_member(run, *variables, "enable_thinking")))
        chat_put(run, variables, "enable_thinking", jinja_boolean(false));
    for (size_t row = 0; row < MOEC_COUNT(levels); row++) {
        if (jinja_is_word(effort, levels[row][0])) {
            chat_put(run, variables, "reasoning_effort",
                     chat_word(levels[row][dialect->is_harmony]));
            return;
        }
    }
    jinja_fail(run,
               "reasoning_effort is %s; it must be none, minimal, low, medium, high, xhigh or max",
               chat_describe(run, effort));
}

static jinja_text render_request(jinja_run *run, const chat_format *format, const char *json,
                                 size_t size)
{
    jinja_value request;
    moec_error why;
    moec_status status = jinja_from_json(run, json, size, true, &request, &why);
    if (status == MOEC_NO_MEMORY)
        jinja_fail_memory(run);
    else if (status != MOEC_OK)
        jinja_fail(run, "the request: %s", why.message);
    else if (request.kind != JINJA_DICT)
        jinja_fail(run, "the request is %s; it must be an object", chat_describe(run, request));

    bool declines_tools = jinja_is_word(jinja_member(run, request, "tool_choice"), "none");
    jinja_value tools = declines_tools ? jinja_none() : jinja_member(run, request, "tools");
    jinja_value effort = jinja_member(run, request, "reasoning_effort");
    if (!jinja_is_given(effort))
        effort = jinja_member(run, jinja_member(run, request, "reasoning"), "effort");
    const chat_dialect *dialect =
        jinja_is_true(tools) && format->for_tools.parsed ? &format->for_tools : &format->usual;
    jinja_value variables = chat_base_variables(run, format);
    jinja_value opens_reply = jinja_member(run, request, "add_generation_prompt");
    if (jinja_is_given(opens_reply))
        chat_put(run, &variables, "add_generation_prompt",
                 jinja_boolean(jinja_is_true(opens_reply)));
    put_extras(run, jinja_member(run, request, "chat_template_kwargs"), &variables);
    put_effort(run, dialect, effort, &variables);
    chat_put(run, &variables, "tools", chat_normalize_tools(run, dialect, tools));
    chat_put(run, &variables, "messages",
             chat_normalize_messages(run, dialect, jinja_member(run, request, "messages")));
    if (!jinja_ok(run))
        return jinja_literal("");
    jinja_text text = jinja_render(run, dialect->parsed, variables);
    if (!jinja_ok(run))
        moec_error_prefix(&run->error, "the chat template");
    return text;
}

/* The template parsed, so what fails now depends on the request. */
static moec_status finish_request(jinja_run *run, moec_error *err)
{
    moec_status status = jinja_run_finish(run, err);
    return status == MOEC_BAD_INPUT ? MOEC_BAD_ARGUMENT : status;
}

/* Counts the runs of marked bytes, and writes them if `out_ranges` is not NULL. */
static size_t find_marked_ranges(jinja_text text, text_range *out_ranges)
{
    size_t count = 0;
    for (size_t at = 0; text.marks && at < text.size; at++) {
        size_t begin = at;
        while (at < text.size && text.marks[at])
            at++;
        if (at > begin && out_ranges)
            out_ranges[count] = (text_range){.begin = begin, .end = at};
        count += at > begin;
    }
    return count;
}

moec_status chat_prompt(const chat_format *format, const char *request, size_t size,
                        token_list *out_ids, moec_error *err)
{
    jinja_run run;
    jinja_run_start(&run);
    jinja_text text = render_request(&run, format, request, size);
    text_range *ranges = jinja_allocate(&run, find_marked_ranges(text, NULL) * sizeof *ranges);
    if (ranges) {
        /* No framing: templates write BOS themselves. */
        encode_options options = {.plain_ranges = ranges,
                                  .plain_range_count = find_marked_ranges(text, ranges),
                                  .markers = &format->markers};
        run.status =
            tokenizer_encode(format->tokens, text.data, text.size, &options, out_ids, &run.error);
    }
    return finish_request(&run, err);
}

bool chat_offers_tools(const char *request)
{
    cJSON *parsed = NULL;
    moec_error ignored; /* chat_prompt says what is wrong. */
    if (json_parse(request, strlen(request), &parsed, &ignored) != MOEC_OK)
        return false;
    const char *choice = cJSON_GetStringValue(json_member(parsed, "tool_choice"));
    bool offers = cJSON_GetArraySize(json_member(parsed, "tools")) > 0 &&
                  !(choice && strcmp(choice, "none") == 0);
    cJSON_Delete(parsed);
    return offers;
}

moec_status chat_prompt_text(const chat_format *format, const char *request, size_t size,
                             moec_bytes *out_text, moec_error *err)
{
    jinja_run run;
    jinja_run_start(&run);
    jinja_text text = render_request(&run, format, request, size);
    if (jinja_ok(&run))
        bytes_append(out_text, text.data, text.size);
    MOEC_TRY(finish_request(&run, err));
    return bytes_check(out_text, err);
}
