/* Binary operators, with Python's rules. */
#include <math.h>

#include "runtime/chat/jinja/builtins.h"

static bool power_overflows(int64_t base, int64_t exponent, int64_t *out_power)
{
    *out_power = 1;
    for (; exponent > 0; exponent /= 2) {
        if (exponent % 2 != 0 && __builtin_mul_overflow(*out_power, base, out_power))
            return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return true;
    }
    return false;
}

/* Rounds the quotient down, so that the remainder has the divisor's sign. */
static bool division_overflows(int64_t left, int64_t right, bool wants_remainder,
                               int64_t *out_result)
{
    if (right == 0 || (left == INT64_MIN && right == -1))
        return true;
    bool adjust = left % right != 0 && (left < 0) != (right < 0);
    *out_result = wants_remainder ? left % right + (adjust ? right : 0) : left / right - adjust;
    return false;
}

static jinja_value on_integers(jinja_run *run, jinja_operation operation, int64_t left,
                               int64_t right)
{
    int64_t result = 0;
    bool overflows = false;
    if (operation == JINJA_ADD)
        overflows = __builtin_add_overflow(left, right, &result);
    else if (operation == JINJA_SUBTRACT)
        overflows = __builtin_sub_overflow(left, right, &result);
    else if (operation == JINJA_MULTIPLY)
        overflows = __builtin_mul_overflow(left, right, &result);
    else if (operation == JINJA_POWER)
        overflows = power_overflows(left, right, &result);
    else
        overflows = division_overflows(left, right, operation == JINJA_MODULO, &result);
    return overflows ? jinja_refuse(run, "an integer of more than 64 bits") : jinja_integer(result);
}

static double on_reals(jinja_operation operation, double left, double right)
{
    switch (operation) {
    case JINJA_ADD:
        return left + right;
    case JINJA_SUBTRACT:
        return left - right;
    case JINJA_MULTIPLY:
        return left * right;
    case JINJA_DIVIDE:
        return left / right;
    case JINJA_POWER:
        return pow(left, right);
    default:
        break;
    }
    double remainder = fmod(left, right);
    if (remainder != 0 && (remainder < 0) != (right < 0))
        remainder += right;
    if (operation == JINJA_MODULO)
        return copysign(remainder, right);
    return copysign(round((left - remainder) / right), left / right);
}

static jinja_value on_numbers(jinja_run *run, jinja_operation operation, jinja_value left,
                              jinja_value right)
{
    bool divides =
        operation == JINJA_DIVIDE || operation == JINJA_FLOOR_DIVIDE || operation == JINJA_MODULO;
    if (divides && !jinja_is_true(right))
        return jinja_fail(run, "division by zero");
    bool gives_fraction =
        operation == JINJA_DIVIDE || (operation == JINJA_POWER && jinja_real(right) < 0);
    if (jinja_is_whole(left) && jinja_is_whole(right) && !gives_fraction)
        return on_integers(run, operation, left.integer, right.integer);
    return jinja_float(on_reals(operation, jinja_real(left), jinja_real(right)));
}

jinja_value jinja_percent_format(jinja_run *run, jinja_text format, jinja_list values)
{
    jinja_text result = jinja_literal("");
    size_t used = 0;
    size_t copied = 0;
    for (;;) {
        size_t at = jinja_find(run, format, copied, jinja_literal("%"));
        if (at == JINJA_NOT_FOUND)
            break;
        bool is_percent = jinja_has_at(format, at, jinja_literal("%%"));
        jinja_append(run, &result, jinja_cut(format, copied, at + is_percent));
        copied = at + 2;
        if (is_percent)
            continue;
        if (used == values.count)
            return jinja_fail(run, "a format has too few values");
        jinja_value value = values.items[used++];
        if (jinja_has_at(format, at, jinja_literal("%d")))
            value = jinja_integer(jinja_expect_integer(run, value, "%d"));
        else if (!jinja_has_at(format, at, jinja_literal("%s")))
            return jinja_refuse(run, "a format other than %%s and %%d");
        jinja_append(run, &result, jinja_to_text(run, value));
    }
    if (used < values.count)
        return jinja_fail(run, "a format has too many values");
    jinja_append(run, &result, jinja_cut(format, copied, format.size));
    return jinja_string(result);
}

