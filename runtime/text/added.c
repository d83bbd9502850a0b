#include "runtime/text/added.h"

#include "runtime/base/numbers.h"
#include "runtime/text/unicode.h"

/* -1 past the end, which is how the patterns are sorted. */
static int pattern_byte(const added_set *set, uint32_t index, size_t depth)
{
    text_span pattern = view_string(set->view, set->items[index].pattern);
    return depth < pattern.size ? (uint8_t)pattern.data[depth] : -1;
}

void added_set_open(const tables_view *view, tables_section section, added_set *out_set)
{
    *out_set = (added_set){view, view_items(view, section), view_count(view, section)};
    for (uint32_t index = 0; index < out_set->count; index++)
        out_set->starts_with[(uint8_t)view->strings[out_set->items[index].pattern.offset]] = true;
}

/* The first of the patterns [low, high) whose byte at `depth` is `byte` or more. */
static uint32_t first_from(const added_set *set, uint32_t low, uint32_t high, size_t depth,
                           int byte)
{
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (pattern_byte(set, middle, depth) < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static added_place advance_place(const added_scan *scan, added_place place, size_t target)
{
    while (place.scanned < target && place.source < scan->source.size)
        place.scanned += scan->source.data[place.source++] == ' ' ? scan->space_size : 1;
    return place;
}

static bool overlaps_plain_text(added_scan *scan, size_t size)
{
    const text_range *ranges = scan->options->plain_ranges;
    size_t count = scan->options->plain_range_count;
    if (count == 0)
        return false;
    scan->place = advance_place(scan, scan->place, scan->at);
    size_t end = advance_place(scan, scan->place, scan->at + size).source;
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (ranges[middle].end <= scan->place.source)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < count && ranges[low].begin < end; low++) {
        if (ranges[low].begin < ranges[low].end)
            return true;
    }
    return false;
}

static bool is_reserved(const added_scan *scan, int32_t id)
{
    const token_list *markers = scan->options->markers;
    for (size_t index = 0; markers && index < markers->count; index++) {
        if (markers->ids[index] == id)
            return true;
    }
    return scan->set->view->tokens[id].flags & TOKEN_SPECIAL;
}

static bool may_match(added_scan *scan, const tables_added *added)
{
    const tables_view *view = scan->set->view;
    /* The search takes the patterns' order on trust; this keeps a damaged order harmless. */
    if (!span_starts_with(span_slice(scan->text, scan->at, scan->text.size),
                          view_string(view, added->pattern)))
        return false;
    return !is_reserved(scan, added->id) || !overlaps_plain_text(scan, added->pattern.size);
}

static const tables_added *longest_here(added_scan *scan)
{
    const added_set *set = scan->set;
    const tables_added *longest = NULL;
    uint32_t low = 0;
    uint32_t high = set->count;
    for (size_t depth = 0; low < high && scan->at + depth < scan->text.size; depth++) {
        int byte = (uint8_t)scan->text.data[scan->at + depth];
        low = first_from(set, low, high, depth, byte);
        high = first_from(set, low, high, depth, byte + 1);
        if (low < high && set->items[low].pattern.size == depth + 1 &&
            may_match(scan, &set->items[low]))
            longest = &set->items[low];
    }
    return longest;
}

static size_t skip_spaces(text_span text, size_t at)
{
    for (size_t next = at; at < text.size; at = next) {
        if (!unicode_is_space(span_next_character(text, &next)))
            break;
    }
    return at;
}

static size_t skip_spaces_back(text_span text, size_t begin, size_t at)
{
    while (at > begin) {
        size_t start = at - 1;
        while (start > begin && is_continuation_byte(text.data[start]))
            start--;
        size_t next = start;
        if (!unicode_is_space(span_next_character(text, &next)))
            break;
        at = start;
    }
    return at;
}

static int32_t take_token(added_scan *scan, const tables_added *added, text_range *out_before)
{
    *out_before = (text_range){scan->consumed, MOEC_MAX(scan->consumed, scan->at)};
    if (added->flags & ADDED_STRIP_LEFT)
        out_before->end = skip_spaces_back(scan->text, out_before->begin, out_before->end);
    scan->at += added->pattern.size;
    if (added->flags & ADDED_STRIP_RIGHT)
        scan->consumed = skip_spaces(scan->text, MOEC_MAX(scan->consumed, scan->at));
    else
        scan->consumed = scan->at;
    return added->id;
}

int32_t added_scan_next(added_scan *scan, text_range *out_before)
{
    for (; scan->set->count > 0 && scan->at < scan->text.size; scan->at++) {
        if (!scan->set->starts_with[(uint8_t)scan->text.data[scan->at]])
            continue;
        const tables_added *added = longest_here(scan);
        if (added)
            return take_token(scan, added, out_before);
    }
    *out_before = (text_range){scan->consumed, scan->text.size};
    return NO_TOKEN;
}
