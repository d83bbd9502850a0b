/* Python's methods of strings, dicts and lists. None changes its object: transformers renders in
 * a sandbox that forbids those. */
#include "runtime/chat/jinja/builtins.h"
#include "runtime/chat/jinja/lexer.h"

static jinja_text text_argument(jinja_run *run, const jinja_call *call, size_t index)
{
    return jinja_expect_text(run, call->arguments[index], call->name);
}

static int64_t limit_argument(jinja_run *run, const jinja_call *call, size_t index)
{
    return jinja_expect_integer(run, jinja_argument(call, index, jinja_integer(-1)), call->name);
}

static jinja_value string_strip(jinja_run *run, const jinja_call *call)
{
    if (!jinja_is_given(call->arguments[0]))
        return jinja_string(jinja_strip(run, call->self.text, NULL, call->variant));
    jinja_text characters = text_argument(run, call, 0);
    return jinja_string(jinja_strip(run, call->self.text, &characters, call->variant));
}

static jinja_value string_split(jinja_run *run, const jinja_call *call)
{
    int64_t limit = limit_argument(run, call, 1);
    if (!jinja_is_given(call->arguments[0]))
        return jinja_collection(JINJA_LIST, jinja_split(run, call->self.text, NULL, limit));
    jinja_text separator = text_argument(run, call, 0);
    return jinja_collection(JINJA_LIST, jinja_split(run, call->self.text, &separator, limit));
}

static jinja_value reversed(jinja_run *run, jinja_value value)
{
    const jinja_value backwards[] = {jinja_none(), jinja_none(), jinja_integer(-1)};
    return jinja_is_given(value) ? jinja_slice(run, value, backwards) : value;
}

/* A split of the mirror image, mirrored back. */
static jinja_value string_rsplit(jinja_run *run, const jinja_call *call)
{
    const jinja_value arguments[] = {reversed(run, call->arguments[0]), call->arguments[1]};
    jinja_call mirrored = *call;
    mirrored.self = reversed(run, call->self);
    mirrored.arguments = arguments;
    jinja_list parts = string_split(run, &mirrored).list;
    jinja_list result = {0};
    for (size_t index = parts.count; index > 0; index--)
        jinja_push(run, &result, reversed(run, parts.items[index - 1]));
    return jinja_collection(JINJA_LIST, result);
}

static jinja_value string_splitlines(jinja_run *run, const jinja_call *call)
{
    bool keep_ends = jinja_is_true(call->arguments[0]);
    return jinja_collection(JINJA_LIST, jinja_split_lines(run, call->self.text, keep_ends));
}

static bool has_affix(jinja_run *run, jinja_text text, jinja_text affix, jinja_sides side)
{
    return affix.size <= text.size && jinja_spend(run, 1 + affix.size / JINJA_BYTES_PER_STEP) &&
           jinja_has_at(text, side == JINJA_LEFT ? 0 : text.size - affix.size, affix);
}

static jinja_value string_has_affix(jinja_run *run, const jinja_call *call)
{
    jinja_list choices = {.items = call->arguments, .count = 1};
    if (call->arguments[0].kind == JINJA_TUPLE)
        choices = call->arguments[0].list;
    for (size_t index = 0; index < choices.count && jinja_spend(run, 1); index++) {
        jinja_text affix = jinja_expect_text(run, choices.items[index], call->name);
        if (has_affix(run, call->self.text, affix, call->variant))
            return jinja_boolean(true);
    }
    return jinja_boolean(false);
}

static jinja_value string_remove_affix(jinja_run *run, const jinja_call *call)
{
    jinja_text text = call->self.text;
    jinja_text affix = text_argument(run, call, 0);
    if (!has_affix(run, text, affix, call->variant))
        return call->self;
    size_t begin = call->variant == JINJA_LEFT ? affix.size : 0;
    return jinja_string(jinja_cut(text, begin, begin + text.size - affix.size));
}

static jinja_value string_replace(jinja_run *run, const jinja_call *call)
{
    return jinja_string(jinja_replace(run, call->self.text, text_argument(run, call, 0),
                                      text_argument(run, call, 1), limit_argument(run, call, 2)));
}

static jinja_value string_case(jinja_run *run, const jinja_call *call)
{
    return jinja_string(jinja_change_case(run, call->self.text, call->variant));
}

static jinja_value string_join(jinja_run *run, const jinja_call *call)
{
    return jinja_string(jinja_join(run, jinja_iterate(run, call->arguments[0]), call->self.text));
}

static jinja_value string_find(jinja_run *run, const jinja_call *call)
{
    jinja_text text = call->self.text;
    jinja_text part = text_argument(run, call, 0);
    size_t found = jinja_find(run, text, 0, part);
    if (found == JINJA_NOT_FOUND)
        return jinja_integer(-1);
    for (size_t later = found; call->variant == JINJA_RIGHT && later != JINJA_NOT_FOUND;) {
        found = later;
        later = jinja_find(run, text, found + 1, part);
    }
    return jinja_integer((int64_t)jinja_count_characters(run, jinja_cut(text, 0, found)));
}

static jinja_value string_count(jinja_run *run, const jinja_call *call)
{
    jinja_text part = text_argument(run, call, 0);
    if (part.size == 0)
        return jinja_integer((int64_t)jinja_count_characters(run, call->self.text) + 1);
    return jinja_integer((int64_t)jinja_split(run, call->self.text, &part, -1).count - 1);
}

