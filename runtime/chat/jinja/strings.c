/* Python's string algorithms, on marked text. */
#include <string.h>
#include <utf8proc.h>

#include "runtime/chat/jinja/text.h"

static bool is_stripped(jinja_run *run, jinja_text character, const jinja_text *characters)
{
    if (!jinja_spend(run, 1))
        return false;
    if (characters)
        return jinja_find(run, *characters, 0, character) != JINJA_NOT_FOUND;
    size_t at = 0;
    return jinja_is_space(jinja_next_character(character, &at));
}

jinja_text jinja_strip(jinja_run *run, jinja_text text, const jinja_text *characters,
                       jinja_sides sides)
{
    size_t begin = 0;
    size_t end = text.size;
    while ((sides & JINJA_LEFT) && begin < end) {
        size_t next = begin;
        jinja_next_character(text, &next);
        if (!is_stripped(run, jinja_cut(text, begin, next), characters))
            break;
        begin = next;
    }
    while ((sides & JINJA_RIGHT) && begin < end) {
        size_t last = end - 1;
        while (last > begin && (text.data[last] & 0xC0) == 0x80)
            last--;
        if (!is_stripped(run, jinja_cut(text, last, end), characters))
            break;
        end = last;
    }
    return jinja_cut(text, begin, end);
}

static size_t first_word_size(jinja_run *run, jinja_text text)
{
    size_t size = 0;
    for (size_t at = 0; at < text.size && !jinja_is_space(jinja_next_character(text, &at));)
        size = at;
    jinja_spend(run, size);
    return size;
}

static jinja_list split_words(jinja_run *run, jinja_text text, int64_t limit)
{
    jinja_list words = {0};
    text = jinja_strip(run, text, NULL, JINJA_LEFT);
    while (text.size > 0 && jinja_ok(run)) {
        size_t size = (int64_t)words.count == limit ? text.size : first_word_size(run, text);
        jinja_push(run, &words, jinja_string(jinja_cut(text, 0, size)));
        text = jinja_strip(run, jinja_cut(text, size, text.size), NULL, JINJA_LEFT);
    }
    return words;
}

jinja_list jinja_split(jinja_run *run, jinja_text text, const jinja_text *separator, int64_t limit)
{
    if (!separator)
        return split_words(run, text, limit);
    if (separator->size == 0)
        jinja_fail(run, "cannot split at an empty separator");
    jinja_list parts = {0};
    size_t begin = 0;
    while ((int64_t)parts.count != limit) {
        size_t end = jinja_find(run, text, begin, *separator);
        if (end == JINJA_NOT_FOUND)
            break;
        jinja_push(run, &parts, jinja_string(jinja_cut(text, begin, end)));
        begin = end + separator->size;
    }
    jinja_push(run, &parts, jinja_string(jinja_cut(text, begin, text.size)));
    return parts;
}

static bool ends_line(int32_t character)
{
    return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

jinja_list jinja_split_lines(jinja_run *run, jinja_text text, bool keep_ends)
{
    jinja_list lines = {0};
    size_t begin = 0;
    for (size_t at = 0; at < text.size && jinja_spend(run, 1);) {
        size_t end = at;
        if (!ends_line(jinja_next_character(text, &at)))
            continue;
        if (jinja_has_at(text, end, jinja_literal("\r\n")))
            at++;
        jinja_push(run, &lines, jinja_string(jinja_cut(text, begin, keep_ends ? at : end)));
        begin = at;
    }
    if (begin < text.size)
        jinja_push(run, &lines, jinja_string(jinja_cut(text, begin, text.size)));
    return lines;
}

jinja_text jinja_replace(jinja_run *run, jinja_text text, jinja_text old, jinja_text replacement,
                         int64_t limit)
{
    jinja_text result = jinja_literal("");
    size_t copied = 0;
    size_t from = 0;
    for (int64_t count = 0; count != limit && jinja_spend(run, 1); count++) {
        size_t found = jinja_find(run, text, from, old);
        if (found == JINJA_NOT_FOUND)
            break;
        jinja_append(run, &result, jinja_cut(text, copied, found));
        jinja_append(run, &result, replacement);
        copied = found + old.size;
        from = copied;
        if (from == text.size)
            break;
        if (old.size == 0) /* It matches before every character. */
            jinja_next_character(text, &from);
    }
    jinja_append(run, &result, jinja_cut(text, copied, text.size));
    return result;
}

static bool starts_word_after(int32_t character, jinja_case wanted)
{
    if (wanted == JINJA_TITLE_LETTERS)
        return !utf8proc_islower(character) && !utf8proc_isupper(character);
    if (wanted == JINJA_TITLE_WORDS)
        return jinja_is_space(character) ||
               (character > 0 && character < 0x80 && strchr("-({[<", character));
    return wanted == JINJA_UPPER;
}

jinja_text jinja_change_case(jinja_run *run, jinja_text text, jinja_case wanted)
{
    jinja_text result = jinja_literal("");
    bool upper = wanted != JINJA_LOWER;
    for (size_t at = 0; at < text.size && jinja_ok(run);) {
        bool marked = jinja_is_marked(text, at);
        int32_t character = jinja_next_character(text, &at);
        int32_t changed = upper ? utf8proc_toupper(character) : utf8proc_tolower(character);
        jinja_append_character(run, &result, changed, marked);
        upper = starts_word_after(character, wanted);
    }
    return result;
}

jinja_text jinja_repeat(jinja_run *run, jinja_text text, int64_t times)
{
    jinja_text result = jinja_literal("");
    for (int64_t count = 0; count < times && text.size > 0 && jinja_ok(run); count++)
        jinja_append(run, &result, text);
    return result;
}

jinja_text jinja_join(jinja_run *run, jinja_list items, jinja_text separator)
{
    jinja_text result = jinja_literal("");
    for (size_t at = 0; at < items.count && jinja_spend(run, 1); at++) {
        if (at > 0)
            jinja_append(run, &result, separator);
        jinja_append(run, &result, jinja_to_text(run, items.items[at]));
    }
    return result;
}
