/* Learns what a template leaves out, by rendering small conversations and looking for a word.
 * That way no model family is known by name. */
#include "runtime/chat/format.h"

#define WANTED "probed_word"
#define USER "{'role': 'user', 'content': 'Hi'}"
#define ANSWER "{'role': 'assistant', 'content': 'Hello'}"
#define SYSTEM "{'role': 'system', 'content': '" WANTED "'}"
/* Mistral's templates insist on ids of nine characters. */
#define CALL(name, arguments)                                                                      \
    "{'id': '123456789', 'type': 'function', 'function': {'name': '" name                          \
    "', 'arguments': " arguments "}}"
#define CALLS(calls) "{'role': 'assistant', 'content': '', 'tool_calls': [" calls "]}"
#define RESULT(text)                                                                               \
    "{'role': 'tool', 'name': 'first', 'tool_call_id': '123456789', 'content': '" text "'}"
#define TOOLS(name)                                                                                \
    "[{'type': 'function', 'function': {'name': '" name "', 'description': 'A tool', "             \
    "'parameters': {'type': 'object', 'required': ['city'], "                                      \
    "'properties': {'city': {'type': 'string', 'description': 'A city'}}}}}]"
#define ROUND(calls, result) "[" USER "," CALLS(calls) "," RESULT(result) "]"

/* Each pair is for arguments as a dict, then as text. */
static const char *const one_call[] = {
    ROUND(CALL(WANTED, "{}"), "ok"),
    ROUND(CALL(WANTED, "'{}'"), "ok"),
};
static const char *const two_calls[] = {
    ROUND(CALL("first", "{}") "," CALL(WANTED, "{}"), "ok"),
    ROUND(CALL("first", "'{}'") "," CALL(WANTED, "'{}'"), "ok"),
};
static const char *const one_result[] = {
    ROUND(CALL("first", "{}"), WANTED),
    ROUND(CALL("first", "'{}'"), WANTED),
};

typedef struct {
    const chat_format *format;
    const jinja_template *parsed;
    bool out_of_memory;
} prober;

/* JSON with ' for ", which C spells more readably. */
static jinja_value read_sample(jinja_run *run, const char *sample)
{
    jinja_text json =
        jinja_replace(run, jinja_literal(sample), jinja_literal("'"), jinja_literal("\""), -1);
    jinja_value value;
    moec_error ignored;
    if (jinja_from_json(run, json.data, json.size, false, &value, &ignored) != MOEC_OK)
        jinja_fail_memory(run); /* The samples are sound. */
    return value;
}

static bool renders(prober *probe, const char *messages, const char *tools, const char *wanted)
{
    jinja_run run;
    jinja_run_start(&run);
    run.steps_left /= 100; /* A template that never ends must not hold up loading. */
    jinja_value variables = chat_base_variables(&run, probe->format);
    chat_put(&run, &variables, "messages", read_sample(&run, messages));
    chat_put(&run, &variables, "tools", read_sample(&run, tools));
    jinja_text text = jinja_render(&run, probe->parsed, variables);
    bool shown = jinja_find(&run, text, 0, jinja_literal(wanted)) != JINJA_NOT_FOUND;
    moec_error ignored;
    probe->out_of_memory |= jinja_run_finish(&run, &ignored) == MOEC_NO_MEMORY;
    return shown;
}

static bool shows(prober *probe, const char *messages, const char *tools)
{
    return renders(probe, messages, tools, WANTED);
}

/* A model writes calls the way its template writes earlier ones. */
static call_syntax find_call_syntax(prober *probe, const char *messages, const char *tools)
{
    if (renders(probe, messages, tools, CALL_OPENING_TAG))
        return CALLS_TAGGED;
    bool is_bare = renders(probe, messages, tools, "{\"name\": \"" WANTED "\", \"parameters\"");
    return is_bare ? CALLS_BARE : CALLS_NONE;
}

moec_status chat_probe(const chat_format *format, chat_dialect *dialect, moec_error *err)
{
    prober probe = {.format = format, .parsed = dialect->parsed};
    const char *tools = TOOLS("first");
    dialect->shows_later_system =
        shows(&probe, "[" USER "," ANSWER "," SYSTEM "," USER "]", "null");
    dialect->shows_tools = shows(&probe, "[" USER "]", TOOLS(WANTED));
    bool takes_dict = shows(&probe, one_call[0], tools);
    bool as_text = !takes_dict && shows(&probe, one_call[1], tools);
    dialect->wants_text_arguments = as_text;
    dialect->shows_call = takes_dict || as_text;
    dialect->shows_second_call = shows(&probe, two_calls[as_text], tools);
    dialect->shows_result = shows(&probe, one_result[as_text], tools);
    dialect->calls = find_call_syntax(&probe, one_call[as_text], tools);
    return probe.out_of_memory ? moec_out_of_memory(err) : MOEC_OK;
}
