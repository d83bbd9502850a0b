/* The routed experts of a layer, in the ways that checkpoints store them. */
#ifndef MOEC_FAMILIES_EXPERTS_H
#define MOEC_FAMILIES_EXPERTS_H

#include "compiler/families/decoder.h"

typedef struct {
    int experts;
    int width;
    ir_routing_rule rule;
} mixture_shape;

/* Follows the config where it gives the number of experts, and how many a token takes. */
mixture_shape experts_read_shape(decoder *model, mixture_shape defaults);

/* The same for DeepSeek's keys and its rule: sigmoids, perhaps of only the best groups of experts.
 */
mixture_shape experts_read_grouped_shape(decoder *model, mixture_shape defaults);

/* Names relative to the layer. Either `gate` and `up`, with a * for each expert's number as in
 * `down`, or `gate_up`, one tensor with every expert's gate rows and then its up rows. Experts
 * without a gate have only `up`. A name without a * is one tensor for all experts. */
typedef struct {
    const char *router; /* A module. */
    const char *gate;
    const char *up;
    const char *gate_up;
    const char *down;
    bool transposed; /* The tensors are [experts, inputs, outputs]. */
} expert_names;

/* How the Hub has Qwen's. */
extern const expert_names separate_expert_names;
/* How it has those of Mixtral and MiniMax. */
extern const expert_names numbered_expert_names;
/* How transformers 5 names those of Qwen3-MoE and Mixtral in memory, and in a file on request. */
extern const expert_names joined_expert_names;

/* `other` if the checkpoint has its `gate_up`, or without one its `up`. */
const expert_names *experts_choose_names(decoder *model, const expert_names *usual,
                                         const expert_names *other);

/* The experts' weighted results for `input`. `mixture` has all but the matrices and the rule. */
ir_id experts_mix(decoder *model, ir_id input, ir_id logits, mixture_shape shape,
                  const expert_names *names, ir_mixture mixture);

/* The same with the router of `names`, and any vector `bias_name` added to the ranking scores. */
ir_id experts_route(decoder *model, ir_id normed, mixture_shape shape, const expert_names *names,
                    const char *bias_name, ir_glu glu);

/* x + the experts' weighted results for `normed`. They have SiLU gates and no biases. */
ir_id experts_add(decoder *model, ir_id x, ir_id normed, mixture_shape shape,
                  const expert_names *names);

/* The same with the vector `bias_name` added to the scores that choose. */
ir_id experts_add_biased(decoder *model, ir_id x, ir_id normed, mixture_shape shape,
                         const expert_names *names, const char *bias_name);

#endif
