/* An open tokenizer, for the files of this folder. */
#ifndef MOEC_TEXT_INTERNAL_H
#define MOEC_TEXT_INTERNAL_H

#include "runtime/text/added.h"
#include "runtime/text/normalize.h"
#include "runtime/text/pattern.h"

struct tokenizer {
    tables_view view;
    text_normalizer normalizer;
    added_set added_raw;
    added_set added_normalized;
    pcre2_code *patterns[TABLES_MAX_STEPS]; /* NULL for the steps that do not split. */
};

#endif
