/* Finding a builtin, and matching arguments to its parameters. */
#include "runtime/chat/jinja/builtins.h"

#include <string.h>

const jinja_builtin *jinja_find_builtin(const jinja_builtin *table, const char *name)
{
    for (; table->name; table++) {
        if (table->name[0] == name[0] && strcmp(table->name, name) == 0)
            return table;
    }
    return NULL;
}

const jinja_builtin *jinja_find_filter(const char *name)
{
    const jinja_builtin *filter = jinja_find_builtin(jinja_value_filters, name);
    return filter ? filter : jinja_find_builtin(jinja_list_filters, name);
}

const jinja_builtin *jinja_find_method(jinja_kind kind, const char *name)
{
    switch (kind) {
    case JINJA_STRING:
        return jinja_find_builtin(jinja_string_methods, name);
    case JINJA_DICT:
        return jinja_find_builtin(jinja_dict_methods, name);
    case JINJA_LIST:
    case JINJA_TUPLE:
        return jinja_find_builtin(jinja_list_methods, name);
    case JINJA_LOOP:
        return jinja_find_builtin(jinja_loop_methods, name);
    default:
        return NULL;
    }
}

bool jinja_any_kind_has_method(const char *name)
{
    return jinja_find_method(JINJA_STRING, name) || jinja_find_method(JINJA_DICT, name) ||
           jinja_find_method(JINJA_LIST, name) || jinja_find_method(JINJA_LOOP, name);
}

static size_t find_parameter(const jinja_builtin *builtin, const char *keyword)
{
    size_t index = 0;
    while (index < JINJA_MAX_PARAMETERS && builtin->parameters[index] &&
           strcmp(builtin->parameters[index], keyword) != 0)
        index++;
    return index;
}

jinja_value jinja_invoke(jinja_run *run, const jinja_builtin *builtin, const jinja_call *call)
{
    if (!jinja_enter(run))
        return jinja_none();
    jinja_value ordered[JINJA_MAX_PARAMETERS] = {0};
    jinja_call bound = *call;
    bound.name = builtin->name;
    bound.variant = builtin->variant;
    if (!builtin->variadic)
        bound.arguments = ordered;
    for (size_t index = 0; index < call->count && !builtin->variadic; index++) {
        const char *keyword = call->keywords[index];
        size_t place = keyword ? find_parameter(builtin, keyword) : index;
        if (place < JINJA_MAX_PARAMETERS && builtin->parameters[place])
            ordered[place] = call->arguments[index];
        else if (keyword)
            jinja_refuse(run, "the argument '%s' of '%s'", keyword, builtin->name);
        else
            jinja_refuse(run, "argument %zu of '%s'", index + 1, builtin->name);
    }
    jinja_value result = builtin->function(run, &bound);
    jinja_leave(run);
    return result;
}

jinja_value jinja_argument(const jinja_call *call, size_t index, jinja_value fallback)
{
    jinja_value argument = call->arguments[index];
    return argument.kind == JINJA_UNDEFINED && !argument.name ? fallback : argument;
}
