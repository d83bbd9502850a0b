/* The per-layer embedding (PLE) of Qwen3.8-Flash-Next: rows of a large table, which hashes of the
 * last few tokens choose. */
#ifndef MOEC_FAMILIES_NGRAMS_H
#define MOEC_FAMILIES_NGRAMS_H

#include "compiler/families/decoder.h"

/* Yields the streams plus that embedding, or as they are if this layer has none. */
ir_id ngrams_add(decoder *model, ir_id streams, int stream_count);

#endif
