#include "runtime/grammar/mask/guide.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/grammar/mask/pattern_mask.h"
#include "runtime/grammar/mask/track.h"

enum {
    /* Every sequence waits for a mask, so no schema may make one take seconds. */
    MASK_MAX_STEPS = 10000000
};

/* Where a reply stood before the drafts that are being tried. */
typedef struct {
    reply_track tracks[LAYOUT_MAX_TRACKS];
    uint32_t track_count;
    size_t followed;
    workspace_mark top;
    const void *open_string;
} guide_snapshot;

typedef struct guide_state {
    const reply_layout *layout;
    workspace space;
    reply_track tracks[LAYOUT_MAX_TRACKS];
    uint32_t track_count;
    size_t followed; /* Tokens, with those of the prompt. */
    guide_snapshot before_drafts;

    /* Most tokens of a long string have the mask of the one before. */
    const void *open_string;
    uint32_t *string_mask;
    pattern_mask by_pattern;
    uint32_t words[]; /* Of those two masks. */
} guide_state;

typedef struct {
    const trie_node *nodes;
    const int32_t *ids;
    workspace *space;
    uint32_t *mask;
} trie_walk;

/* Allows what the track takes among nodes `first` to `end`, which are siblings and descendants. */
static void walk_nodes(const trie_walk *walk, const reply_track *from, uint32_t first, uint32_t end)
{
    workspace_mark mark = walk->space->top;
    for (uint32_t index = first; index < end; index = walk->nodes[index].end) {
        if (walk->space->steps > MASK_MAX_STEPS)
            return;
        const trie_node *node = &walk->nodes[index];
        reply_track track;
        track_copy(&track, from);
        if (track_push_byte(&track, walk->space, node->byte)) {
            for (uint32_t at = node->first_id; at < node[1].first_id; at++)
                mask_allow(walk->mask, walk->ids[at]);
            walk_nodes(walk, &track, index + 1, node->end);
        }
        walk->space->top = mark;
    }
}

static void walk_trie(guide_state *self, const token_trie *trie, const reply_track *from,
                      uint32_t *mask)
{
    trie_walk walk = {trie->nodes, trie->ids, &self->space, mask};
    walk_nodes(&walk, from, 0, trie->node_count);
}

static bool takes_token(guide_state *self, const reply_track *from, int32_t id)
{
    workspace_mark mark = self->space.top;
    reply_track track;
    track_copy(&track, from);
    bool takes = track_push_token(&track, &self->space, self->layout, id);
    self->space.top = mark;
    return takes;
}

static void allow_all(uint32_t *restrict mask, const uint32_t *restrict more, size_t words)
{
    for (size_t word = 0; word < words; word++)
        mask[word] |= more[word];
}

static void forbid_refused_brackets(guide_state *self, const reply_track *track, uint32_t *mask)
{
    const moec_bytes *bracketed = &self->layout->vocabulary->bracketed;
    const int32_t *ids = (const int32_t *)bracketed->data;
    for (size_t index = 0; index < bracketed->size / sizeof *ids; index++) {
        if (!takes_token(self, track, ids[index]))
            mask_forbid(mask, ids[index]);
    }
}

static void allow_in_text(guide_state *self, const reply_track *track, uint32_t *mask)
{
    const token_vocabulary *vocabulary = self->layout->vocabulary;
    allow_all(mask, vocabulary->text_mask, vocabulary->mask_words);
    if (track->place->next || track->place->bars_brace)
        forbid_refused_brackets(self, track, mask);
}

/* A bare string takes every plain token but those that finish a tag. */
static void allow_in_bare_text(guide_state *self, const reply_track *track, const json_cursor *text,
                               uint32_t *mask)
{
    const token_vocabulary *vocabulary = self->layout->vocabulary;
    size_t words = vocabulary->mask_words;
    const void *open_string =
        track->tagged.count == 1 ? cursor_open_string(text, vocabulary->longest_token) : NULL;
    if (!open_string || open_string != self->open_string) {
        memcpy(self->string_mask, vocabulary->plain_masks + PLAIN_MAX_CHARACTERS * words,
               words * sizeof *mask);
        forbid_refused_brackets(self, track, self->string_mask);
        walk_trie(self, &vocabulary->others, track, self->string_mask);
        self->open_string = open_string;
    }
    allow_all(mask, self->string_mask, words);
}

