/* Building and reading marked text. A buffer holds its bytes, then as many marks. */
#include "runtime/chat/jinja/text.h"

#include <string.h>
#include <utf8proc.h>

jinja_text jinja_literal(const char *literal)
{
    return (jinja_text){.data = literal, .size = strlen(literal)};
}

jinja_text jinja_cut(jinja_text text, size_t begin, size_t end)
{
    if (begin >= end)
        return jinja_literal("");
    text.data += begin;
    if (text.marks)
        text.marks += begin;
    text.size = end - begin;
    return text;
}

/* Unused marks are zero, so a piece without marks needs none written. */
static void write_piece(jinja_room *room, jinja_text piece)
{
    if (piece.size == 0)
        return;
    memcpy(room->next, piece.data, piece.size);
    if (piece.marks)
        memcpy(room->next + room->capacity, piece.marks, piece.size);
    room->next += piece.size;
}

static bool make_room(jinja_run *run, jinja_text *text, size_t extra)
{
    size_t needed = text->size + extra;
    if (needed > JINJA_MAX_TEXT_BYTES)
        jinja_fail(run, "the text is longer than %d MiB", JINJA_MAX_TEXT_BYTES >> 20);
    if (!jinja_spend(run, 1 + extra / JINJA_BYTES_PER_STEP))
        return false;
    jinja_room *room = text->room;
    if (room && text->data + text->size == room->next && extra <= (size_t)(room->end - room->next))
        return true;
    size_t capacity = needed + needed / 2 + 8;
    room = jinja_allocate(run, sizeof *room + 2 * capacity);
    if (!room)
        return false;
    char *data = (char *)(room + 1);
    *room = (jinja_room){.next = data, .end = data + capacity, .capacity = capacity};
    write_piece(room, *text);
    *text = (jinja_text){.data = data, .marks = room->end, .size = text->size, .room = room};
    return true;
}

void jinja_append(jinja_run *run, jinja_text *text, jinja_text piece)
{
    if (piece.size == 0 || !make_room(run, text, piece.size))
        return;
    write_piece(text->room, piece);
    text->size += piece.size;
}

void jinja_append_bytes(jinja_run *run, jinja_text *text, const char *data, size_t size,
                        bool marked)
{
    size_t before = text->size;
    jinja_append(run, text, (jinja_text){.data = data, .size = size});
    if (marked && text->size > before)
        memset(text->room->next + text->room->capacity - size, 1, size);
}

void jinja_append_literal(jinja_run *run, jinja_text *text, const char *literal)
{
    jinja_append(run, text, jinja_literal(literal));
}

void jinja_append_character(jinja_run *run, jinja_text *text, int32_t character, bool marked)
{
    uint8_t encoded[4];
    size_t size = (size_t)utf8proc_encode_char(character, encoded);
    jinja_append_bytes(run, text, (const char *)encoded, size, marked);
}

const char *jinja_c_string(jinja_run *run, jinja_text text)
{
    char *copy = jinja_allocate(run, text.size + 1);
    if (!copy || text.size == 0)
        return "";
    return memcpy(copy, text.data, text.size);
}

bool jinja_is_marked(jinja_text text, size_t at)
{
    return text.marks && text.marks[at];
}

bool jinja_has_at(jinja_text text, size_t at, jinja_text part)
{
    if (at > text.size || part.size > text.size - at)
        return false;
    return part.size == 0 || memcmp(text.data + at, part.data, part.size) == 0;
}

size_t jinja_find(jinja_run *run, jinja_text text, size_t from, jinja_text part)
{
    if (!jinja_ok(run) || from > text.size || part.size > text.size - from)
        return JINJA_NOT_FOUND;
    if (part.size == 0)
        return from;
    const char *found = memmem(text.data + from, text.size - from, part.data, part.size);
    size_t end = found ? (size_t)(found - text.data) : text.size;
    jinja_spend(run, 1 + (end - from + part.size) / JINJA_BYTES_PER_STEP);
    return found ? end : JINJA_NOT_FOUND;
}

/* The character's size, or a negative number. */
static ptrdiff_t decode(jinja_text text, size_t at, int32_t *out_character)
{
    return utf8proc_iterate((const uint8_t *)text.data + at, (utf8proc_ssize_t)(text.size - at),
                            out_character);
}

int32_t jinja_next_character(jinja_text text, size_t *at)
{
    int32_t character = 0;
    ptrdiff_t size = decode(text, *at, &character);
    *at += size > 0 ? (size_t)size : 1;
    return size > 0 ? character : 0xFFFD;
}

size_t jinja_count_characters(jinja_run *run, jinja_text text)
{
    size_t count = 0;
    for (size_t at = 0; at < text.size; count++)
        jinja_next_character(text, &at);
    jinja_spend(run, count / 4);
    return count;
}

size_t jinja_character_offset(jinja_run *run, jinja_text text, size_t index)
{
    size_t at = 0;
    for (size_t count = 0; count < index && at < text.size; count++)
        jinja_next_character(text, &at);
    jinja_spend(run, at / 4);
    return at;
}

size_t jinja_find_invalid(jinja_text text)
{
    for (size_t at = 0; at < text.size;) {
        int32_t character = 0;
        ptrdiff_t size = decode(text, at, &character);
        if (size <= 0)
            return at;
        at += (size_t)size;
    }
    return JINJA_NOT_FOUND;
}

/* Python's definition, which takes in a few more control codes than Unicode's. */
bool jinja_is_space(int32_t character)
{
    const utf8proc_property_t *property = utf8proc_get_property(character);
    return property->category == UTF8PROC_CATEGORY_ZS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}
