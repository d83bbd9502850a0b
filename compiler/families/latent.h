/* Multi-head latent attention (MLA), in which a token leaves one short vector for all heads. */
#ifndef MOEC_FAMILIES_LATENT_H
#define MOEC_FAMILIES_LATENT_H

#include "compiler/families/indexer.h"

typedef struct {
    int query_rank; /* 0 if queries come straight from the hidden state. */
    int latent_size;
    int plain_size; /* A head's query and key have so many elements before the rotated ones. */
    int value_size;
    indexer_shape indexer;
    float epsilon; /* Of the two inner norms. With 0 it is 1e-6, whatever the config says. */
    bool has_bias;
} latent_shape;

/* For a family's read_settings. The decoder's head size becomes that of the rotated part. */
void latent_read_settings(decoder *model);

/* Of this layer. */
latent_shape latent_read_shape(decoder *model, latent_shape defaults);

/* Yields what the attention adds to the residual. */
ir_id latent_attention(decoder *model, ir_id normed, latent_shape shape);

#endif
