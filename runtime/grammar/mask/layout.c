#include "runtime/grammar/mask/layout.h"

#include <stdlib.h>
#include <string.h>

/* marker_kind, as text. */
#define STOP "\1"
#define START "\2"
#define CHANNEL "\3"
#define CONSTRAIN "\4"
#define MESSAGE "\5"
#define END "\6"
#define THINK "\7"
#define END_THINK "\10"

enum {
    GAP_SPACES = 8,
    CALL_NUMBER_DIGITS = 4,
};

/* Once memory has run out, everything is written to `spare`, and the result is dropped. */
typedef struct {
    reply_layout *layout;
    const reply_wishes *wishes;
    const layout_place *stop;
    layout_place spare;
    bool has_failed;
} builder;

static layout_place *add_place(builder *self, layout_place model, size_t most_phrases)
{
    layout_place *added = arena_allocate(&self->layout->arena, sizeof *added);
    model.phrases = arena_allocate(&self->layout->arena, most_phrases * sizeof(layout_phrase));
    self->has_failed |= !added || !model.phrases;
    if (self->has_failed)
        return &self->spare;
    *added = model;
    return added;
}

static void add_phrase(builder *self, layout_place *from, const char *text,
                       const layout_place *next)
{
    self->has_failed |= !text;
    if (!self->has_failed)
        from->phrases[from->phrase_count++] = (layout_phrase){text, next};
}

static int compare_phrases(const void *first, const void *second)
{
    return strcmp(((const layout_phrase *)first)->text, ((const layout_phrase *)second)->text);
}

static const layout_place *sorted(layout_place *choice)
{
    if (choice->phrase_count > 1)
        qsort(choice->phrases, choice->phrase_count, sizeof(layout_phrase), compare_phrases);
    return choice;
}

static layout_place *add_words(builder *self, uint32_t most_spaces, const char *text,
                               const layout_place *next)
{
    layout_place *words = add_place(self, (layout_place){PLACE_PHRASES, most_spaces}, 1);
    add_phrase(self, words, text, next);
    return words;
}

static layout_place *add_json(builder *self, uint32_t most_spaces, const schema_rule *rule,
                              const layout_place *next)
{
    return add_place(self, (layout_place){PLACE_JSON, most_spaces, .rule = rule, .next = next}, 0);
}

/* A free one has room for another way out. */
static layout_place *add_answer(builder *self)
{
    const reply_wishes *wishes = self->wishes;
    if (wishes->answer) {
        place_kind kind = wishes->answer_is_bare ? PLACE_STRING : PLACE_JSON;
        return add_place(self, (layout_place){kind, .rule = wishes->answer, .next = self->stop}, 0);
    }
    layout_place *text = add_place(self, (layout_place){PLACE_TEXT}, 2);
    add_phrase(self, text, STOP, self->stop);
    return text;
}

/* ---- Harmony ---- */

static const char *const CONTENT_TYPES[] = {"", " json", " " CONSTRAIN "json", CONSTRAIN "json"};

/* The format allows the recipient before and after the channel, and models write both. */
static void add_harmony_calls(builder *self, layout_place *header, const tool_wish *tool)
{
    moec_arena *arena = &self->layout->arena;
    const layout_place *arguments = add_json(self, 0, tool->arguments, self->stop);
    for (size_t row = 0; row < MOEC_COUNT(CONTENT_TYPES); row++) {
        const char *type = CONTENT_TYPES[row];
        add_phrase(
            self, header,
            arena_format(arena, CHANNEL "commentary to=functions.%s%s" MESSAGE, tool->name, type),
            arguments);
        add_phrase(self, header,
                   arena_format(arena, " to=functions.%s" CHANNEL "commentary%s" MESSAGE,
                                tool->name, type),
                   arguments);
    }
}

