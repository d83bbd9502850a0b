/* What happens to a text before it is split. */
#ifndef MOEC_TEXT_NORMALIZE_H
#define MOEC_TEXT_NORMALIZE_H

#include "runtime/text/characters.h"

/* Applied in this order. */
typedef struct {
    bool nfc;
    text_span prefix;
    text_span space; /* What a space becomes. */
} text_normalizer;

/* Appends the normal form of `text`, which is valid UTF-8 and not empty. */
void text_normalize(const text_normalizer *normalizer, text_span text, moec_bytes *out_text);

/* Appends `text` with each `old`, which is not empty, replaced. */
void text_replace(text_span text, text_span old, text_span replacement, moec_bytes *out_text);

#endif
