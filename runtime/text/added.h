/* Finds added tokens in a text: leftmost first, then longest. */
#ifndef MOEC_TEXT_ADDED_H
#define MOEC_TEXT_ADDED_H

#include "runtime/text/tokenizer.h"
#include "runtime/text/view.h"

typedef struct {
    const tables_view *view;
    const tables_added *items;
    uint32_t count;
    bool starts_with[TABLES_BYTE_VALUES];
} added_set;

void added_set_open(const tables_view *view, tables_section section, added_set *out_set);

/* A place in the scanned text, and the same place in the caller's. */
typedef struct {
    size_t scanned;
    size_t source;
} added_place;

/* Set the fields down to `place` and zero the rest. */
typedef struct {
    const added_set *set;
    text_span text;
    /* `text` is part of `source`, maybe normalized, and plain ranges count bytes of `source`. */
    const encode_options *options;
    text_span source;
    size_t space_size; /* The bytes in `text` for a space in `source`. */
    added_place place;

    size_t at;       /* Where the search goes on. */
    size_t consumed; /* Beyond `at` when the last token swallowed spaces. */
} added_scan;

/* The next token's id, and in `out_before` the text since the last one. After the last token it
 * gives NO_TOKEN and the rest of the text. */
int32_t added_scan_next(added_scan *scan, text_range *out_before);

#endif
