/* Reaching into values: bindings, attributes, items and slices. */
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/chat/jinja/builtins.h"

jinja_value *jinja_find_binding(jinja_run *run, const jinja_scope *scope, const char *name)
{
    jinja_spend(run, scope->count / 8);
    for (size_t index = 0; index < scope->count; index++) {
        if (strcmp(scope->bindings[index].name, name) == 0)
            return &scope->bindings[index].value;
    }
    return NULL;
}

void jinja_bind(jinja_run *run, jinja_scope *scope, const char *name, jinja_value value)
{
    jinja_value *old = jinja_find_binding(run, scope, name);
    if (old) {
        *old = value;
        return;
    }
    if (scope->count == scope->capacity) {
        size_t capacity = 2 * scope->capacity + 2;
        jinja_binding *bindings = jinja_allocate(run, capacity * sizeof *bindings);
        if (!bindings)
            return;
        if (scope->count > 0)
            memcpy(bindings, scope->bindings, scope->count * sizeof *bindings);
        scope->bindings = bindings;
        scope->capacity = capacity;
    }
    scope->bindings[scope->count++] = (jinja_binding){.name = name, .value = value};
}

jinja_value jinja_fail_undefined(jinja_run *run, jinja_value undefined)
{
    return jinja_fail(run, "'%s' is undefined", undefined.name ? undefined.name : "argument");
}

static jinja_value loop_attribute(const jinja_loop *loop, const char *name)
{
    int64_t index = (int64_t)loop->index;
    int64_t length = (int64_t)loop->over.count;
    const struct {
        const char *name;
        jinja_kind kind;
        int64_t integer;
    } numbers[] = {
        {"index", JINJA_INTEGER, index + 1},
        {"index0", JINJA_INTEGER, index},
        {"first", JINJA_BOOLEAN, index == 0},
        {"last", JINJA_BOOLEAN, index + 1 == length},
        {"length", JINJA_INTEGER, length},
        {"revindex", JINJA_INTEGER, length - index},
        {"revindex0", JINJA_INTEGER, length - index - 1},
        {"depth", JINJA_INTEGER, 1},
        {"depth0", JINJA_INTEGER, 0},
    };
    for (size_t row = 0; row < MOEC_COUNT(numbers); row++) {
        if (strcmp(name, numbers[row].name) == 0)
            return (jinja_value){.kind = numbers[row].kind, .integer = numbers[row].integer};
    }
    if (strcmp(name, "previtem") == 0 && index > 0)
        return loop->over.items[index - 1];
    if (strcmp(name, "nextitem") == 0 && index + 1 < length)
        return loop->over.items[index + 1];
    return jinja_undefined(name);
}

jinja_value jinja_attribute(jinja_run *run, jinja_value object, const char *name)
{
    if (object.kind == JINJA_UNDEFINED)
        return jinja_fail_undefined(run, object);
    /* As in Jinja, schema.items is the dict's method even if it has such a key. */
    if (jinja_find_method(object.kind, name))
        return (jinja_value){.kind = JINJA_METHOD};
    if (object.kind == JINJA_LOOP)
        return loop_attribute(object.loop, name);
    if (object.kind != JINJA_NAMESPACE)
        return jinja_member(run, object, name);
    const jinja_value *value = jinja_find_binding(run, object.scope, name);
    return value ? *value : jinja_undefined(name);
}

static bool is_sequence(jinja_value value)
{
    return value.kind == JINJA_STRING || value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}

static int64_t length_of(jinja_run *run, jinja_value sequence)
{
    if (sequence.kind == JINJA_STRING)
        return (int64_t)jinja_count_characters(run, sequence.text);
    return (int64_t)sequence.list.count;
}

/* Items [begin, end), without a copy. */
static jinja_value cut_sequence(jinja_run *run, jinja_value sequence, size_t begin, size_t end)
{
    if (sequence.kind == JINJA_STRING) {
        jinja_text text = sequence.text;
        return jinja_string(jinja_cut(text, jinja_character_offset(run, text, begin),
                                      jinja_character_offset(run, text, end)));
    }
    jinja_list part = {0};
    if (begin < end)
        part = (jinja_list){.items = sequence.list.items + begin, .count = end - begin};
    return jinja_collection(sequence.kind, part);
}

jinja_value jinja_item(jinja_run *run, jinja_value object, jinja_value key)
{
    if (object.kind == JINJA_UNDEFINED)
        return jinja_fail_undefined(run, object);
    const jinja_value *member = jinja_lookup(run, object, key);
    if (member)
        return *member;
    if (key.kind == JINJA_STRING && key.text.size > 0 && !memchr(key.text.data, 0, key.text.size))
        return jinja_attribute(run, object, jinja_c_string(run, key.text));
    if (!is_sequence(object) || !jinja_is_whole(key))
        return jinja_undefined("item");
    int64_t length = length_of(run, object);
    int64_t index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length)
        return jinja_undefined("item");
    if (object.kind == JINJA_STRING)
        return cut_sequence(run, object, (size_t)index, (size_t)index + 1);
    return object.list.items[index];
}

static int64_t resolve_bound(jinja_run *run, jinja_value bound, int64_t length, bool backwards,
                             int64_t fallback)
{
    if (bound.kind == JINJA_NONE)
        return fallback;
    int64_t index = jinja_expect_integer(run, bound, "a slice");
    if (index < 0)
        return MOEC_MAX(index + length, backwards ? -1 : 0);
    return MOEC_MIN(index, backwards ? length - 1 : length);
}

jinja_value jinja_slice(jinja_run *run, jinja_value object, const jinja_value bounds[3])
{
    if (object.kind == JINJA_UNDEFINED)
        return jinja_fail_undefined(run, object);
    if (!is_sequence(object))
        return jinja_fail(run, "cannot slice %s", jinja_kind_name(object));
    int64_t step =
        bounds[2].kind == JINJA_NONE ? 1 : jinja_expect_integer(run, bounds[2], "a slice");
    if (step == 0)
        return jinja_fail(run, "a slice's step is 0");
    step = MOEC_MAX(MOEC_MIN(step, INT32_MAX), -INT32_MAX); /* So that adding it cannot overflow. */
    bool backwards = step < 0;
    int64_t length = length_of(run, object);
    int64_t start = resolve_bound(run, bounds[0], length, backwards, backwards ? length - 1 : 0);
    int64_t stop = resolve_bound(run, bounds[1], length, backwards, backwards ? -1 : length);
    if (step == 1)
        return cut_sequence(run, object, (size_t)start, (size_t)stop);
    jinja_list items = jinja_iterate(run, object);
    jinja_list taken = {0};
    for (int64_t at = start; (backwards ? at > stop : at < stop) && jinja_ok(run); at += step)
        jinja_push(run, &taken, items.items[at]);
    if (object.kind == JINJA_STRING)
        return jinja_string(jinja_join(run, taken, jinja_literal("")));
    return jinja_collection(object.kind, taken);
}