static void allow_by_patterns(guide_state *self, const json_cursor *cursor, uint32_t *mask)
{
    const token_vocabulary *vocabulary = self->layout->vocabulary;
    for (uint32_t index = 0; index < cursor->candidates.count; index++) {
        pattern_place place;
        const string_pattern *pattern = cursor_pattern(cursor, index, &place);
        if (!pattern || self->space.steps > MASK_MAX_STEPS)
            continue;
        self->space.steps += pattern_mask_update(&self->by_pattern, vocabulary, pattern, place);
        allow_all(mask, self->by_pattern.allowed, vocabulary->mask_words);
    }
}

static void allow_by_grammar(guide_state *self, const reply_track *track, uint32_t *mask)
{
    const token_vocabulary *vocabulary = self->layout->vocabulary;
    walk_trie(self, &vocabulary->others, track, mask);
    uint32_t room = MOEC_MIN(cursor_free_room(&track->json), PLAIN_MAX_CHARACTERS);
    size_t words = vocabulary->mask_words;
    if (room > 0)
        allow_all(mask, vocabulary->plain_masks + room * words, words);
    if (room == PLAIN_MAX_CHARACTERS)
        return;
    allow_by_patterns(self, &track->json, mask);
    workspace_mark mark = self->space.top;
    reply_track others = *track;
    if (cursor_keep_others(&others.json, &self->space))
        walk_trie(self, &vocabulary->plain, &others, mask);
    self->space.top = mark;
}

static void allow_in_open_string(guide_state *self, const reply_track *track,
                                 const void *open_string, uint32_t *mask)
{
    size_t words = self->layout->vocabulary->mask_words;
    if (open_string != self->open_string) {
        memset(self->string_mask, 0, words * sizeof *mask);
        allow_by_grammar(self, track, self->string_mask);
        self->open_string = open_string;
    }
    allow_all(mask, self->string_mask, words);
}

static void allow_for_track(guide_state *self, const reply_track *track, uint32_t *mask)
{
    const token_vocabulary *vocabulary = self->layout->vocabulary;
    const layout_place *here = track->place;
    const void *open_string = cursor_open_string(&track->json, vocabulary->longest_token);
    const json_cursor *bare_text = tagged_value_free_text(&track->tagged, PLAIN_MAX_CHARACTERS);
    if (here->kind == PLACE_TEXT) {
        allow_in_text(self, track, mask);
    } else if (here->kind == PLACE_PHRASES && here->next && here->next->kind == PLACE_TEXT) {
        reply_track text;
        track_enter(&text, here->next);
        allow_in_text(self, &text, mask);
    } else if (bare_text) {
        allow_in_bare_text(self, track, bare_text, mask);
    } else if (open_string) {
        allow_in_open_string(self, track, open_string, mask);
    } else {
        allow_by_grammar(self, track, mask);
    }
    for (size_t index = 0; index < vocabulary_marker_count(vocabulary); index++) {
        int32_t id = vocabulary_marker_at(vocabulary, index)->id;
        if (takes_token(self, track, id))
            mask_allow(mask, id);
    }
}

static bool start(reply_guide *guide, const moerun_mask *mask)
{
    const reply_layout *layout = guide->layout;
    guide_state *self = malloc(sizeof *self + 2 * mask->word_count * sizeof(uint32_t));
    if (!self)
        return false;
    *self =
        (guide_state){layout, .track_count = layout->track_count, .followed = mask->prompt_count};
    self->string_mask = self->words;
    self->by_pattern.allowed = self->words + mask->word_count;
    guide->state = self;
    bool is_in_thought =
        layout->starts_in_thought[0] &&
        vocabulary_ends_in_thought(layout->vocabulary, mask->tokens, mask->prompt_count);
    const layout_place *const *starts = is_in_thought ? layout->starts_in_thought : layout->starts;
    for (uint32_t index = 0; index < self->track_count; index++)
        track_enter(&self->tracks[index], starts[index]);
    return workspace_open(&self->space, layout->grammar.rule_count);
}

