/* Operations on text. Each keeps track of which bytes came from the request. */
#ifndef MOEC_JINJA_TEXT_H
#define MOEC_JINJA_TEXT_H

#include "runtime/chat/jinja/value.h"

#define JINJA_NOT_FOUND SIZE_MAX

typedef enum {
    JINJA_LEFT = 1,
    JINJA_RIGHT = 2,
    JINJA_BOTH = JINJA_LEFT | JINJA_RIGHT,
} jinja_sides;

typedef enum {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_CAPITALIZE,
    JINJA_TITLE_LETTERS, /* str.title: a word is a run of letters. */
    JINJA_TITLE_WORDS,   /* The filter: words part at spaces, hyphens and opening brackets. */
} jinja_case;

/* text.c */

/* Not copied: `literal` must outlive the run. */
jinja_text jinja_literal(const char *literal);
jinja_text jinja_cut(jinja_text text, size_t begin, size_t end);
void jinja_append(jinja_run *run, jinja_text *text, jinja_text piece);
void jinja_append_bytes(jinja_run *run, jinja_text *text, const char *data, size_t size,
                        bool marked);
void jinja_append_literal(jinja_run *run, jinja_text *text, const char *literal);
void jinja_append_character(jinja_run *run, jinja_text *text, int32_t character, bool marked);
const char *jinja_c_string(jinja_run *run, jinja_text text);
bool jinja_is_marked(jinja_text text, size_t at);
bool jinja_has_at(jinja_text text, size_t at, jinja_text part);
size_t jinja_find(jinja_run *run, jinja_text text, size_t from, jinja_text part);

/* The character at `*at`, which moves past it. A byte that starts none is U+FFFD. */
int32_t jinja_next_character(jinja_text text, size_t *at);
size_t jinja_count_characters(jinja_run *run, jinja_text text);
/* Where character `index` starts, or the size if there are too few. */
size_t jinja_character_offset(jinja_run *run, jinja_text text, size_t index);
/* The offset of the first byte that is not UTF-8, or JINJA_NOT_FOUND. */
size_t jinja_find_invalid(jinja_text text);
bool jinja_is_space(int32_t character);

/* strings.c: Python's methods. A negative limit is no limit. */

/* Strips white space when `characters` is NULL. */
jinja_text jinja_strip(jinja_run *run, jinja_text text, const jinja_text *characters,
                       jinja_sides sides);
/* Splits at runs of white space when `separator` is NULL. */
jinja_list jinja_split(jinja_run *run, jinja_text text, const jinja_text *separator, int64_t limit);
jinja_list jinja_split_lines(jinja_run *run, jinja_text text, bool keep_ends);
jinja_text jinja_replace(jinja_run *run, jinja_text text, jinja_text old, jinja_text replacement,
                         int64_t limit);
jinja_text jinja_change_case(jinja_run *run, jinja_text text, jinja_case wanted);
jinja_text jinja_repeat(jinja_run *run, jinja_text text, int64_t times);
jinja_text jinja_join(jinja_run *run, jinja_list items, jinja_text separator);

/* print.c */

typedef struct {
    bool ascii_only;
    bool sort_keys;
    bool indented;
    jinja_text indent;
    jinja_text item_separator;
    jinja_text key_separator;
} jinja_json_style;

/* Python's str(). */
jinja_text jinja_to_text(jinja_run *run, jinja_value value);
/* What json.dumps does by default, except that it keeps text that is not ASCII. */
jinja_json_style jinja_json_default_style(void);
jinja_text jinja_to_json(jinja_run *run, jinja_value value, const jinja_json_style *style);

#endif