static bool is_list(jinja_value value)
{
    return value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}

static jinja_value extend(jinja_run *run, jinja_value list, jinja_list more, int64_t times)
{
    for (int64_t count = 0; count < times && more.count > 0 && jinja_ok(run); count++) {
        for (size_t index = 0; index < more.count; index++)
            jinja_push(run, &list.list, more.items[index]);
    }
    return list;
}

static jinja_value concatenate(jinja_run *run, jinja_value left, jinja_value right)
{
    jinja_text text = jinja_to_text(run, left);
    jinja_append(run, &text, jinja_to_text(run, right));
    return jinja_string(text);
}

static jinja_value calculate(jinja_run *run, jinja_operation operation, jinja_value left,
                             jinja_value right)
{
    static const char *const spellings[] = {"+", "-", "*", "/", "//", "%", "**"};
    if (jinja_is_number(left) && jinja_is_number(right))
        return on_numbers(run, operation, left, right);
    if (operation == JINJA_ADD && left.kind == JINJA_STRING && right.kind == JINJA_STRING)
        return concatenate(run, left, right);
    if (operation == JINJA_ADD && is_list(left) && left.kind == right.kind)
        return extend(run, left, right.list, 1);
    if (operation == JINJA_MULTIPLY) {
        jinja_value times = jinja_is_whole(left) ? left : right;
        jinja_value what = jinja_is_whole(left) ? right : left;
        if (jinja_is_whole(times) && what.kind == JINJA_STRING)
            return jinja_string(jinja_repeat(run, what.text, times.integer));
        if (jinja_is_whole(times) && is_list(what))
            return extend(run, jinja_collection(what.kind, (jinja_list){0}), what.list,
                          times.integer);
    }
    if (operation == JINJA_MODULO && left.kind == JINJA_STRING) {
        jinja_list one = {.items = &right, .count = 1};
        return jinja_percent_format(run, left.text, right.kind == JINJA_TUPLE ? right.list : one);
    }
    if (left.kind == JINJA_UNDEFINED || right.kind == JINJA_UNDEFINED)
        return jinja_fail_undefined(run, left.kind == JINJA_UNDEFINED ? left : right);
    return jinja_fail(run, "cannot apply %s to %s and %s", spellings[operation],
                      jinja_kind_name(left), jinja_kind_name(right));
}

static bool contains(jinja_run *run, jinja_value container, jinja_value wanted)
{
    if (container.kind == JINJA_STRING) {
        jinja_text part = jinja_expect_text(run, wanted, "searching a string");
        return !container.opaque && jinja_find(run, container.text, 0, part) != JINJA_NOT_FOUND;
    }
    if (container.kind == JINJA_DICT)
        return jinja_lookup(run, container, wanted) != NULL;
    jinja_list items = jinja_iterate(run, container);
    for (size_t index = 0; index < items.count; index++) {
        if (jinja_equal(run, items.items[index], wanted))
            return true;
    }
    return false;
}

jinja_value jinja_operate(jinja_run *run, jinja_operation operation, jinja_value left,
                          jinja_value right)
{
    switch (operation) {
    case JINJA_CONCATENATE:
        return concatenate(run, left, right);
    case JINJA_EQUAL:
        return jinja_boolean(jinja_equal(run, left, right));
    case JINJA_NOT_EQUAL:
        return jinja_boolean(!jinja_equal(run, left, right));
    case JINJA_LESS:
        return jinja_boolean(jinja_compare(run, left, right) < 0);
    case JINJA_LESS_OR_EQUAL:
        return jinja_boolean(jinja_compare(run, left, right) <= 0);
    case JINJA_GREATER:
        return jinja_boolean(jinja_compare(run, left, right) > 0);
    case JINJA_GREATER_OR_EQUAL:
        return jinja_boolean(jinja_compare(run, left, right) >= 0);
    case JINJA_IN:
        return jinja_boolean(contains(run, right, left));
    default:
        return calculate(run, operation, left, right);
    }
}
