/* Values to text, as Python's repr() and json.dumps() write them. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "runtime/chat/jinja/text.h"

enum {
    MAX_DIGITS = 17,
    ESCAPE_BYTES = 24,
};

typedef struct {
    jinja_run *run;
    jinja_text out;
    jinja_json_style style;
    bool json;
    int level;
} printer;

static void print_value(printer *print, jinja_value value);

static void put(printer *print, const char *literal)
{
    jinja_append_literal(print->run, &print->out, literal);
}

/* The fewest digits that read back as `magnitude`. Returns the first one's power of ten. */
static int shortest_digits(double magnitude, char out_digits[MAX_DIGITS + 1])
{
    char printed[40];
    for (int decimals = 0; decimals < MAX_DIGITS; decimals++) {
        snprintf(printed, sizeof printed, "%.*e", decimals, magnitude);
        if (strtod(printed, NULL) == magnitude)
            break;
    }
    const char *at = printed;
    for (; *at != 'e'; at++) {
        if (isdigit((unsigned char)*at)) /* The decimal point depends on the locale. */
            *out_digits++ = *at;
    }
    *out_digits = '\0';
    return (int)strtol(at + 1, NULL, 10);
}

static void print_magnitude(printer *print, double magnitude)
{
    static const char zeros[] = "0000000000000000";
    char digits[MAX_DIGITS + 1] = "";
    int power = shortest_digits(magnitude, digits);
    int count = (int)strlen(digits);
    char text[64];
    if (power < -4 || power >= 16)
        snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1,
                 power);
    else if (power < 0)
        snprintf(text, sizeof text, "0.%.*s%s", -power - 1, zeros, digits);
    else if (count <= power + 1)
        snprintf(text, sizeof text, "%s%.*s.0", digits, power + 1 - count, zeros);
    else
        snprintf(text, sizeof text, "%.*s.%s", power + 1, digits, digits + power + 1);
    jinja_spend(print->run, 16 * (size_t)count);
    put(print, text);
}

static void print_float(printer *print, double real)
{
    if (isnan(real)) {
        put(print, print->json ? "NaN" : "nan");
        return;
    }
    if (signbit(real))
        put(print, "-");
    if (isinf(real))
        put(print, print->json ? "Infinity" : "inf");
    else
        print_magnitude(print, fabs(real));
}

static bool is_printable(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    bool invisible = category == UTF8PROC_CATEGORY_CN || category >= UTF8PROC_CATEGORY_ZS;
    return character == ' ' || !invisible;
}

/* Leaves `out` empty for a character that stands for itself. */
static void escape(const printer *print, int32_t character, char quote, char out[ESCAPE_BYTES])
{
    const char *named = print->json ? "\n\r\t\b\f" : "\n\r\t";
    const char *found = character > 0 && character < ' ' ? strchr(named, character) : NULL;
    unsigned code = (unsigned)character;
    if (character == quote || character == '\\') {
        snprintf(out, ESCAPE_BYTES, "\\%c", character);
    } else if (found) {
        snprintf(out, ESCAPE_BYTES, "\\%c", "nrtbf"[found - named]);
    } else if (!print->json) {
        if (!is_printable(character))
            snprintf(out, ESCAPE_BYTES,
                     code < 0x100 ? "\\x%02x" : (code < 0x10000 ? "\\u%04x" : "\\U%08x"), code);
    } else if (print->style.ascii_only && code >= 0x10000) {
        code -= 0x10000;
        snprintf(out, ESCAPE_BYTES, "\\u%04x\\u%04x", 0xD800 + (code >> 10),
                 0xDC00 + (code & 0x3FF));
    } else if (code < ' ' || (print->style.ascii_only && code > '~')) {
        snprintf(out, ESCAPE_BYTES, "\\u%04x", code);
    }
}

static bool holds(printer *print, jinja_text text, const char *part)
{
    return jinja_find(print->run, text, 0, jinja_literal(part)) != JINJA_NOT_FOUND;
}

