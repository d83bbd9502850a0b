/* The lowerings of the operations, a file for each family of kernels. */
#ifndef MOEC_CUDA_PARTS_H
#define MOEC_CUDA_PARTS_H

#include "passes/cuda/values.h"

/* tokens.c */
op_lowering cuda_lower_embed;
op_lowering cuda_lower_token;
op_lowering cuda_lower_ngrams;

/* dense.c: every operation that is one dense product, and several side by side. */
op_lowering cuda_lower_dense;
op_lowering cuda_lower_group_linear;
/* Whether it is such a product within a layer, and so not the head's. */
bool cuda_is_dense(const ir_op *op);

/* sketch.c: in the place of the head's product, which `exact` would compute whole. */
void cuda_lower_sketched(lowering *lower, const ir_op *op, matvec_constants exact,
                         matrix_input input, epilogue_data output);

/* rows.c: every operation that has a row kernel, and one that fuses several. */
op_lowering cuda_lower_row_kernel;
op_lowering cuda_lower_add_normed;

/* recurrence.c. The second gives the states what the accepted drafts did. */
op_lowering cuda_lower_recurrence;
op_lowering cuda_lower_commit;

/* drafts.c */
op_lowering cuda_lower_recall;
op_lowering cuda_lower_remember;
op_lowering cuda_lower_pick;

/* attention.c */
op_lowering cuda_lower_append;
op_lowering cuda_lower_finish_heads;
op_lowering cuda_lower_attention;

/* latents.c */
op_lowering cuda_lower_head_linear;
op_lowering cuda_lower_append_latent;

/* latent_attention.c. The second takes every attention to some of the keys. */
op_lowering cuda_lower_attend_latent;
op_lowering cuda_lower_attend_listed;

/* entries.c */
op_lowering cuda_lower_append_entry;
op_lowering cuda_lower_look_back;

/* indexer.c */
op_lowering cuda_lower_choose_keys;

/* streams.c */
op_lowering cuda_lower_weigh_streams;
op_lowering cuda_lower_join_streams;

/* ranks.c */
op_lowering cuda_lower_all_reduce;
op_lowering cuda_lower_all_gather;
op_lowering cuda_lower_dispatch;
op_lowering cuda_lower_return;
op_lowering cuda_lower_send;
op_lowering cuda_lower_receive;

#endif