static void follow(guide_state *self, int32_t id)
{
    uint32_t kept = 0;
    for (uint32_t index = 0; index < self->track_count; index++) {
        if (track_push_token(&self->tracks[index], &self->space, self->layout, id))
            self->tracks[kept++] = self->tracks[index];
    }
    self->track_count = kept;
}

static moerun_status mask_by_layout(reply_guide *handle, const moerun_mask *mask, moerun_error *err)
{
    if (!handle->state && !start(handle, mask)) {
        snprintf(err->message, sizeof err->message, "out of host memory");
        return MOERUN_NO_MEMORY;
    }
    guide_state *self = handle->state;
    self->space.steps = 0;
    while (self->followed < mask->token_count)
        follow(self, mask->tokens[self->followed++]);
    /* Free text takes bits back, so it goes first. Only the last track can have it. */
    for (uint32_t index = self->track_count; index-- > 0;)
        allow_for_track(self, &self->tracks[index], mask->allowed);
    if (self->space.steps > MASK_MAX_STEPS) {
        snprintf(err->message, sizeof err->message,
                 "the schema has too many alternatives at once: a mask may take %d million steps",
                 MASK_MAX_STEPS / 1000000);
        return MOERUN_UNSUPPORTED;
    }
    if (!self->space.has_failed)
        return MOERUN_OK;
    snprintf(err->message, sizeof err->message,
             "following the schema ran out of memory; an answer may take %d MiB",
             WORKSPACE_MAX_BYTES >> 20);
    return MOERUN_NO_MEMORY;
}

static void start_drafts(reply_guide *handle)
{
    handle->has_tried_drafts = true;
    handle->true_budget = handle->budget;
    guide_state *self = handle->state;
    if (!self)
        return;
    guide_snapshot *snapshot = &self->before_drafts;
    for (uint32_t index = 0; index < self->track_count; index++)
        track_copy(&snapshot->tracks[index], &self->tracks[index]);
    snapshot->track_count = self->track_count;
    snapshot->followed = self->followed;
    snapshot->top = self->space.top;
    snapshot->open_string = self->open_string;
}

static void forget_drafts(reply_guide *handle)
{
    handle->has_tried_drafts = false;
    handle->budget = handle->true_budget;
    guide_state *self = handle->state;
    if (!self)
        return;
    const guide_snapshot *snapshot = &self->before_drafts;
    for (uint32_t index = 0; index < snapshot->track_count; index++)
        track_copy(&self->tracks[index], &snapshot->tracks[index]);
    self->track_count = snapshot->track_count;
    self->followed = snapshot->followed;
    self->space.top = snapshot->top;
    self->space.has_failed = false;
    /* A string that a draft opened lay in memory that has now been given back. */
    if (self->open_string != snapshot->open_string)
        self->open_string = NULL;
}

moerun_status guide_mask(void *guide, const moerun_mask *mask, moerun_error *err)
{
    reply_guide *handle = guide;
    if (mask->draft_count == 1)
        start_drafts(handle);
    else if (mask->draft_count == 0 && handle->has_tried_drafts)
        forget_drafts(handle);
    moerun_status status = MOERUN_OK;
    if (handle->layout)
        status = mask_by_layout(handle, mask, err);
    else
        memset(mask->allowed, 0xFF, mask->word_count * sizeof *mask->allowed);
    if (status == MOERUN_OK && handle->budget.vocabulary)
        budget_narrow(&handle->budget, mask);
    return status;
}

void guide_close(reply_guide *self)
{
    if (self->state)
        workspace_close(&self->state->space);
    free(self->state);
    self->state = NULL;
}