/* The argument that {}, {0} or {name} stands for. */
static jinja_value format_field(jinja_run *run, const jinja_call *call, jinja_text field,
                                int64_t *next_position)
{
    jinja_value position =
        field.size == 0 ? jinja_integer((*next_position)++) : jinja_read_number(run, field);
    for (size_t index = 0; index < call->count; index++) {
        const char *keyword = call->keywords[index];
        if (keyword ? jinja_is_word(jinja_string(field), keyword)
                    : jinja_equal(run, position, jinja_integer((int64_t)index)))
            return call->arguments[index];
    }
    return jinja_refuse(run, "the field {%s}, which names no argument of 'format',",
                        jinja_c_string(run, field));
}

static jinja_value string_format(jinja_run *run, const jinja_call *call)
{
    jinja_text format = call->self.text;
    jinja_text result = jinja_literal("");
    int64_t next_position = 0;
    for (size_t at = 0; at < format.size && jinja_ok(run); at++) {
        bool is_doubled = jinja_has_at(format, at, jinja_literal("{{")) ||
                          jinja_has_at(format, at, jinja_literal("}}"));
        if (is_doubled || format.data[at] != '{') {
            jinja_append(run, &result, jinja_cut(format, at, at + 1));
            at += is_doubled;
            continue;
        }
        size_t end = jinja_find(run, format, at, jinja_literal("}"));
        if (end == JINJA_NOT_FOUND)
            return jinja_fail(run, "a { in a format is not closed");
        jinja_value value = format_field(run, call, jinja_cut(format, at + 1, end), &next_position);
        jinja_append(run, &result, jinja_to_text(run, value));
        at = end;
    }
    return jinja_string(result);
}

const jinja_builtin jinja_string_methods[] = {
    {"capitalize", string_case, .variant = JINJA_CAPITALIZE},
    {"count", string_count, {"sub"}},
    {"endswith", string_has_affix, {"suffix"}, .variant = JINJA_RIGHT},
    {"find", string_find, {"sub"}, .variant = JINJA_LEFT},
    {"format", string_format, .variadic = true},
    {"join", string_join, {"iterable"}},
    {"lower", string_case, .variant = JINJA_LOWER},
    {"lstrip", string_strip, {"chars"}, .variant = JINJA_LEFT},
    {"removeprefix", string_remove_affix, {"prefix"}, .variant = JINJA_LEFT},
    {"removesuffix", string_remove_affix, {"suffix"}, .variant = JINJA_RIGHT},
    {"replace", string_replace, {"old", "new", "count"}},
    {"rfind", string_find, {"sub"}, .variant = JINJA_RIGHT},
    {"rsplit", string_rsplit, {"sep", "maxsplit"}},
    {"rstrip", string_strip, {"chars"}, .variant = JINJA_RIGHT},
    {"split", string_split, {"sep", "maxsplit"}},
    {"splitlines", string_splitlines, {"keepends"}},
    {"startswith", string_has_affix, {"prefix"}, .variant = JINJA_LEFT},
    {"strip", string_strip, {"chars"}, .variant = JINJA_BOTH},
    {"title", string_case, .variant = JINJA_TITLE_LETTERS},
    {"upper", string_case, .variant = JINJA_UPPER},
    {0},
};

static jinja_value dict_get(jinja_run *run, const jinja_call *call)
{
    const jinja_value *value = jinja_lookup(run, call->self, call->arguments[0]);
    return value ? *value : jinja_argument(call, 1, jinja_none());
}

static jinja_value dict_items(jinja_run *run, const jinja_call *call)
{
    return jinja_collection(JINJA_LIST, jinja_entries(run, call->self));
}

static jinja_value dict_column(jinja_run *run, const jinja_call *call)
{
    jinja_list column = {0};
    for (size_t at = (size_t)call->variant; at < call->self.list.count; at += 2)
        jinja_push(run, &column, call->self.list.items[at]);
    return jinja_collection(JINJA_LIST, column);
}

static jinja_value copy(jinja_run *run, const jinja_call *call)
{
    (void)run;
    return call->self;
}

const jinja_builtin jinja_dict_methods[] = {
    {"copy", copy},
    {"get", dict_get, {"key", "default"}},
    {"items", dict_items},
    {"keys", dict_column, .variant = 0},
    {"values", dict_column, .variant = 1},
    {0},
};

static jinja_value list_count(jinja_run *run, const jinja_call *call)
{
    int64_t count = 0;
    for (size_t index = 0; index < call->self.list.count; index++)
        count += jinja_equal(run, call->self.list.items[index], call->arguments[0]);
    return jinja_integer(count);
}

static jinja_value list_index(jinja_run *run, const jinja_call *call)
{
    for (size_t index = 0; index < call->self.list.count; index++) {
        if (jinja_equal(run, call->self.list.items[index], call->arguments[0]))
            return jinja_integer((int64_t)index);
    }
    return jinja_fail(run, "index: the value is not in the list");
}

const jinja_builtin jinja_list_methods[] = {
    {"copy", copy},
    {"count", list_count, {"value"}},
    {"index", list_index, {"value"}},
    {0},
};

static jinja_value loop_cycle(jinja_run *run, const jinja_call *call)
{
    if (call->count == 0)
        return jinja_fail(run, "cycle needs an argument");
    return call->arguments[call->self.loop->index % call->count];
}

const jinja_builtin jinja_loop_methods[] = {
    {"cycle", loop_cycle, .variadic = true},
    {0},
};
