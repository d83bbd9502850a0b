/* JSON to values. cJSON keeps every number as a double, but a template prints 1 and 1.0
 * differently, so the spelling of each number is looked up in the text, in step with the tree. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/json.h"
#include "runtime/chat/jinja/text.h"

typedef struct {
    jinja_run *run;
    jinja_text json;
    size_t at; /* Just past the last number that was converted. */
    bool marked;
    moec_bytes scratch;
} converter;

static bool is_one_of(char byte, const char *set)
{
    return byte != '\0' && strchr(set, byte);
}

static const char *next_number(converter *convert)
{
    jinja_text json = convert->json;
    size_t at = convert->at;
    for (bool quoted = false; at < json.size; at++) {
        if (json.data[at] == '\\')
            at++;
        else if (json.data[at] == '"')
            quoted = !quoted;
        else if (!quoted && is_one_of(json.data[at], "-0123456789"))
            break;
    }
    size_t begin = at;
    while (at < json.size && is_one_of(json.data[at], "+-.0123456789eE"))
        at++;
    convert->at = at;
    return jinja_c_string(convert->run, jinja_cut(json, begin, at));
}

static jinja_value convert_number(converter *convert, const cJSON *node)
{
    const char *spelling = next_number(convert);
    jinja_value real = jinja_float(node->valuedouble);
    if (strpbrk(spelling, ".eE"))
        return real;
    errno = 0;
    long long integer = strtoll(spelling, NULL, 10);
    if (errno == 0)
        return jinja_integer(integer);
    real.digits = spelling;
    return real;
}

static jinja_value convert_string(converter *convert, const char *stored)
{
    bytes_truncate(&convert->scratch, 0);
    json_text(stored, &convert->scratch);
    if (convert->scratch.failed)
        jinja_fail_memory(convert->run);
    jinja_text text = jinja_literal("");
    jinja_append_bytes(convert->run, &text, convert->scratch.data, convert->scratch.size,
                       convert->marked);
    return jinja_string(text);
}

static jinja_value convert_node(converter *convert, const cJSON *node)
{
    if (cJSON_IsString(node))
        return convert_string(convert, node->valuestring);
    if (cJSON_IsNumber(node))
        return convert_number(convert, node);
    if (cJSON_IsBool(node))
        return jinja_boolean(cJSON_IsTrue(node));
    if (cJSON_IsNull(node) || !jinja_enter(convert->run))
        return jinja_none();
    bool is_object = cJSON_IsObject(node);
    jinja_list items = {0};
    for (const cJSON *child = node->child; child && jinja_ok(convert->run); child = child->next) {
        if (is_object)
            jinja_push(convert->run, &items, convert_string(convert, child->string));
        jinja_push(convert->run, &items, convert_node(convert, child));
    }
    jinja_leave(convert->run);
    return jinja_collection(is_object ? JINJA_DICT : JINJA_LIST, items);
}

moec_status jinja_from_json(jinja_run *run, const char *json, size_t size, bool marked,
                            jinja_value *out_value, moec_error *err)
{
    *out_value = jinja_none();
    converter convert = {.run = run, .json = {.data = json, .size = size}, .marked = marked};
    size_t invalid = jinja_find_invalid(convert.json);
    if (invalid != JINJA_NOT_FOUND)
        return moec_fail(err, MOEC_BAD_INPUT, "not UTF-8 at byte %zu", invalid);
    cJSON *root = NULL;
    MOEC_TRY(json_parse(json, size, &root, err));
    *out_value = convert_node(&convert, root);
    bytes_free(&convert.scratch);
    cJSON_Delete(root);
    return MOEC_OK;
}