/* Has room for one more phrase. */
static layout_place *add_harmony_header(builder *self)
{
    const reply_wishes *wishes = self->wishes;
    size_t kinds = MOEC_COUNT(CONTENT_TYPES);
    layout_place *header =
        add_place(self, (layout_place){PLACE_PHRASES}, (2 * wishes->tool_count + 1) * kinds + 2);
    for (uint32_t index = 0; index < wishes->tool_count; index++)
        add_harmony_calls(self, header, &wishes->tools[index]);
    if (wishes->requires_call)
        return header;
    layout_place *answer = add_answer(self);
    for (size_t row = 0; row < kinds; row++)
        add_phrase(
            self, header,
            arena_format(&self->layout->arena, CHANNEL "final%s" MESSAGE, CONTENT_TYPES[row]),
            answer);
    if (!wishes->answer) {
        add_phrase(self, header, CHANNEL "commentary" MESSAGE, answer);
        add_phrase(self, answer, END, add_words(self, 0, START "assistant", header));
    }
    return header;
}

static void build_harmony(builder *self)
{
    layout_place *header = add_harmony_header(self);
    /* A model that wants to answer and has to call might otherwise start to reason for ever. */
    const layout_place *later =
        self->wishes->requires_call ? sorted(add_harmony_header(self)) : header;
    layout_place *reasoning = add_place(self, (layout_place){PLACE_TEXT}, 1);
    add_phrase(self, reasoning, END, add_words(self, 0, START "assistant", later));
    add_phrase(self, header, CHANNEL "analysis" MESSAGE, reasoning);
    self->layout->starts[0] = sorted(header);
    self->layout->track_count = 1;
}

/* ---- Calls in the answer ---- */

static const char *or_nothing(const char *tag)
{
    return tag ? tag : "";
}

/* Just `next` if the tag is NULL. */
static const layout_place *add_tag(builder *self, const char *tag, const layout_place *next)
{
    return tag ? add_words(self, GAP_SPACES, tag, next) : next;
}

