#include "runtime/text/view.h"

static const char *const SECTION_NAMES[SECTION_COUNT] = {
    [SECTION_STRINGS] = "strings",
    [SECTION_TOKENS] = "tokens",
    [SECTION_SLOTS] = "hash slots",
    [SECTION_MERGES] = "merges",
    [SECTION_BYTE_IDS] = "byte ids",
    [SECTION_ADDED_RAW] = "added tokens",
    [SECTION_ADDED_NORMALIZED] = "normalized added tokens",
    [SECTION_STEPS] = "steps",
    [SECTION_FRAMING_BEFORE] = "opening ids",
    [SECTION_FRAMING_AFTER] = "closing ids",
};

static bool is_id(const tables_view *view, int32_t id)
{
    return (uint32_t)id < view_count(view, SECTION_TOKENS);
}

static bool is_id_or_none(const tables_view *view, int32_t id)
{
    return id == NO_TOKEN || is_id(view, id);
}

static bool is_string(const tables_view *view, tables_string string)
{
    return (uint64_t)string.offset + string.size <= view_count(view, SECTION_STRINGS);
}

/* Strings that are spliced into a text must keep it valid, as PCRE2 is told not to check. */
static bool is_text(const tables_view *view, tables_string string)
{
    return is_string(view, string) && span_valid_size(view_string(view, string)) == string.size;
}

static bool token_is_sound(const tables_view *view, const tables_token *token)
{
    return is_string(view, token->key) && is_string(view, token->text) &&
           (uint64_t)token->first_merge + token->merge_count <= view_count(view, SECTION_MERGES) &&
           token->flags <= TOKEN_KNOWN_FLAGS;
}

static bool added_is_sound(const tables_view *view, const tables_added *added)
{
    return is_text(view, added->pattern) && added->pattern.size > 0 &&
           is_text(view, added->spelling) && is_id(view, added->id) &&
           added->flags <= ADDED_KNOWN_FLAGS;
}

static inline bool item_is_sound(const tables_view *view, tables_section section, uint32_t index)
{
    const void *items = view_items(view, section);
    switch (section) {
    case SECTION_TOKENS:
        return token_is_sound(view, &view->tokens[index]);
    case SECTION_MERGES:
        return is_id(view, view->merges[index].right) && is_id(view, view->merges[index].result);
    case SECTION_SLOTS:
    case SECTION_BYTE_IDS:
        return is_id_or_none(view, ((const int32_t *)items)[index]);
    case SECTION_ADDED_RAW:
    case SECTION_ADDED_NORMALIZED:
        return added_is_sound(view, (const tables_added *)items + index);
    case SECTION_STEPS:
        return view->steps[index].kind < STEP_KINDS && view->steps[index].argument.size > 0 &&
               is_text(view, view->steps[index].argument);
    default:
        return is_id(view, ((const int32_t *)items)[index]);
    }
}

static moec_status verify_items(const tables_view *view, moec_error *err)
{
    for (tables_section section = SECTION_TOKENS; section < SECTION_COUNT; section++) {
        for (uint32_t index = 0; index < view_count(view, section); index++) {
            if (!item_is_sound(view, section, index))
                return moec_fail(err, MOEC_BAD_PLAN, "item %u of the %s is damaged", index,
                                 SECTION_NAMES[section]);
        }
    }
    return MOEC_OK;
}

/* A search for a missing key ends only at an empty slot. */
static bool slots_are_searchable(const tables_view *view)
{
    uint32_t count = view_count(view, SECTION_SLOTS);
    for (uint32_t slot = 0; slot < count; slot++) {
        if (view->slots[slot] == NO_TOKEN)
            return (count & (count - 1)) == 0;
    }
    return false;
}

static moec_status verify_settings(const tables_view *view, moec_error *err)
{
    const tables_header *header = view->header;
    if (header->flags > TABLES_KNOWN_FLAGS || header->strip >= STRIP_KINDS)
        return moec_fail(err, MOEC_BAD_PLAN, "they are damaged, or need a newer moerun");
    if (!is_id_or_none(view, header->unknown_id) || !is_text(view, header->prefix) ||
        !is_text(view, header->space) || header->space.size == 0)
        return moec_fail(err, MOEC_BAD_PLAN, "the header is damaged");
    if (view_count(view, SECTION_TOKENS) > TABLES_MAX_IDS ||
        view_count(view, SECTION_STEPS) > TABLES_MAX_STEPS ||
        view_count(view, SECTION_BYTE_IDS) != TABLES_BYTE_VALUES || !slots_are_searchable(view))
        return moec_fail(err, MOEC_BAD_PLAN, "a section has an impossible size");
    return MOEC_OK;
}

static moec_status verify_layout(const tables_header *header, size_t size, moec_error *err)
{
    if (size < sizeof *header)
        return moec_fail(err, MOEC_BAD_PLAN, "truncated: %zu bytes, the header needs %zu", size,
                         sizeof *header);
    if (header->magic != TABLES_MAGIC)
        return moec_fail(err, MOEC_BAD_PLAN, "the magic number is wrong");
    if (header->version == 0 || header->version > TABLES_VERSION)
        return moec_fail(err, MOEC_BAD_PLAN, "version %u; this moerun reads versions 1 to %d",
                         header->version, TABLES_VERSION);
    if (header->size > size)
        return moec_fail(err, MOEC_BAD_PLAN, "truncated: %zu bytes of %u", size, header->size);
    for (tables_section section = 0; section < SECTION_COUNT; section++) {
        uint64_t offset = header->sections[section].offset;
        uint64_t end = offset + header->sections[section].count * tables_item_size(section);
        if (offset < sizeof *header || offset % TABLES_ALIGNMENT != 0 || end > header->size)
            return moec_fail(err, MOEC_BAD_PLAN, "the %s lie out of bounds",
                             SECTION_NAMES[section]);
    }
    return MOEC_OK;
}

moec_status tables_view_open(const void *tables, size_t size, tables_view *out_view,
                             moec_error *err)
{
    if ((uintptr_t)tables % TABLES_ALIGNMENT != 0)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "not aligned to %d bytes", TABLES_ALIGNMENT);
    MOEC_TRY(verify_layout(tables, size, err));
    out_view->header = tables;
    out_view->strings = view_items(out_view, SECTION_STRINGS);
    out_view->tokens = view_items(out_view, SECTION_TOKENS);
    out_view->slots = view_items(out_view, SECTION_SLOTS);
    out_view->merges = view_items(out_view, SECTION_MERGES);
    out_view->byte_ids = view_items(out_view, SECTION_BYTE_IDS);
    out_view->steps = view_items(out_view, SECTION_STEPS);
    MOEC_TRY(verify_settings(out_view, err));
    return verify_items(out_view, err);
}
