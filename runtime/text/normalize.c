#include "runtime/text/normalize.h"

#include <stdlib.h>

#include "runtime/text/unicode.h"

enum {
    FIRST_COMBINING_MARK = 0x300, /* Characters below it are in NFC, and join nothing before. */
    MAX_DECOMPOSITION = 4,
    COMBINING_CLASSES = 256,
};

static int combining_class(int32_t character)
{
    return utf8proc_get_property(character)->combining_class;
}

/* A stable counting sort. utf8proc's own ordering is quadratic in the length of a run. */
static bool sort_marks(int32_t *marks, size_t count)
{
    int32_t *sorted = malloc(count * sizeof *sorted);
    if (!sorted)
        return false;
    size_t starts[COMBINING_CLASSES + 1] = {0};
    for (size_t index = 0; index < count; index++)
        starts[combining_class(marks[index]) + 1]++;
    for (int rank = 1; rank < COMBINING_CLASSES; rank++)
        starts[rank] += starts[rank - 1];
    for (size_t index = 0; index < count; index++)
        sorted[starts[combining_class(marks[index])]++] = marks[index];
    memcpy(marks, sorted, count * sizeof *sorted);
    free(sorted);
    return true;
}

static bool order_marks(int32_t *characters, size_t count)
{
    size_t begin = 0;
    while (begin < count) {
        size_t end = begin;
        bool ordered = true;
        for (; end < count && combining_class(characters[end]) != 0; end++) {
            if (end > begin &&
                combining_class(characters[end - 1]) > combining_class(characters[end]))
                ordered = false;
        }
        if (!ordered && !sort_marks(characters + begin, end - begin))
            return false;
        begin = end + 1;
    }
    return true;
}

static void decompose(int32_t character, moec_bytes *pending)
{
    int32_t parts[MAX_DECOMPOSITION];
    int unused_boundary = 0;
    utf8proc_ssize_t count = utf8proc_decompose_char(character, parts, MAX_DECOMPOSITION,
                                                     UTF8PROC_DECOMPOSE, &unused_boundary);
    if (count > 0 && count <= MAX_DECOMPOSITION)
        bytes_append(pending, parts, (size_t)count * sizeof *parts);
    else
        bytes_append(pending, &character, sizeof character);
}

/* `pending` holds decomposed characters as int32_t, and is left empty. */
static void compose(moec_bytes *pending, moec_bytes *out_text)
{
    int32_t *characters = (int32_t *)pending->data;
    size_t count = pending->size / sizeof *characters;
    if (pending->failed || !order_marks(characters, count)) {
        out_text->failed = true;
    } else if (count > 0) {
        /* In place; the NUL that it writes fits where moec_bytes keeps its own. */
        utf8proc_ssize_t size = utf8proc_reencode(characters, (utf8proc_ssize_t)count,
                                                  UTF8PROC_COMPOSE | UTF8PROC_STABLE);
        bytes_append(out_text, characters, (size_t)size);
    }
    bytes_truncate(pending, 0);
}

static bool is_surely_nfc(text_span text)
{
    for (size_t at = 0; at < text.size;) {
        if (span_next_character(text, &at) >= FIRST_COMBINING_MARK)
            return false;
    }
    return true;
}

static void append_nfc(text_span text, moec_bytes *out_text)
{
    moec_bytes pending = {0};
    for (size_t at = 0; at < text.size;) {
        size_t start = at;
        int32_t character = span_next_character(text, &at);
        if (unicode_is_nfc_barrier(character)) {
            compose(&pending, out_text);
            bytes_append(out_text, text.data + start, at - start);
        } else {
            decompose(character, &pending);
        }
    }
    compose(&pending, out_text);
    bytes_free(&pending);
}

void text_replace(text_span text, text_span old, text_span replacement, moec_bytes *out_text)
{
    size_t copied = 0;
    for (size_t at = 0; at < text.size;) {
        if (text.data[at] != old.data[0] ||
            !span_starts_with(span_slice(text, at, text.size), old)) {
            at++;
            continue;
        }
        bytes_append(out_text, text.data + copied, at - copied);
        bytes_append(out_text, replacement.data, replacement.size);
        at += old.size;
        copied = at;
    }
    bytes_append(out_text, text.data + copied, text.size - copied);
}

void text_normalize(const text_normalizer *normalizer, text_span text, moec_bytes *out_text)
{
    moec_bytes composed = {0};
    if (normalizer->nfc && !is_surely_nfc(text)) {
        append_nfc(text, &composed);
        out_text->failed |= composed.failed;
        text = span_of_bytes(&composed);
    }
    bytes_append(out_text, normalizer->prefix.data, normalizer->prefix.size);
    text_replace(text, (text_span){" ", 1}, normalizer->space, out_text);
    bytes_free(&composed);
}
