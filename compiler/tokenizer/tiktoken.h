/* A vocabulary in tiktoken's format: on each line a token's bytes in base64, and its rank. */
#ifndef MOEC_TOKENIZER_TIKTOKEN_H
#define MOEC_TOKENIZER_TIKTOKEN_H

#include "runtime/base/json.h"

/* Gives what vocab.json and merges.txt would hold. The caller frees both, also after a failure. */
MOEC_MUST_USE moec_status tiktoken_read(const char *path, cJSON **out_vocab, moec_bytes *out_merges,
                                        moec_error *err);

#endif
