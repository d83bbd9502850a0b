#include "runtime/chat/jinja/lexer.h"

#include <cjson/cJSON.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/chat/jinja/text.h"

static const char DIGITS[] = "0123456789";
static const char SPACES[] = " \t\n\v\f";

typedef struct {
    jinja_run *run;
    const char *start; /* A NUL follows the source. */
    const char *at;
    const char *end;
    jinja_token *last;
} lexer;

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

static bool is_name_byte(char byte)
{
    return is_digit(byte) || byte == '_' || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static jinja_text span(const char *begin, const char *end)
{
    return (jinja_text){.data = begin, .size = (size_t)(end - begin)};
}

static void move_to(lexer *lex, const char *to)
{
    for (; lex->at < to; lex->at++)
        lex->run->line += *lex->at == '\n';
}

static void skip_space(lexer *lex)
{
    move_to(lex, lex->end - jinja_strip(lex->run, span(lex->at, lex->end), NULL, JINJA_LEFT).size);
}

static void emit(lexer *lex, jinja_token_kind kind, const char *spelling, jinja_value value)
{
    jinja_token *token = jinja_allocate(lex->run, sizeof *token);
    if (!token)
        return;
    *token =
        (jinja_token){.kind = kind, .line = lex->run->line, .spelling = spelling, .value = value};
    lex->last->next = token;
    lex->last = token;
}

static void emit_spelled(lexer *lex, jinja_token_kind kind, const char *end, jinja_value value)
{
    emit(lex, kind, jinja_c_string(lex->run, span(lex->at, end)), value);
    move_to(lex, end);
}

jinja_value jinja_read_number(jinja_run *run, jinja_text text)
{
    text = jinja_replace(run, text, jinja_literal("_"), jinja_literal(""), -1);
    const char *spelling = jinja_c_string(run, text);
    if (!strpbrk(spelling, DIGITS) || strspn(spelling, "+-.0123456789eE") != text.size)
        return jinja_undefined("number");
    char *end = NULL;
    errno = 0;
    long long integer = strtoll(spelling, &end, 10);
    if (*end == '\0' && errno == 0)
        return jinja_integer(integer);
    if (*end == '\0')
        return jinja_refuse(run, "the integer %.40s, which needs more than 64 bits,", spelling);
    /* Unlike strtod, cJSON reads a decimal point in every locale. */
    cJSON *parsed = cJSON_ParseWithOpts(spelling + (spelling[0] == '+'), NULL, true);
    jinja_value number = parsed ? jinja_float(parsed->valuedouble) : jinja_undefined("number");
    cJSON_Delete(parsed);
    return number;
}

static void read_number(lexer *lex)
{
    const char *end = lex->at + strspn(lex->at, "_0123456789");
    bool is_index = lex->at[-1] == '.'; /* As in pairs.0.1 */
    if (!is_index && end[0] == '.' && is_digit(end[1]))
        end += 1 + strspn(end + 1, "_0123456789");
    if (end[0] == 'e' || end[0] == 'E') {
        const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
        if (is_digit(*exponent))
            end = exponent + strspn(exponent, DIGITS);
    }
    emit_spelled(lex, TOKEN_CONSTANT, end, jinja_read_number(lex->run, span(lex->at, end)));
}

static const char *read_code(lexer *lex, const char *at, size_t count, int base, jinja_text *text)
{
    const char *digits = jinja_c_string(lex->run, span(at, at + strnlen(at, count)));
    long long code = strtoll(digits, NULL, base);
    if (strspn(digits, "0123456789abcdefABCDEF") != count || code > 0x10FFFF ||
        (code >= 0xD800 && code <= 0xDFFF)) {
        jinja_fail(lex->run, "an escape in a string names no character");
        return at;
    }
    jinja_append_character(lex->run, text, (int32_t)code, false);
    return at + count;
}

/* `at` follows a backslash. Returns where the string goes on. */
static const char *read_escape(lexer *lex, const char *at, jinja_text *text)
{
    static const char letters[] = "ntrabfv\\'\"";
    static const char meanings[] = "\n\t\r\a\b\f\v\\'\"";
    const char *letter = *at ? strchr(letters, *at) : NULL;
    if (letter) {
        jinja_append_character(lex->run, text, meanings[letter - letters], false);
        return at + 1;
    }
    size_t octal_count = strspn(at, "01234567");
    if (octal_count > 0)
        return read_code(lex, at, octal_count < 3 ? octal_count : 3, 8, text);
    switch (*at) {
    case '\n':
        return at + 1;
    case 'x':
        return read_code(lex, at + 1, 2, 16, text);
    case 'u':
        return read_code(lex, at + 1, 4, 16, text);
    case 'U':
        return read_code(lex, at + 1, 8, 16, text);
    case 'N':
        jinja_refuse(lex->run, "the escape \\N");
        return at;
    default:
        jinja_append_literal(lex->run, text, "\\");
        return at;
    }
}

static void read_string(lexer *lex)
{
    jinja_text text = jinja_literal("");
    const char *at = lex->at + 1;
    while (at < lex->end && *at != *lex->at && jinja_ok(lex->run)) {
        if (*at == '\\')
            at = read_escape(lex, at + 1, &text);
        else
            jinja_append_bytes(lex->run, &text, at++, 1, false);
    }
    if (at == lex->end)
        jinja_fail(lex->run, "a string is not closed");
    else
        emit_spelled(lex, TOKEN_CONSTANT, at + 1, jinja_string(text));
}

static void read_symbol(lexer *lex, int *open_braces)
{
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    char first = *lex->at;
    size_t size = 1;
    for (size_t index = 0; index < MOEC_COUNT(pairs); index++)
        size += starts_with(lex->at, pairs[index]);
    if (size == 1 && (first == '\0' || !strchr("+-*/%~<>=()[]{}.,:|", first))) {
        jinja_fail(lex->run, "unexpected byte 0x%02X in a tag", (unsigned char)first);
        return;
    }
    *open_braces += (first == '{') - (first == '}');
    emit_spelled(lex, TOKEN_SYMBOL, lex->at + size, jinja_none());
}

static void read_token(lexer *lex, int *open_braces)
{
    const char *end = lex->at;
    if (is_digit(*end)) {
        read_number(lex);
    } else if (is_name_byte(*end)) {
        while (is_name_byte(*end))
            end++;
        emit_spelled(lex, TOKEN_NAME, end, jinja_none());
    } else if (*end == '\'' || *end == '"') {
        read_string(lex);
    } else {
        read_symbol(lex, open_braces);
    }
}

static bool is_sign(char byte)
{
    return byte == '-' || byte == '+';
}

/* Moves past the two characters at `closer` and the white space that the tag takes with it. */
static void close_tag(lexer *lex, const char *closer, char sign)
{
    move_to(lex, closer + 2);
    if (sign == '-')
        skip_space(lex);
    else if (sign != '+' && closer[0] != '}' && *lex->at == '\n')
        move_to(lex, lex->at + 1);
}

static void read_tag(lexer *lex, const char *opener, const char *closer)
{
    int line = lex->run->line;
    int open_braces = 0;
    emit(lex, TOKEN_SYMBOL, opener, jinja_none());
    for (skip_space(lex); lex->at < lex->end && jinja_ok(lex->run); skip_space(lex)) {
        const char *after_sign = lex->at + is_sign(*lex->at);
        if (open_braces <= 0 && starts_with(after_sign, closer)) {
            emit(lex, TOKEN_SYMBOL, closer, jinja_none());
            close_tag(lex, after_sign, *lex->at);
            return;
        }
        read_token(lex, &open_braces);
    }
    lex->run->line = line;
    jinja_fail(lex->run, "%s is not closed", opener);
}

static void skip_comment(lexer *lex)
{
    const char *closer = memmem(lex->at, (size_t)(lex->end - lex->at), "#}", 2);
    if (!closer)
        jinja_fail(lex->run, "{# is not closed");
    else
        close_tag(lex, closer, *(closer > lex->at ? closer - 1 : closer));
}

/* Emits the text before `tag`, less the white space that the tag takes with it. */
static void read_text(lexer *lex, const char *tag)
{
    jinja_text text = span(lex->at, tag);
    if (tag < lex->end && tag[2] == '-') {
        text = jinja_strip(lex->run, text, NULL, JINJA_RIGHT);
    } else if (tag < lex->end && tag[1] != '{' && tag[2] != '+') {
        const char *line = tag;
        while (line > lex->at && line[-1] != '\n')
            line--;
        bool starts_line = line == lex->start || line[-1] == '\n';
        if (starts_line && jinja_strip(lex->run, span(line, tag), NULL, JINJA_LEFT).size == 0)
            text = span(lex->at, line);
    }
    if (text.size > 0)
        emit(lex, TOKEN_TEXT, "text", jinja_string(text));
    move_to(lex, tag);
}

static const char *find_tag(const lexer *lex, const char *at)
{
    while (at < lex->end && !(at[0] == '{' && (at[1] == '{' || at[1] == '%' || at[1] == '#')))
        at++;
    return at;
}

/* The closing %} if `tag` is a block that holds only `word`; otherwise NULL. */
static const char *match_block(const char *tag, const char *word)
{
    if (tag[1] != '%')
        return NULL;
    const char *at = tag + 2 + is_sign(tag[2]);
    at += strspn(at, SPACES);
    if (!starts_with(at, word))
        return NULL;
    at += strlen(word);
    at += strspn(at, SPACES);
    at += is_sign(*at);
    return starts_with(at, "%}") ? at : NULL;
}

static void read_raw(lexer *lex, const char *closer)
{
    close_tag(lex, closer, closer[-1] == '-' ? '-' : '+');
    for (const char *tag = find_tag(lex, lex->at); tag < lex->end; tag = find_tag(lex, tag + 1)) {
        closer = match_block(tag, "endraw");
        if (closer) {
            read_text(lex, tag);
            close_tag(lex, closer, closer[-1]);
            return;
        }
    }
    jinja_fail(lex->run, "raw has no endraw");
}

static void read_text_and_tag(lexer *lex)
{
    const char *tag = find_tag(lex, lex->at);
    read_text(lex, tag);
    if (tag == lex->end)
        return;
    const char *raw_closer = match_block(tag, "raw");
    move_to(lex, tag + 2 + is_sign(tag[2]));
    if (raw_closer)
        read_raw(lex, raw_closer);
    else if (tag[1] == '#')
        skip_comment(lex);
    else if (tag[1] == '%')
        read_tag(lex, "{%", "%}");
    else
        read_tag(lex, "{{", "}}");
}

/* Drops a byte-order mark and, as Jinja does, makes every line end \n and drops the last one. */
static jinja_text tidy(jinja_run *run, jinja_text text)
{
    jinja_text mark = jinja_literal("\xEF\xBB\xBF");
    if (jinja_has_at(text, 0, mark))
        text = jinja_cut(text, mark.size, text.size);
    text = jinja_replace(run, text, jinja_literal("\r\n"), jinja_literal("\n"), -1);
    text = jinja_replace(run, text, jinja_literal("\r"), jinja_literal("\n"), -1);
    if (text.size > 0 && text.data[text.size - 1] == '\n')
        text.size--;
    return text;
}

const jinja_token *jinja_tokenize(jinja_run *run, const char *source, size_t size)
{
    if (size > JINJA_MAX_SOURCE_BYTES) {
        jinja_fail(run, "the template has %zu bytes; the limit is %d", size,
                   JINJA_MAX_SOURCE_BYTES);
        return NULL;
    }
    jinja_text text = tidy(run, (jinja_text){.data = source, .size = size});
    const char *start = jinja_c_string(run, text);
    if (!jinja_ok(run))
        return NULL;
    jinja_token head = {0};
    lexer lex = {.run = run, .start = start, .at = start, .end = start + text.size, .last = &head};
    run->line = 1;
    size_t invalid = jinja_find_invalid(text);
    if (invalid != JINJA_NOT_FOUND) {
        move_to(&lex, start + invalid);
        jinja_fail(run, "the template is not UTF-8");
    }
    while (lex.at < lex.end && jinja_ok(run))
        read_text_and_tag(&lex);
    emit(&lex, TOKEN_END, "the end of the template", jinja_none());
    return head.next;
}
