/* What model families write their graphs with. Each call appends to the newest function, which is
 * the body until ir_select, and gives the operation the graph's `layer`. */
#ifndef MOEC_IR_BUILD_H
#define MOEC_IR_BUILD_H

#include "passes/ir/ir.h"

/* The function that is being built. */
ir_function *ir_current(ir_graph *graph);

/* For any operation whose result is as wide as its first input, as in
 * ir_apply(graph, (ir_op){IR_TEMPER, {x}, .as.temper = {period, factor}}). */
ir_id ir_apply(ir_graph *graph, ir_op op);

ir_id ir_embed(ir_graph *graph, const ir_matrix *table, float factor);
ir_id ir_position(ir_graph *graph, const ir_vector *frequencies, float factor);
ir_id ir_norm(ir_graph *graph, ir_id x, const ir_vector *weight, float epsilon);
ir_id ir_head_norm(ir_graph *graph, ir_id x, const ir_vector *weight, float epsilon);
ir_id ir_linear(ir_graph *graph, ir_id x, const ir_matrix *matrix);
ir_id ir_rotate(ir_graph *graph, ir_id x, ir_id angles);
ir_id ir_rotate_adjacent(ir_graph *graph, ir_id x, ir_id angles);
ir_id ir_rotate_first(ir_graph *graph, ir_id x, ir_id angles, int head_size);
ir_id ir_add(ir_graph *graph, ir_id a, ir_id b);
ir_id ir_join(ir_graph *graph, ir_id a, ir_id b);
ir_id ir_activate(ir_graph *graph, ir_id gate, ir_id up, ir_glu glu);

typedef struct {
    int head_size;
    float scale;
    int window; /* These two are as in ir_state. */
    bool chunked;
    const ir_vector *sinks; /* May be NULL. */
    float key_scale;        /* These two are as in ir_state too. With 0 the cache is BF16. */
    float value_scale;
    bool skips_first; /* As in ir_state. */
} ir_attention;

/* Declares a cache, and adds IR_APPEND and IR_ATTEND. */
ir_id ir_attend(ir_graph *graph, ir_id q, ir_id k, ir_id v, ir_attention attention);

typedef struct {
    ir_latent settings;
    const ir_vector *norm;
    bool skips_first; /* As in ir_state. */
} ir_latent_cache;

/* Declares a cache of latents, which it yields, and adds IR_APPEND_LATENT. */
ir_id ir_append_latent(ir_graph *graph, ir_id x, ir_id angles, ir_latent_cache cache);
/* `angles` is IR_NONE if the heads have no rotated end. */
ir_id ir_head_linear(ir_graph *graph, ir_id x, const ir_matrix *matrix, ir_id angles,
                     bool adjacent);
/* `chosen` is IR_NONE for dense attention. */
ir_id ir_attend_latent(ir_graph *graph, ir_id q, ir_id chosen, ir_id cache, ir_latent settings);

typedef struct {
    ir_id queries;
    ir_id head_weights;
    ir_id key;
    ir_id angles;
    ir_latent_cache cache;
    const ir_vector *norm_bias;
    int count;
} ir_indexer;

/* Declares a cache of index keys, and adds IR_APPEND_INDEX and IR_CHOOSE_KEYS. */
ir_id ir_choose_keys(ir_graph *graph, ir_indexer indexer);

/* Declares a recurrent state, and adds IR_RECUR. `op` has its inputs, vectors and attributes. */
ir_id ir_recur(ir_graph *graph, ir_op op);

typedef struct {
    const ir_matrix *gate;
    const ir_matrix *up;
    const ir_matrix *down;
    ir_glu glu;
    ir_routing_rule rule;
    const ir_vector *bias; /* These two belong to the rule, and may be NULL. */
    const ir_vector *expert_scales;
} ir_mixture;

/* The usual rule: the softmax of the `top_k` highest logits. */
ir_routing_rule ir_softmax_of_chosen(int top_k);
ir_id ir_experts(ir_graph *graph, ir_id x, ir_id router_logits, ir_mixture mixture);

/* Ends the body, which carries x to the head, and starts the head with its rows of x. */
ir_id ir_select(ir_graph *graph, ir_id x);
void ir_sample(ir_graph *graph, ir_id logits);

#endif