static const layout_place *add_call_number(builder *self, const char *ending,
                                           const layout_place *next)
{
    static const char *const DIGITS[] = {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"};
    const layout_place *rest = add_words(self, 0, ending, next);
    for (int left = CALL_NUMBER_DIGITS; left > 0; left--) {
        layout_place *digit =
            add_place(self, (layout_place){PLACE_PHRASES}, MOEC_COUNT(DIGITS) + 1);
        for (size_t row = 0; row < MOEC_COUNT(DIGITS); row++)
            add_phrase(self, digit, DIGITS[row], rest);
        if (left > 1)
            add_phrase(self, digit, ending, next);
        rest = sorted(digit);
    }
    return rest;
}

static const layout_place *add_arguments(builder *self, const call_syntax *syntax,
                                         const schema_rule *rule, const layout_place *next)
{
    if (syntax->form == FORM_LITERAL)
        next = add_tag(self, syntax->call_close, next);
    if (syntax->form == FORM_LITERAL && !syntax->quote)
        return add_json(self, 1, rule, next);
    return add_place(self,
                     (layout_place){PLACE_TAGGED, .rule = rule, .next = next, .syntax = syntax}, 0);
}

/* A call from its name on. */
static layout_place *add_named_call(builder *self, const call_syntax *syntax,
                                    const layout_place *next)
{
    const reply_wishes *wishes = self->wishes;
    moec_arena *arena = &self->layout->arena;
    layout_place *names = add_place(self, (layout_place){PLACE_PHRASES}, wishes->tool_count);
    for (uint32_t index = 0; index < wishes->tool_count; index++) {
        const tool_wish *tool = &wishes->tools[index];
        const layout_place *arguments = add_arguments(self, syntax, tool->arguments, next);
        if (syntax->numbers_calls)
            add_phrase(self, names, arena_format(arena, NUMBERED_NAME_PREFIX "%s:", tool->name),
                       add_call_number(self, syntax->name_close, arguments));
        else
            add_phrase(self, names,
                       arena_format(arena, "%s%s", tool->name, or_nothing(syntax->name_close)),
                       arguments);
    }
    sorted(names);
    return names;
}

static layout_place *add_object_call(builder *self, const char *arguments_key,
                                     const layout_place *next)
{
    static const char *const GAPS[] = {" ", ""};
    const reply_wishes *wishes = self->wishes;
    const layout_place *end = add_words(self, GAP_SPACES, "}", next);
    layout_place *call = add_place(self, (layout_place){PLACE_PHRASES, GAP_SPACES},
                                   MOEC_COUNT(GAPS) * wishes->tool_count);
    for (uint32_t index = 0; index < wishes->tool_count; index++) {
        const tool_wish *tool = &wishes->tools[index];
        const layout_place *arguments = add_json(self, 1, tool->arguments, end);
        for (size_t row = 0; row < MOEC_COUNT(GAPS); row++)
            add_phrase(self, call,
                       arena_format(&self->layout->arena, "{\"name\":%s\"%s\",%s\"%s\":", GAPS[row],
                                    tool->name, GAPS[row], arguments_key),
                       arguments);
    }
    sorted(call);
    return call;
}

/* With the ways into it: straight, or after a thought and the line ends that follow one. */
static void add_track(builder *self, const layout_place *body)
{
    reply_layout *layout = self->layout;
    uint32_t track = layout->track_count++;
    layout->starts[track] = body;
    if (!self->wishes->is_chat || !vocabulary_has_marker(layout->vocabulary, MARKER_THINK) ||
        !vocabulary_has_marker(layout->vocabulary, MARKER_END_THINK))
        return;
    /* Blanks before a call would come out as the reply's content. */
    layout_place gap_rule = {PLACE_PHRASES, GAP_SPACES, .next = body,
                             .bars_blanks = self->wishes->requires_call};
    layout_place *gap = add_place(self, gap_rule, 0);
    layout_place *thought = add_place(self, (layout_place){PLACE_TEXT}, 1);
    add_phrase(self, thought, END_THINK, gap);
    layout_place *start = add_place(self, (layout_place){PLACE_PHRASES, .next = body}, 2);
    add_phrase(self, start, THINK, thought);
    add_phrase(self, start, END_THINK, gap);
    layout->starts[track] = start;
    layout->starts_in_thought[track] = thought;
}

/* All that follows a section's opening tag. */
static const layout_place *add_section(builder *self, const call_syntax *syntax,
                                       const layout_place *next)
{
    layout_place *between = add_place(self, (layout_place){PLACE_PHRASES, GAP_SPACES}, 2);
    const layout_place *after_call = syntax->section_close ? between : next;
    const layout_place *call = syntax->form == FORM_OBJECT
                                   ? add_object_call(self, syntax->arguments_key, after_call)
                                   : add_named_call(self, syntax, after_call);
    if (syntax->section_close)
        add_phrase(self, between, syntax->section_close, next);
    if (self->wishes->allows_several_calls && !syntax->has_one_call_a_section)
        add_phrase(self, between, syntax->separator ? syntax->separator : syntax->call_open, call);
    sorted(between);
    return add_tag(self, syntax->list_open, add_tag(self, syntax->call_open, call));
}

static const layout_place *add_section_opening(builder *self, const call_syntax *syntax,
                                               const layout_place *section)
{
    static const char *const LINE_ENDS[] = {"", "\n", "\n\n"};
    const char *const tags[] = {syntax->section_open, syntax->section_alias};
    layout_place *opening =
        add_place(self, (layout_place){PLACE_PHRASES}, MOEC_COUNT(tags) * MOEC_COUNT(LINE_ENDS));
    for (size_t tag = 0; tag < MOEC_COUNT(tags) && tags[tag]; tag++) {
        for (size_t row = 0; row < MOEC_COUNT(LINE_ENDS); row++)
            add_phrase(self, opening,
                       arena_format(&self->layout->arena, "%s%s", LINE_ENDS[row], tags[tag]),
                       section);
    }
    return sorted(opening);
}

static void build_sections(builder *self, const call_syntax *syntax)
{
    const reply_wishes *wishes = self->wishes;
    bool is_free = !wishes->requires_call && !wishes->answer;
    layout_place *answer = add_answer(self);
    layout_place *after = add_place(self, (layout_place){PLACE_PHRASES, GAP_SPACES}, 2);
    const layout_place *section =
        add_section(self, syntax, is_free && wishes->allows_several_calls ? answer : after);
    add_phrase(self, after, STOP, self->stop);
    if (wishes->allows_several_calls)
        add_phrase(self, after, syntax->section_open, section);
    if (is_free) {
        answer->syntax = syntax;
        answer->next = section;
    } else {
        add_track(self, add_section_opening(self, syntax, section));
    }
    if (!wishes->requires_call)
        add_track(self, answer);
    self->layout->has_calls = true;
}

static void build_bare(builder *self, const call_syntax *syntax)
{
    layout_place *after = add_place(self, (layout_place){PLACE_PHRASES}, 2);
    const layout_place *call = add_object_call(self, syntax->arguments_key, after);
    add_phrase(self, after, STOP, self->stop);
    if (self->wishes->allows_several_calls && syntax->separator)
        add_phrase(self, after, syntax->separator, call);
    else if (self->wishes->allows_several_calls)
        after->next = call;
    add_track(self, call);
    if (self->wishes->requires_call)
        return;
    layout_place *answer = add_answer(self);
    answer->bars_brace = true; /* Or it could be read as a call that was never checked. */
    add_track(self, answer);
}

static moec_status check_name(const call_syntax *syntax, const char *name, moec_error *err)
{
    bool is_bare = syntax->form == FORM_LITERAL || syntax->form == FORM_TAGS;
    size_t size = 0;
    while ((uint8_t)name[size] > ' ' && !strchr("\"\\\xC0", name[size]) &&
           (!is_bare || syntax_is_name_byte(name[size])))
        size++;
    if (size > 0 && size <= TOOL_MAX_NAME_BYTES && name[size] == '\0')
        return MOEC_OK;
    return moec_fail(err, MOEC_BAD_ARGUMENT,
                     "tools has the name '%.80s'; to be enforced, a name must have 1 to %d bytes, "
                     "and no space, quote%s or backslash",
                     name, TOOL_MAX_NAME_BYTES, is_bare ? ", bracket" : "");
}

static moec_status check_wishes(const token_vocabulary *vocabulary, const reply_wishes *wishes,
                                moec_error *err)
{
    const moerun_plan_info *info = moerun_describe_plan(vocabulary->plan);
    if (!info->has_tokenizer || !vocabulary_has_marker(vocabulary, MARKER_STOP))
        return moec_fail(err, MOEC_UNSUPPORTED, "a schema cannot be enforced: the plan has no %s",
                         info->has_tokenizer ? "stop token" : "tokenizer");
    if (wishes->tool_count > 0 && !vocabulary->calls)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "tools cannot be enforced: this model's chat template writes calls in no "
                         "known way");
    for (uint32_t index = 0; index < wishes->tool_count; index++)
        MOEC_TRY(check_name(vocabulary->calls, wishes->tools[index].name, err));
    return MOEC_OK;
}

moec_status layout_build(reply_layout *self, const token_vocabulary *vocabulary,
                         const reply_wishes *wishes, moec_error *err)
{
    MOEC_TRY(check_wishes(vocabulary, wishes, err));
    self->vocabulary = vocabulary;
    builder state = {self, wishes};
    /* A request may ignore the stop token, and then gets nothing else. */
    layout_place *stop = add_place(&state, (layout_place){PLACE_PHRASES}, 1);
    add_phrase(&state, stop, STOP, stop);
    state.stop = stop;

    const call_syntax *syntax = vocabulary->calls;
    if (wishes->is_chat && syntax && syntax->form == FORM_HARMONY)
        build_harmony(&state);
    else if (wishes->tool_count == 0 || !syntax || syntax->form == FORM_HARMONY)
        add_track(&state, add_answer(&state));
    else if (syntax->section_open)
        build_sections(&state, syntax);
    else
        build_bare(&state, syntax);
    return state.has_failed ? moec_out_of_memory(err) : MOEC_OK;
}

void layout_free(reply_layout *self)
{
    grammar_free(&self->grammar);
    arena_free(&self->arena);
}
