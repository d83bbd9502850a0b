/* The attention of DeepSeek V4. One vector is every head's key and value. A row sees those of a
 * short window, and in most layers also entries that each pool a block of tokens: all of them
 * (heavily compressed attention, HCA), or those that an indexer chooses (compressed sparse
 * attention, CSA). */
#ifndef MOEC_FAMILIES_COMPRESSED_ATTENTION_H
#define MOEC_FAMILIES_COMPRESSED_ATTENTION_H

#include "compiler/families/decoder.h"

/* Gives the decoder its `angles`, and its `other_angles` for the layers with entries. */
void compressed_attention_make_angles(decoder *model);

/* Yields what the attention adds to the residual. */
ir_id compressed_attention(decoder *model, ir_id normed);

#endif
