/* The pre-tokenizer's regular expressions, run by PCRE2. */
#ifndef MOEC_TEXT_PATTERN_H
#define MOEC_TEXT_PATTERN_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "runtime/text/characters.h"
#include "runtime/text/tokenizer.h"

/* MOEC_UNSUPPORTED if PCRE2 rejects it or it can match nothing. Free with pcre2_code_free. */
MOEC_MUST_USE moec_status pattern_compile(text_span source, pcre2_code **out_pattern,
                                          moec_error *err);

/* One thread's search through one text at a time. Start from {0}. */
typedef struct {
    text_span subject;
    moec_bytes altered; /* The text with stand-ins, when it needs any. */
    pcre2_match_data *match;
    pcre2_match_context *limits;
} pattern_search;

/* `text` is valid UTF-8. */
MOEC_MUST_USE moec_status pattern_search_start(pattern_search *search, text_span text,
                                               moec_error *err);

/* The first match at or after `from`, never empty. With none, both ends are the text's size. */
MOEC_MUST_USE moec_status pattern_search_next(pattern_search *search, const pcre2_code *pattern,
                                              size_t from, text_range *out_match, moec_error *err);

void pattern_search_free(pattern_search *search);

#endif
