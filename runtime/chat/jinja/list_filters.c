/* Filters that act on the items of a value. */
#include "runtime/chat/jinja/builtins.h"
#include "runtime/chat/jinja/lexer.h"

enum {
    SELECT_REJECTS = 1,
    SELECT_BY_ATTRIBUTE = 2,
};

/* Follows a path such as "function.name" or "0". Without a path it is the item itself. */
static jinja_value follow(jinja_run *run, jinja_value item, jinja_value path)
{
    if (!jinja_is_given(path))
        return item;
    if (path.kind != JINJA_STRING)
        return jinja_item(run, item, path);
    for (size_t begin = 0; begin <= path.text.size && jinja_ok(run);) {
        size_t end = jinja_find(run, path.text, begin, jinja_literal("."));
        if (end == JINJA_NOT_FOUND)
            end = path.text.size;
        jinja_value key = jinja_string(jinja_cut(path.text, begin, end));
        if (key.text.size > 0 && key.text.data[0] >= '0' && key.text.data[0] <= '9') {
            jinja_value index = jinja_read_number(run, key.text);
            key = jinja_is_whole(index) ? index : key;
        }
        item = jinja_item(run, item, key);
        begin = end + 1;
    }
    return item;
}

static jinja_list follow_all(jinja_run *run, jinja_list items, jinja_value path, bool fold_case)
{
    jinja_list keys = {0};
    for (size_t index = 0; index < items.count && jinja_ok(run); index++) {
        jinja_value key = follow(run, items.items[index], path);
        if (fold_case && key.kind == JINJA_STRING)
            key = jinja_string(jinja_change_case(run, key.text, JINJA_LOWER));
        jinja_push(run, &keys, key);
    }
    return keys;
}

static jinja_value filter_length(jinja_run *run, const jinja_call *call)
{
    jinja_value self = call->self;
    if (self.kind == JINJA_STRING)
        return jinja_integer((int64_t)jinja_count_characters(run, self.text));
    if (self.kind == JINJA_DICT)
        return jinja_integer((int64_t)self.list.count / 2);
    if (self.kind == JINJA_NONE || jinja_is_number(self))
        return jinja_fail(run, "%s has no length", jinja_kind_name(self));
    return jinja_integer((int64_t)jinja_iterate(run, self).count);
}

static jinja_value filter_list(jinja_run *run, const jinja_call *call)
{
    return jinja_collection(JINJA_LIST, jinja_iterate(run, call->self));
}

static jinja_value filter_end(jinja_run *run, const jinja_call *call)
{
    return jinja_item(run, filter_list(run, call), jinja_integer(call->variant));
}

static jinja_value filter_reverse(jinja_run *run, const jinja_call *call)
{
    const jinja_value backwards[] = {jinja_none(), jinja_none(), jinja_integer(-1)};
    if (call->self.kind == JINJA_STRING)
        return jinja_slice(run, call->self, backwards);
    jinja_value reversed = jinja_slice(run, filter_list(run, call), backwards);
    if (call->self.kind != JINJA_GENERATOR)
        reversed.kind = JINJA_GENERATOR;
    return reversed;
}

static jinja_value filter_items(jinja_run *run, const jinja_call *call)
{
    if (call->self.kind == JINJA_UNDEFINED)
        return jinja_collection(JINJA_GENERATOR, (jinja_list){0});
    return jinja_collection(JINJA_GENERATOR, jinja_entries(run, call->self));
}

static jinja_value filter_join(jinja_run *run, const jinja_call *call)
{
    jinja_list items = follow_all(run, jinja_iterate(run, call->self), call->arguments[1], false);
    return jinja_string(jinja_join(run, items, jinja_to_text(run, call->arguments[0])));
}

static jinja_value filter_sum(jinja_run *run, const jinja_call *call)
{
    jinja_list items = follow_all(run, jinja_iterate(run, call->self), call->arguments[0], false);
    jinja_value sum = jinja_argument(call, 1, jinja_integer(0));
    for (size_t index = 0; index < items.count && jinja_ok(run); index++)
        sum = jinja_operate(run, JINJA_ADD, sum, items.items[index]);
    return sum;
}

static jinja_value filter_sort(jinja_run *run, const jinja_call *call)
{
    jinja_list items = jinja_iterate(run, call->self);
    jinja_list keys =
        follow_all(run, items, call->arguments[2], !jinja_is_true(call->arguments[1]));
    return jinja_collection(JINJA_LIST,
                            jinja_sort(run, items, keys, jinja_is_true(call->arguments[0])));
}

static jinja_value filter_dictsort(jinja_run *run, const jinja_call *call)
{
    jinja_list entries = jinja_entries(run, call->self);
    jinja_value column = jinja_integer(jinja_is_word(call->arguments[1], "value"));
    jinja_list keys = follow_all(run, entries, column, !jinja_is_true(call->arguments[0]));
    return jinja_collection(JINJA_LIST,
                            jinja_sort(run, entries, keys, jinja_is_true(call->arguments[2])));
}

static jinja_value filter_extreme(jinja_run *run, const jinja_call *call)
{
    jinja_list items = jinja_iterate(run, call->self);
    jinja_list keys =
        follow_all(run, items, call->arguments[1], !jinja_is_true(call->arguments[0]));
    jinja_list sorted = jinja_sort(run, items, keys, call->variant == JINJA_GREATER);
    return sorted.count > 0 ? sorted.items[0] : jinja_undefined("item");
}

