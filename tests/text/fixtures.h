/* Small tokenizers for the tests, written as JSON with ' in place of ". */
#ifndef MOEC_TESTS_TEXT_FIXTURES_H
#define MOEC_TESTS_TEXT_FIXTURES_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "runtime/text/tokenizer.h"

/* In both kinds, ids 0 to 255 are the bytes. */
enum {
    ID_AA = 256,
    ID_AB,
    ID_AAAA,
    ID_BA,    /* In the vocabulary, but no merge makes it. */
    ID_SPACE, /* "▁" */
    ID_A,     /* These two are letters only in the byte-fallback kind. */
    ID_B,
    ID_START, /* "<s>", special */
    ID_THINK, /* "<think>", not special */
    ID_END,   /* "</s>", special and normalized */
    ID_LIMIT,
};

typedef enum {
    BYTE_LEVEL, /* With gpt-oss's pattern. */
    BYTE_FALLBACK,
    FIXTURE_KINDS,
} fixture_kind;

typedef struct {
    moec_bytes tables;
    tokenizer *tokens;
} fixture;

/* The kind's tokenizer.json, with the first `old`, unless that is NULL, replaced. */
moec_bytes fixture_json(fixture_kind kind, const char *old, const char *replacement);

fixture fixture_open(fixture_kind kind, const char *old, const char *replacement);
void fixture_close(fixture *opened);

token_list fixture_encode(const fixture *opened, const char *text, size_t size,
                          const encode_options *options);

/* Also checks that each push gives whole characters. */
moec_bytes fixture_decode(const tokenizer *tokens, const int32_t *ids, size_t count,
                          bool continues);

/* A number below `limit` from a seeded sequence. */
uint32_t random_below(uint64_t *state, size_t limit);

void assert_message_has(const moec_error *err, const char *part);

#endif
