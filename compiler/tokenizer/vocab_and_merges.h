/* A tokenizer as vocab.json and merges.txt, or as Kimi's tiktoken.model. They hold only the BPE
 * model; the rest follows from the class that tokenizer_config.json names, as it does in
 * transformers. */
#ifndef MOEC_TOKENIZER_VOCAB_AND_MERGES_H
#define MOEC_TOKENIZER_VOCAB_AND_MERGES_H

#include "runtime/base/bytes.h"

/* Appends the tokenizer.json that the folder's files stand for. MOEC_NOT_FOUND if one of them is
 * absent, or the class is not Qwen2's, GPT-2's or Kimi's. */
MOEC_MUST_USE moec_status vocab_and_merges_convert(const char *folder, moec_bytes *out_json,
                                                   moec_error *err);

#endif