static jinja_value filter_unique(jinja_run *run, const jinja_call *call)
{
    jinja_list items = jinja_iterate(run, call->self);
    jinja_list keys =
        follow_all(run, items, call->arguments[1], !jinja_is_true(call->arguments[0]));
    jinja_list kept = {0};
    for (size_t index = 0; index < keys.count && jinja_ok(run); index++) {
        jinja_value earlier =
            jinja_collection(JINJA_LIST, (jinja_list){.items = keys.items, .count = index});
        if (!jinja_is_true(jinja_operate(run, JINJA_IN, keys.items[index], earlier)))
            jinja_push(run, &kept, items.items[index]);
    }
    return jinja_collection(JINJA_GENERATOR, kept);
}

/* select and map pass over none, and over any other false value, as if it were empty. */
static jinja_list items_if_any(jinja_run *run, jinja_value value)
{
    return jinja_is_true(value) ? jinja_iterate(run, value) : (jinja_list){0};
}

/* Calls `builtin` on `item`, with the arguments of `call` from `first` on. */
static jinja_value forward(jinja_run *run, const jinja_builtin *builtin, jinja_value item,
                           const jinja_call *call, size_t first)
{
    jinja_call inner = {.self = item,
                        .arguments = call->arguments + first,
                        .keywords = call->keywords + first,
                        .count = call->count - first};
    return jinja_invoke(run, builtin, &inner);
}

static const char *name_argument(jinja_run *run, const jinja_call *call, size_t index)
{
    return jinja_c_string(run, jinja_expect_text(run, call->arguments[index], call->name));
}

static jinja_value filter_select(jinja_run *run, const jinja_call *call)
{
    size_t test_index = (call->variant & SELECT_BY_ATTRIBUTE) ? 1 : 0;
    if (call->count < test_index)
        return jinja_fail(run, "%s needs an attribute", call->name);
    const jinja_builtin *test = NULL;
    if (call->count > test_index) {
        const char *name = name_argument(run, call, test_index);
        test = jinja_find_builtin(jinja_tests, name);
        if (!test)
            return jinja_refuse(run, "the test '%s'", name);
    }
    jinja_list items = items_if_any(run, call->self);
    jinja_list kept = {0};
    for (size_t index = 0; index < items.count && jinja_spend(run, 1); index++) {
        jinja_value verdict = items.items[index];
        if (test_index > 0)
            verdict = follow(run, verdict, call->arguments[0]);
        if (test)
            verdict = forward(run, test, verdict, call, test_index + 1);
        if (jinja_is_true(verdict) == !(call->variant & SELECT_REJECTS))
            jinja_push(run, &kept, items.items[index]);
    }
    return jinja_collection(JINJA_GENERATOR, kept);
}

static jinja_value map_attribute(jinja_run *run, const jinja_call *call)
{
    jinja_list items = items_if_any(run, call->self);
    jinja_list mapped = {0};
    for (size_t index = 0; index < items.count && jinja_ok(run); index++) {
        jinja_value value = follow(run, items.items[index], call->arguments[0]);
        if (value.kind == JINJA_UNDEFINED && jinja_is_given(call->arguments[1]))
            value = call->arguments[1];
        jinja_push(run, &mapped, value);
    }
    return jinja_collection(JINJA_GENERATOR, mapped);
}

static jinja_value filter_map(jinja_run *run, const jinja_call *call)
{
    static const jinja_builtin by_attribute = {"map", map_attribute, {"attribute", "default"}};
    if (call->count == 0)
        return jinja_fail(run, "map needs a filter or an attribute");
    if (call->keywords[0])
        return jinja_invoke(run, &by_attribute, call);
    const char *name = name_argument(run, call, 0);
    const jinja_builtin *filter = jinja_find_filter(name);
    if (!filter)
        return jinja_refuse(run, "the filter '%s'", name);
    jinja_list items = items_if_any(run, call->self);
    jinja_list mapped = {0};
    for (size_t index = 0; index < items.count && jinja_ok(run); index++)
        jinja_push(run, &mapped, forward(run, filter, items.items[index], call, 1));
    return jinja_collection(JINJA_GENERATOR, mapped);
}

const jinja_builtin jinja_list_filters[] = {
    {"count", filter_length},
    {"dictsort", filter_dictsort, {"case_sensitive", "by", "reverse"}},
    {"first", filter_end, .variant = 0},
    {"items", filter_items},
    {"join", filter_join, {"d", "attribute"}},
    {"last", filter_end, .variant = -1},
    {"length", filter_length},
    {"list", filter_list},
    {"map", filter_map, .variadic = true},
    {"max", filter_extreme, {"case_sensitive", "attribute"}, .variant = JINJA_GREATER},
    {"min", filter_extreme, {"case_sensitive", "attribute"}, .variant = JINJA_LESS},
    {"reject", filter_select, .variant = SELECT_REJECTS, .variadic = true},
    {"rejectattr", filter_select, .variant = SELECT_REJECTS | SELECT_BY_ATTRIBUTE,
     .variadic = true},
    {"reverse", filter_reverse},
    {"select", filter_select, .variadic = true},
    {"selectattr", filter_select, .variant = SELECT_BY_ATTRIBUTE, .variadic = true},
    {"sort", filter_sort, {"reverse", "case_sensitive", "attribute"}},
    {"sum", filter_sum, {"attribute", "start"}},
    {"unique", filter_unique, {"case_sensitive", "attribute"}},
    {0},
};
