/* Verified tables, with a typed pointer to each section. */
#ifndef MOEC_TEXT_VIEW_H
#define MOEC_TEXT_VIEW_H

#include "runtime/base/error.h"
#include "runtime/text/characters.h"
#include "runtime/text/format.h"

typedef struct {
    const tables_header *header;
    const char *strings;
    const tables_token *tokens;
    const int32_t *slots;
    const tables_merge *merges;
    const int32_t *byte_ids;
    const tables_step *steps;
} tables_view;

/* Past this call every offset and id in the tables is in bounds. */
MOEC_MUST_USE moec_status tables_view_open(const void *tables, size_t size, tables_view *out_view,
                                           moec_error *err);

static inline uint32_t view_count(const tables_view *view, tables_section section)
{
    return view->header->sections[section].count;
}

static inline const void *view_items(const tables_view *view, tables_section section)
{
    return (const char *)view->header + view->header->sections[section].offset;
}

static inline text_span view_string(const tables_view *view, tables_string string)
{
    return (text_span){view->strings + string.offset, string.size};
}

#endif
