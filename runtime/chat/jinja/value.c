/* Making, classifying and comparing values. */
#include "runtime/chat/jinja/value.h"

#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/chat/jinja/text.h"

jinja_value jinja_undefined(const char *name)
{
    return (jinja_value){.kind = JINJA_UNDEFINED, .name = name};
}

jinja_value jinja_none(void)
{
    return (jinja_value){.kind = JINJA_NONE};
}

jinja_value jinja_boolean(bool truth)
{
    return (jinja_value){.kind = JINJA_BOOLEAN, .integer = truth};
}

jinja_value jinja_integer(int64_t integer)
{
    return (jinja_value){.kind = JINJA_INTEGER, .integer = integer};
}

jinja_value jinja_float(double real)
{
    return (jinja_value){.kind = JINJA_FLOAT, .real = real, .digits = NULL};
}

jinja_value jinja_string(jinja_text text)
{
    return (jinja_value){.kind = JINJA_STRING, .text = text};
}

jinja_value jinja_collection(jinja_kind kind, jinja_list list)
{
    return (jinja_value){.kind = kind, .list = list};
}

const char *jinja_kind_name(jinja_value value)
{
    static const char *const names[] = {
        [JINJA_UNDEFINED] = "an undefined value",
        [JINJA_NONE] = "none",
        [JINJA_BOOLEAN] = "a boolean",
        [JINJA_INTEGER] = "an integer",
        [JINJA_FLOAT] = "a float",
        [JINJA_STRING] = "a string",
        [JINJA_LIST] = "a list",
        [JINJA_TUPLE] = "a tuple",
        [JINJA_GENERATOR] = "a generator",
        [JINJA_DICT] = "a dict",
        [JINJA_NAMESPACE] = "a namespace",
        [JINJA_LOOP] = "a loop",
        [JINJA_MACRO] = "a macro",
        [JINJA_FUNCTION] = "a function",
        [JINJA_METHOD] = "a method",
    };
    return names[value.kind];
}

bool jinja_is_whole(jinja_value value)
{
    return value.kind == JINJA_BOOLEAN || value.kind == JINJA_INTEGER;
}

bool jinja_is_number(jinja_value value)
{
    return jinja_is_whole(value) || value.kind == JINJA_FLOAT;
}

bool jinja_is_given(jinja_value value)
{
    return value.kind != JINJA_UNDEFINED && value.kind != JINJA_NONE;
}

bool jinja_is_word(jinja_value value, const char *word)
{
    return value.kind == JINJA_STRING && value.text.size == strlen(word) &&
           jinja_has_at(value.text, 0, jinja_literal(word));
}

bool jinja_is_true(jinja_value value)
{
    if (jinja_is_number(value))
        return jinja_real(value) != 0;
    if (value.kind == JINJA_STRING)
        return value.text.size > 0;
    if (value.kind == JINJA_LIST || value.kind == JINJA_TUPLE || value.kind == JINJA_DICT)
        return value.list.count > 0;
    return jinja_is_given(value);
}

double jinja_real(jinja_value number)
{
    return number.kind == JINJA_FLOAT ? number.real : (double)number.integer;
}

/* How many items the lists share from their start. */
static size_t common_items(jinja_run *run, jinja_list left, jinja_list right)
{
    size_t count = 0;
    while (count < left.count && count < right.count &&
           jinja_equal(run, left.items[count], right.items[count]))
        count++;
    return count;
}

static bool dicts_equal(jinja_run *run, jinja_value left, jinja_value right)
{
    for (size_t at = 0; at + 1 < left.list.count; at += 2) {
        const jinja_value *other = jinja_lookup(run, right, left.list.items[at]);
        if (!other || !jinja_equal(run, left.list.items[at + 1], *other))
            return false;
    }
    return true;
}

static bool collections_equal(jinja_run *run, jinja_value left, jinja_value right)
{
    if (left.list.count != right.list.count || !jinja_enter(run))
        return false;
    bool equal = left.kind == JINJA_DICT
                     ? dicts_equal(run, left, right)
                     : common_items(run, left.list, right.list) == left.list.count;
    jinja_leave(run);
    return equal;
}

bool jinja_equal(jinja_run *run, jinja_value left, jinja_value right)
{
    if (!jinja_spend(run, 1))
        return false;
    if (jinja_is_whole(left) && jinja_is_whole(right))
        return left.integer == right.integer;
    if (jinja_is_number(left) && jinja_is_number(right))
        return jinja_real(left) == jinja_real(right);
    if (left.kind != right.kind)
        return false;
    switch (left.kind) {
    case JINJA_STRING:
        return left.text.size == right.text.size && jinja_compare(run, left, right) == 0;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_DICT:
        return collections_equal(run, left, right);
    case JINJA_NAMESPACE:
        return left.scope == right.scope;
    default:
        return !jinja_is_given(left);
    }
}

#define ORDER(left, right) (((left) > (right)) - ((left) < (right)))

static int compare_lists(jinja_run *run, jinja_list left, jinja_list right)
{
    size_t common = common_items(run, left, right);
    if (common == left.count || common == right.count)
        return ORDER(left.count, right.count);
    if (!jinja_enter(run))
        return 0;
    int order = jinja_compare(run, left.items[common], right.items[common]);
    jinja_leave(run);
    return order;
}

int jinja_compare(jinja_run *run, jinja_value left, jinja_value right)
{
    if (jinja_is_whole(left) && jinja_is_whole(right))
        return ORDER(left.integer, right.integer);
    if (jinja_is_number(left) && jinja_is_number(right))
        return ORDER(jinja_real(left), jinja_real(right));
    if (left.kind == JINJA_STRING && right.kind == JINJA_STRING) {
        size_t size = MOEC_MIN(left.text.size, right.text.size);
        jinja_spend(run, size / JINJA_BYTES_PER_STEP);
        int order = size > 0 ? memcmp(left.text.data, right.text.data, size) : 0;
        return order != 0 ? order : ORDER(left.text.size, right.text.size);
    }
    if (left.kind == right.kind && (left.kind == JINJA_LIST || left.kind == JINJA_TUPLE))
        return compare_lists(run, left.list, right.list);
    jinja_fail(run, "cannot order %s and %s", jinja_kind_name(left), jinja_kind_name(right));
    return 0;
}

jinja_text jinja_expect_text(jinja_run *run, jinja_value value, const char *user)
{
    if (value.kind == JINJA_STRING)
        return value.text;
    jinja_fail(run, "%s needs a string, not %s", user, jinja_kind_name(value));
    return jinja_literal("");
}

int64_t jinja_expect_integer(jinja_run *run, jinja_value value, const char *user)
{
    if (jinja_is_whole(value))
        return value.integer;
    jinja_fail(run, "%s needs an integer, not %s", user, jinja_kind_name(value));
    return 0;
}
