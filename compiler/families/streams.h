/* A residual of several streams, and the manifold-constrained hyper-connections (mHC) by which
 * DeepSeek V4 and GLM-5.3-Flash read and write it. */
#ifndef MOEC_FAMILIES_STREAMS_H
#define MOEC_FAMILIES_STREAMS_H

#include "compiler/families/decoder.h"

/* Each stream starts as the embedding. The decoder gets its `token` here too, since only the first
 * stage of a pipeline knows it. */
ir_id streams_spread(decoder *model, ir_id embedded, int count);

/* A norm of each stream by itself, with a weight that is as wide as all. */
ir_id streams_norm(decoder *model, ir_id streams, const char *module, norm_wish wish);

/* The others are for mHC. */
ir_streams streams_read_shape(const decoder *model);

/* Yields the streams with what `block` makes of their weighted and normed sum. The names of the
 * tensors are `prefix` and then fn, base or scale, and `norm` is a module. */
ir_id streams_add_block(decoder *model, ir_id streams, const char *prefix, const char *norm,
                        ir_id (*block)(decoder *model, ir_id normed));

/* Their sum with the weights of those tensors, or with a NULL prefix their mean. */
ir_id streams_join(decoder *model, ir_id streams, const char *prefix);

#endif
