/* Byte-pair encoding of one piece of text. */
#ifndef MOEC_TEXT_BPE_H
#define MOEC_TEXT_BPE_H

#include "runtime/text/tokenizer.h"
#include "runtime/text/view.h"

/* Memory that one thread reuses from piece to piece. Start from {0}. */
typedef struct {
    struct bpe_symbol *symbols;
    uint64_t *tree;
    size_t capacity;
    uint32_t count;
} bpe_scratch;

/* Appends the ids of `piece`, which is valid UTF-8 and not empty. */
MOEC_MUST_USE moec_status bpe_encode(const tables_view *view, text_span piece, bpe_scratch *scratch,
                                     token_list *out_ids, moec_error *err);

void bpe_scratch_free(bpe_scratch *scratch);

#endif
