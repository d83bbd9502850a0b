/* Patterns are written for Oniguruma and run by PCRE2. The two share most of their syntax, but
 * some of it means different things, so only what is known to agree gets through. */
#include "compiler/tokenizer/tables_draft.h"

#include "runtime/text/pattern.h"

static bool is_one_of(char character, const char *set)
{
    return character != '\0' && strchr(set, character);
}

static size_t matching_size(text_span text, const char *const *choices, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        size_t size = strlen(choices[index]);
        if (span_starts_with(text, (text_span){choices[index], size}))
            return size;
    }
    return 0;
}

static size_t size_through_brace(text_span text)
{
    const char *brace = memchr(text.data, '}', text.size);
    return brace ? (size_t)(brace - text.data) + 1 : 0;
}

/* Each of these gives the size of the construct that starts `text`, or 0 to refuse it. */

static size_t escape_size(text_span text)
{
    if (text.size < 2)
        return 0;
    if (is_one_of(text.data[1], "sSdDrntf !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"))
        return 2;
    size_t size = size_through_brace(text);
    if (size < strlen("\\p{L}") || text.data[2] != '{')
        return 0;
    /* General categories only: for a script, PCRE2 also counts the script extensions. */
    bool is_category = is_one_of(text.data[1], "pP") && size <= strlen("\\p{Lu}") &&
                       is_one_of(text.data[3], "CLMNPSZ");
    return is_category || text.data[1] == 'x' ? size : 0;
}

static size_t group_size(text_span text)
{
    static const char *const GROUPS[] = {"(?:", "(?i:", "(?=", "(?!", "(?>", "(?<=", "(?<!"};
    if (text.size > 1 && is_one_of(text.data[1], "?*"))
        return matching_size(text, GROUPS, MOEC_COUNT(GROUPS));
    return 1;
}

/* Oniguruma reads {,n} as a count, {n,m}+ as a repeated group and {n}? as an optional one. */
static size_t count_size(text_span text)
{
    size_t size = size_through_brace(text);
    if (size == 0 || !is_one_of(text.data[1], "0123456789"))
        return 0;
    return size < text.size && is_one_of(text.data[size], "+?") ? 0 : size;
}

static size_t construct_size(text_span text, bool in_class)
{
    static const char *const CLASS_OPERATORS[] = {"[", "&&"};
    static const char *const ANCHORS_AND_EMPTY_CLASSES[] = {"^", "$", "[]", "[^]"};
    if (text.data[0] == '\\')
        return escape_size(text);
    if (in_class)
        return matching_size(text, CLASS_OPERATORS, MOEC_COUNT(CLASS_OPERATORS)) > 0 ? 0 : 1;
    if (text.data[0] == '(')
        return group_size(text);
    if (text.data[0] == '{')
        return count_size(text);
    return matching_size(text, ANCHORS_AND_EMPTY_CLASSES, MOEC_COUNT(ANCHORS_AND_EMPTY_CLASSES)) > 0
               ? 0
               : 1;
}

moec_status draft_check_pattern(text_span pattern, moec_error *err)
{
    bool in_class = false;
    for (size_t at = 0; at < pattern.size;) {
        text_span rest = span_slice(pattern, at, pattern.size);
        size_t size = construct_size(rest, in_class);
        if (size == 0) {
            rest.size = span_valid_size(span_slice(rest, 0, rest.size < 10 ? rest.size : 10));
            return moec_fail(err, MOEC_UNSUPPORTED,
                             "the construct at byte %zu of the pattern (\"%.*s\") is not supported",
                             at, (int)rest.size, rest.data);
        }
        if (is_one_of(rest.data[0], "[]"))
            in_class = rest.data[0] == '[';
        at += size;
    }
    pcre2_code *compiled = NULL;
    moec_status status = pattern_compile(pattern, &compiled, err);
    pcre2_code_free(compiled);
    return status;
}