static void print_quoted(printer *print, jinja_text text)
{
    bool double_quotes = print->json || (holds(print, text, "'") && !holds(print, text, "\""));
    const char *quote = double_quotes ? "\"" : "'";
    put(print, quote);
    size_t copied = 0;
    for (size_t at = 0; at < text.size && jinja_spend(print->run, 1);) {
        size_t begin = at;
        char escaped[ESCAPE_BYTES] = "";
        escape(print, jinja_next_character(text, &at), quote[0], escaped);
        if (escaped[0] == '\0')
            continue;
        jinja_append(print->run, &print->out, jinja_cut(text, copied, begin));
        jinja_append_bytes(print->run, &print->out, escaped, strlen(escaped),
                           jinja_is_marked(text, begin));
        copied = at;
    }
    jinja_append(print->run, &print->out, jinja_cut(text, copied, text.size));
    put(print, quote);
}

static void break_line(printer *print)
{
    if (!print->style.indented)
        return;
    put(print, "\n");
    for (int level = 0; level < print->level; level++)
        jinja_append(print->run, &print->out, print->style.indent);
}

static void print_entry(printer *print, jinja_list entry)
{
    jinja_value key = entry.items[0];
    const char *quote = print->json && key.kind != JINJA_STRING ? "\"" : "";
    put(print, quote);
    print_value(print, key);
    put(print, quote);
    jinja_append(print->run, &print->out, print->style.key_separator);
    print_value(print, entry.items[1]);
}

static void print_items(printer *print, jinja_list items, bool are_entries)
{
    if (items.count == 0)
        return;
    print->level++;
    for (size_t at = 0; at < items.count && jinja_ok(print->run); at++) {
        if (at > 0)
            jinja_append(print->run, &print->out, print->style.item_separator);
        break_line(print);
        if (are_entries)
            print_entry(print, items.items[at].list);
        else
            print_value(print, items.items[at]);
    }
    print->level--;
    break_line(print);
}

static void print_dict(printer *print, jinja_value dict)
{
    jinja_list entries = jinja_entries(print->run, dict);
    if (print->style.sort_keys)
        entries = jinja_sort(print->run, entries, jinja_iterate(print->run, dict), false);
    put(print, "{");
    print_items(print, entries, true);
    put(print, "}");
}

static void print_sequence(printer *print, jinja_value sequence)
{
    bool round = sequence.kind == JINJA_TUPLE && !print->json;
    put(print, round ? "(" : "[");
    print_items(print, sequence.list, false);
    if (round && sequence.list.count == 1)
        put(print, ",");
    put(print, round ? ")" : "]");
}

static void print_scalar(printer *print, jinja_value value)
{
    if (value.kind == JINJA_INTEGER) {
        char digits[24];
        snprintf(digits, sizeof digits, "%" PRId64, value.integer);
        put(print, digits);
    } else if (value.kind == JINJA_FLOAT && value.digits) {
        put(print, value.digits);
    } else if (value.kind == JINJA_FLOAT) {
        print_float(print, value.real);
    } else if (value.kind == JINJA_BOOLEAN && value.integer) {
        put(print, print->json ? "true" : "True");
    } else if (value.kind == JINJA_BOOLEAN) {
        put(print, print->json ? "false" : "False");
    } else if (value.kind == JINJA_NONE) {
        put(print, print->json ? "null" : "None");
    } else if (value.kind == JINJA_UNDEFINED && !print->json) {
        put(print, "Undefined");
    } else {
        jinja_fail(print->run, "cannot write %s as %s", jinja_kind_name(value),
                   print->json ? "JSON" : "text");
    }
}

static void print_value(printer *print, jinja_value value)
{
    if (!jinja_enter(print->run))
        return;
    if (value.kind == JINJA_STRING)
        print_quoted(print, value.text);
    else if (value.kind == JINJA_DICT)
        print_dict(print, value);
    else if (value.kind == JINJA_LIST || value.kind == JINJA_TUPLE)
        print_sequence(print, value);
    else
        print_scalar(print, value);
    jinja_leave(print->run);
}

jinja_json_style jinja_json_default_style(void)
{
    return (jinja_json_style){.item_separator = jinja_literal(", "),
                              .key_separator = jinja_literal(": ")};
}

jinja_text jinja_to_text(jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_STRING)
        return value.text;
    printer print = {.run = run, .out = jinja_literal(""), .style = jinja_json_default_style()};
    if (value.kind != JINJA_UNDEFINED)
        print_value(&print, value);
    return print.out;
}

jinja_text jinja_to_json(jinja_run *run, jinja_value value, const jinja_json_style *style)
{
    printer print = {.run = run, .out = jinja_literal(""), .style = *style, .json = true};
    print_value(&print, value);
    return print.out;
}
