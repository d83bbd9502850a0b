/* Runs of UTF-8 and the characters in them. */
#ifndef MOEC_TEXT_CHARACTERS_H
#define MOEC_TEXT_CHARACTERS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <utf8proc.h>

#include "runtime/base/bytes.h"

/* Borrowed bytes; `data` is never NULL. */
typedef struct {
    const char *data;
    size_t size;
} text_span;

static inline text_span span_of_bytes(const moec_bytes *bytes)
{
    return (text_span){bytes_text(bytes), bytes->size};
}

static inline text_span span_slice(text_span text, size_t begin, size_t end)
{
    return (text_span){text.data + begin, end - begin};
}

static inline bool span_starts_with(text_span text, text_span start)
{
    return text.size >= start.size && memcmp(text.data, start.data, start.size) == 0;
}

static inline bool span_equals(text_span first, text_span second)
{
    return first.size == second.size && span_starts_with(first, second);
}

static inline bool is_continuation_byte(char byte)
{
    return ((uint8_t)byte & 0xC0) == 0x80;
}

/* The character at `*at`, which moves past it; or -1, if no valid one starts there. */
static inline int32_t span_next_character(text_span text, size_t *at)
{
    const uint8_t *bytes = (const uint8_t *)text.data + *at;
    if (bytes[0] < 0x80) {
        ++*at;
        return bytes[0];
    }
    int32_t character = -1;
    utf8proc_ssize_t size =
        utf8proc_iterate(bytes, (utf8proc_ssize_t)(text.size - *at), &character);
    *at += size > 0 ? (size_t)size : 1;
    return character;
}

/* The size of the longest start of `text` that is valid UTF-8. */
static inline size_t span_valid_size(text_span text)
{
    for (size_t at = 0; at < text.size;) {
        size_t start = at;
        if (span_next_character(text, &at) < 0)
            return start;
    }
    return text.size;
}

#endif
