/* Multi-head latent attention (MLA), in which a token leaves one short vector for all heads. */
#ifndef MOEC_FAMILIES_LATENT_H
#define MOEC_FAMILIES_LATENT_H

#include "compiler/families/indexer.h"

typedef struct {
    int query_rank; /* 0 if queries come straight from the hidden state. */
    int latent_size;
    int plain_size; /* A head's query and key have so many elements before the rotated ones. */
    int value_size;
    indexer_kind indexer;
} latent_shape;

/* For a family's read_settings. The decoder's head size becomes that of the rotated part. */
void latent_read_settings(decoder *model);

/* Yields x + attention(norm(x)). */
ir_id latent_attention(decoder *model, ir_id x, latent_shape defaults);

#endif
