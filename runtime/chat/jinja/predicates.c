/* Jinja's tests: what may follow `is`. */
#include "runtime/chat/jinja/builtins.h"

#define KIND(name) (1 << JINJA_##name)

enum {
    /* An undefined value has a length and items, of which there are none. */
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION) | KIND(METHOD),
};

static jinja_value test_kind(jinja_run *run, const jinja_call *call)
{
    (void)run;
    return jinja_boolean((call->variant & (1 << call->self.kind)) != 0);
}

static jinja_value test_boolean(jinja_run *run, const jinja_call *call)
{
    (void)run;
    return jinja_boolean(call->self.kind == JINJA_BOOLEAN && call->self.integer == call->variant);
}

static jinja_value test_operator(jinja_run *run, const jinja_call *call)
{
    return jinja_operate(run, call->variant, call->self, call->arguments[0]);
}

static jinja_value test_same(jinja_run *run, const jinja_call *call)
{
    jinja_value other = call->arguments[0];
    return jinja_boolean(call->self.kind == other.kind && jinja_equal(run, call->self, other));
}

static jinja_value test_remainder(jinja_run *run, const jinja_call *call)
{
    jinja_value divisor = jinja_argument(call, 0, jinja_integer(2));
    jinja_value remainder = jinja_operate(run, JINJA_MODULO, call->self, divisor);
    return jinja_operate(run, JINJA_EQUAL, remainder, jinja_integer(call->variant));
}

static jinja_value test_case(jinja_run *run, const jinja_call *call)
{
    jinja_value text = jinja_string(jinja_to_text(run, call->self));
    jinja_value lower = jinja_string(jinja_change_case(run, text.text, JINJA_LOWER));
    jinja_value upper = jinja_string(jinja_change_case(run, text.text, JINJA_UPPER));
    return jinja_boolean(!jinja_equal(run, lower, upper) &&
                         jinja_equal(run, text, call->variant == JINJA_LOWER ? lower : upper));
}

const jinja_builtin jinja_tests[] = {
    {"defined", test_kind, .variant = ~KIND(UNDEFINED)},
    {"undefined", test_kind, .variant = KIND(UNDEFINED)},
    {"none", test_kind, .variant = KIND(NONE)},
    {"boolean", test_kind, .variant = KIND(BOOLEAN)},
    {"integer", test_kind, .variant = KIND(INTEGER)},
    {"float", test_kind, .variant = KIND(FLOAT)},
    {"number", test_kind, .variant = KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"string", test_kind, .variant = KIND(STRING)},
    {"mapping", test_kind, .variant = KIND(DICT)},
    {"sequence", test_kind, .variant = SEQUENCES},
    {"iterable", test_kind, .variant = SEQUENCES | KIND(GENERATOR) | KIND(LOOP)},
    {"callable", test_kind, .variant = CALLABLES},
    {"true", test_boolean, .variant = 1},
    {"false", test_boolean, .variant = 0},
    {"even", test_remainder, .variant = 0},
    {"odd", test_remainder, .variant = 1},
    {"divisibleby", test_remainder, {"num"}, .variant = 0},
    {"lower", test_case, .variant = JINJA_LOWER},
    {"upper", test_case, .variant = JINJA_UPPER},
    {"sameas", test_same, {"other"}},
    {"in", test_operator, {"seq"}, .variant = JINJA_IN},
    {"==", test_operator, {"other"}, .variant = JINJA_EQUAL},
    {"eq", test_operator, {"other"}, .variant = JINJA_EQUAL},
    {"equalto", test_operator, {"other"}, .variant = JINJA_EQUAL},
    {"!=", test_operator, {"other"}, .variant = JINJA_NOT_EQUAL},
    {"ne", test_operator, {"other"}, .variant = JINJA_NOT_EQUAL},
    {"<", test_operator, {"other"}, .variant = JINJA_LESS},
    {"lt", test_operator, {"other"}, .variant = JINJA_LESS},
    {"lessthan", test_operator, {"other"}, .variant = JINJA_LESS},
    {"<=", test_operator, {"other"}, .variant = JINJA_LESS_OR_EQUAL},
    {"le", test_operator, {"other"}, .variant = JINJA_LESS_OR_EQUAL},
    {">", test_operator, {"other"}, .variant = JINJA_GREATER},
    {"gt", test_operator, {"other"}, .variant = JINJA_GREATER},
    {"greaterthan", test_operator, {"other"}, .variant = JINJA_GREATER},
    {">=", test_operator, {"other"}, .variant = JINJA_GREATER_OR_EQUAL},
    {"ge", test_operator, {"other"}, .variant = JINJA_GREATER_OR_EQUAL},
    {0},
};
