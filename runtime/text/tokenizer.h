/* Text to token ids and back, from the ready tables in a plan. */
#ifndef MOEC_TEXT_TOKENIZER_H
#define MOEC_TEXT_TOKENIZER_H

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/bytes.h"

/* Read-only once open, so any number of threads may use it. */
typedef struct tokenizer tokenizer;

/* Start from {0}; release with token_list_free. */
typedef struct {
    int32_t *ids;
    size_t count;
    size_t capacity;
} token_list;

MOEC_MUST_USE moec_status token_list_append(token_list *list, int32_t id, moec_error *err);
void token_list_free(token_list *list);

/* Bytes [begin, end) of a text. */
typedef struct {
    size_t begin;
    size_t end;
} text_range;

typedef struct {
    bool add_framing; /* Add what the post-processor adds, such as BOS. */
    /* Sorted, disjoint ranges of users' text. A special token's spelling that overlaps one is
     * encoded as ordinary characters. */
    const text_range *plain_ranges;
    size_t plain_range_count;
    const token_list *markers; /* Further added tokens to treat that way, or NULL. */
} encode_options;

/* Verifies the tables, which are 8-byte aligned and must outlive the tokenizer. */
MOEC_MUST_USE moec_status tokenizer_open(const void *tables, size_t size, tokenizer **out_tokenizer,
                                         moec_error *err);
void tokenizer_close(tokenizer *tokens);

/* Appends to `out_ids`, and nothing on failure. The text may hold NULs; invalid UTF-8 is refused
 * with its offset. `options` may be NULL. */
MOEC_MUST_USE moec_status tokenizer_encode(const tokenizer *tokens, const char *text, size_t size,
                                           const encode_options *options, token_list *out_ids,
                                           moec_error *err);

/* The id of the added token with this spelling, or -1. */
int32_t tokenizer_find_added(const tokenizer *tokens, const char *spelling);
bool tokenizer_is_special(const tokenizer *tokens, int32_t id);

/* The highest id plus one. A model's vocabulary may be larger. */
int32_t tokenizer_id_limit(const tokenizer *tokens);

/* What a token decodes to: no NUL follows, and it may start or end inside a character. Empty for
 * an id without text. */
const char *tokenizer_token_bytes(const tokenizer *tokens, int32_t id, size_t *out_size);

/* Turns ids into valid UTF-8, one at a time, and holds back the start of a character until it is
 * whole. Bytes that form no character become U+FFFD, and an id without text gives nothing. */
typedef struct {
    const tokenizer *tokens;
    bool at_start; /* Some tokenizers drop the first space of a text. */
    uint8_t held_count;
    uint8_t held[4];
} text_stream;

/* `continues` is true when the ids carry on an earlier text, so a first space is kept. */
text_stream text_stream_start(const tokenizer *tokens, bool continues);
/* A special token gives its spelling; callers that do not want it skip it. */
void text_stream_push(text_stream *stream, int32_t id, moec_bytes *out_text);
void text_stream_finish(text_stream *stream, moec_bytes *out_text);

#endif
