/* The token indexer of DeepSeek's sparse attention (DSA), which chooses the keys that a row sees.
 */
#ifndef MOEC_FAMILIES_INDEXER_H
#define MOEC_FAMILIES_INDEXER_H

#include "compiler/families/decoder.h"

typedef struct {
    int heads;     /* 0 in a family without an indexer. */
    bool adjacent; /* As in ir_latent. */
    int pool;      /* The tokens that share a key, or 0 in a family that pools none. */
    int size;      /* The config alone gives these three. */
    int count;
    bool shares_choice;
} indexer_shape;

/* Of this layer. */
indexer_shape indexer_read_shape(decoder *model, indexer_shape defaults);

/* Yields this layer's choice, which may be an earlier layer's. `low_rank` is what the queries of
 * the attention are made from. */
ir_id indexer_choose(decoder *model, ir_id normed, ir_id low_rank, indexer_shape shape);

#endif
