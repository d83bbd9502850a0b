/* A harness is one file that defines fuzz_one and fuzz_seed. libfuzzer.c makes it a libFuzzer
 * program, and seeded.c a quick test that needs no clang. */
#ifndef MOEC_TESTS_FUZZ_H
#define MOEC_TESTS_FUZZ_H

#include <stdint.h>

#include "runtime/text/tokenizer.h"

/* Whether the parser accepted the input. Aborts when it breaks a promise. */
bool fuzz_one(const uint8_t *data, size_t size);
/* Appends an input that the parser accepts. False past the last. */
bool fuzz_seed(size_t index, moec_bytes *out_input);

#define FUZZ_EXPECT(claim) ((claim) ? (void)0 : fuzz_fail(#claim, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *claim, const char *file, int line);

/* Whether `status` is MOEC_OK. A refusal must come with a message, and blame the input. */
bool fuzz_accepted(moec_status status, const moec_error *err);

bool fuzz_is_utf8(const char *text, size_t size);

/* Appends JSON that is written with ` for ". */
void fuzz_append_json(moec_bytes *out_json, const char *text);

/* A byte-level tokenizer.json: id b is the byte b, and the NULL-ended `added` follow. */
void fuzz_byte_tokenizer_json(const char *const *added, moec_bytes *out_json);
/* The same, opened. It lasts as long as `out_tables`. */
tokenizer *fuzz_byte_tokenizer(const char *const *added, moec_bytes *out_tables);

/* A file in memory with these bytes, which the next call replaces. */
int fuzz_file(const void *data, size_t size);

#endif
