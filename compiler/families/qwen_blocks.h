/* The blocks of Qwen3.5, which Qwen3-Next and Qwen3.8-Flash-Next have too. Each yields what it adds
 * to the residual. */
#ifndef MOEC_FAMILIES_QWEN_BLOCKS_H
#define MOEC_FAMILIES_QWEN_BLOCKS_H

#include "compiler/families/experts.h"

/* `chosen` is as in ir_attention. */
ir_id qwen_gated_attention(decoder *model, ir_id normed, bool has_bias, ir_id chosen);

ir_recurrence qwen_read_delta_net(decoder *model);
ir_id qwen_delta_net(decoder *model, ir_id normed, ir_recurrence shape, bool has_sigmoid_gate);

typedef struct {
    mixture_shape routed;
    int shared_width;
} qwen_mixture;

qwen_mixture qwen_read_mixture(decoder *model, int usual_experts, int usual_top_k);
/* This one yields x plus the shared and the routed experts. x may be IR_NONE. */
ir_id qwen_add_experts(decoder *model, ir_id x, ir_id normed, qwen_mixture mixture);

#endif
