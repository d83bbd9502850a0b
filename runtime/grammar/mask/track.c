#include "runtime/grammar/mask/track.h"

#include <string.h>

void track_enter(reply_track *self, const layout_place *next)
{
    self->place = next;
    self->spaces = 0;
    self->matched = 0;
    self->matched_alias = 0;
    self->first_phrase = 0;
    self->end_phrase = next->phrase_count;
    self->json = cursor_start(next->rule);
    self->tagged.count = 0;
}

/* The first phrase in play whose next symbol is `symbol` or above. */
static uint32_t find_phrase(const reply_track *self, unsigned symbol)
{
    uint32_t low = self->first_phrase;
    uint32_t high = self->end_phrase;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if ((uint8_t)self->place->phrases[middle].text[self->matched] < symbol)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Changes nothing when it refuses. */
static bool push_in_phrase(reply_track *self, uint8_t symbol)
{
    uint32_t first = find_phrase(self, symbol);
    uint32_t end = find_phrase(self, symbol + 1U);
    if (first == end)
        return false;
    self->first_phrase = first;
    self->end_phrase = end;
    const layout_phrase *found = &self->place->phrases[first];
    /* A phrase that starts others, as a tool's name may, is left only by the byte after it. */
    if (found->text[++self->matched] == '\0' && first + 1 == end)
        track_enter(self, found->next);
    return true;
}

/* The opening quote is not written, so it goes to the cursor before anything else. */
static bool begin_string(reply_track *self, workspace *space)
{
    bool has_begun = self->matched > 0;
    self->matched = 1;
    return has_begun || cursor_push(&self->json, space, '"');
}

/* NULL unless the place may end here. */
static const layout_place *way_out(reply_track *self, workspace *space)
{
    const layout_place *here = self->place;
    if (here->kind == PLACE_JSON)
        return cursor_may_end(&self->json) ? here->next : NULL;
    if (here->kind == PLACE_STRING)
        return begin_string(self, space) && cursor_push(&self->json, space, '"') ? here->next
                                                                                 : NULL;
    if (here->kind != PLACE_PHRASES)
        return NULL;
    if (self->matched == 0)
        return here->next;
    const layout_phrase *shortest = &here->phrases[self->first_phrase];
    return shortest->text[self->matched] == '\0' ? shortest->next : NULL;
}

static bool pass_on(reply_track *self, workspace *space)
{
    const layout_place *next = way_out(self, space);
    if (next)
        track_enter(self, next);
    return next != NULL;
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* `matched` counts the bytes of the tag that the text ends with. After a mismatch, the end of what
 * was matched may still start the tag. */
static bool completes_tag(const char *tag, uint32_t *matched, uint8_t byte)
{
    uint32_t size = *matched + 1;
    while (size > 0 && (byte != (uint8_t)tag[size - 1] ||
                        memcmp(tag, tag + *matched + 1 - size, size - 1) != 0))
        size--;
    *matched = size;
    return tag[size] == '\0';
}

static bool push_in_text(reply_track *self, uint8_t byte)
{
    if (self->place->bars_brace) {
        bool is_first = self->matched == 0 && !is_space(byte);
        self->matched |= is_first;
        return !is_first || byte != '{';
    }
    if (!self->place->next)
        return true;
    const call_syntax *syntax = self->place->syntax;
    if (completes_tag(syntax->section_open, &self->matched, byte) ||
        (syntax->section_alias && completes_tag(syntax->section_alias, &self->matched_alias, byte)))
        track_enter(self, self->place->next);
    return true;
}

static bool push_in_tagged_value(reply_track *self, workspace *space, uint8_t byte)
{
    const layout_place *here = self->place;
    if (self->matched == 0)
        tagged_value_start(&self->tagged, here->syntax, here->rule, space);
    self->matched = 1;
    if (!tagged_value_push(&self->tagged, here->syntax, space, byte))
        return false;
    if (self->tagged.is_whole)
        track_enter(self, here->next);
    return true;
}

bool track_push_byte(reply_track *self, workspace *space, uint8_t byte)
{
    const layout_place *here = self->place;
    if (self->matched == 0 && self->spaces < here->most_spaces &&
        (here->bars_blanks ? byte == '\n' : is_space(byte))) {
        self->spaces++;
        return true;
    }
    if (here->kind == PLACE_TEXT)
        return push_in_text(self, byte);
    if (here->kind == PLACE_TAGGED)
        return push_in_tagged_value(self, space, byte);
    if (here->kind == PLACE_STRING)
        return begin_string(self, space) && cursor_push_bare(&self->json, space, byte);
    if (here->kind == PLACE_JSON && self->json.stage != AT_END) {
        self->matched = 1;
        return cursor_push(&self->json, space, byte);
    }
    if (byte >= MARKER_COUNT && push_in_phrase(self, byte))
        return true;
    return pass_on(self, space) && track_push_byte(self, space, byte);
}

static bool push_marker(reply_track *self, workspace *space, marker_kind kind)
{
    if (self->place->kind == PLACE_TEXT) {
        self->matched = 0;
        self->matched_alias = 0;
    }
    return push_in_phrase(self, kind) || (pass_on(self, space) && push_marker(self, space, kind));
}

/* As the library's reply parser has it, where the marker means nothing. */
static bool gives_text(const marker_token *marker, const reply_layout *layout)
{
    if (marker->kind == MARKER_NONE)
        return layout->has_calls;
    return !marker->is_special && marker->kind >= MARKER_THINK;
}

bool track_push_token(reply_track *self, workspace *space, const reply_layout *layout, int32_t id)
{
    const moerun_plan *plan = layout->vocabulary->plan;
    const marker_token *marker = vocabulary_find_marker(layout->vocabulary, id);
    if (marker && marker->kind != MARKER_NONE) {
        reply_track trial;
        track_copy(&trial, self);
        if (push_marker(&trial, space, marker->kind)) {
            track_copy(self, &trial);
            return true;
        }
    }
    if (marker ? !gives_text(marker, layout) : moerun_token_is_special(plan, id))
        return false;
    size_t size = 0;
    const char *bytes = moerun_token_bytes(plan, id, &size);
    for (size_t at = 0; at < size; at++) {
        if (!track_push_byte(self, space, (uint8_t)bytes[at]))
            return false;
    }
    return size > 0;
}
