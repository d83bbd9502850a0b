/* The replies that a request allows, in its model's way of writing reasoning, answers and calls.
 * They are the paths through a small graph of places. Read-only once built. */
#ifndef MOEC_MASK_LAYOUT_H
#define MOEC_MASK_LAYOUT_H

#include "runtime/grammar/mask/vocabulary.h"
#include "runtime/grammar/schema/grammar.h"

enum {
    LAYOUT_MAX_TRACKS = 2,
    TOOL_MAX_NAME_BYTES = 200, /* With what is around it, that fits harmony's header. */
};

typedef enum {
    PLACE_PHRASES, /* One of the phrases, or else what `next` takes. */
    PLACE_JSON,    /* A value of the rule, and then `next`. */
    PLACE_TAGGED,  /* The same, spelled as `syntax` spells a call's arguments. */
    PLACE_STRING,  /* A string of the rule, without quotes or escapes, and then `next`. */
    PLACE_TEXT,    /* Any text, up to a phrase of one marker, or to the opening tag of `syntax`. */
} place_kind;

typedef struct {
    const char *text; /* Bytes below MARKER_COUNT are markers. */
    const struct layout_place *next;
} layout_phrase;

typedef struct layout_place {
    place_kind kind;
    uint32_t most_spaces;   /* White space that may come first. */
    layout_phrase *phrases; /* Sorted. */
    uint32_t phrase_count;
    const schema_rule *rule;
    const struct layout_place *next;
    const call_syntax *syntax;
    bool bars_blanks; /* Its white space must be line breaks. */
    bool bars_brace;  /* The text must not start with one. */
} layout_place;

typedef struct {
    const char *name;
    const schema_rule *arguments;
} tool_wish;

typedef struct {
    bool is_chat;
    const schema_rule *answer; /* NULL: any text. */
    bool answer_is_bare;       /* It is a string of that rule, and not its JSON. */
    const tool_wish *tools;
    uint32_t tool_count;
    bool requires_call;
    bool allows_several_calls;
} reply_wishes;

/* Start from {0}, add the rules to `grammar`, and build. */
typedef struct {
    schema_grammar grammar;
    const token_vocabulary *vocabulary; /* NULL until it is built. */
    moec_arena arena;
    /* Where a call and an answer may start alike, each has a track, and both are followed. */
    uint32_t track_count;
    const layout_place *starts[LAYOUT_MAX_TRACKS];
    const layout_place
        *starts_in_thought[LAYOUT_MAX_TRACKS]; /* For a prompt that ends inside a thought. */
    bool has_calls;
} reply_layout;

MOEC_MUST_USE moec_status layout_build(reply_layout *self, const token_vocabulary *vocabulary,
                                       const reply_wishes *wishes, moec_error *err);
void layout_free(reply_layout *self);

#endif
