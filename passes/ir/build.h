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

/* The same for a result of another width. */
ir_id ir_yield(ir_graph *graph, ir_op op, int width);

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
    ir_id chosen;     /* The result of IR_CHOOSE_KEYS, or IR_NONE for dense attention. */
} ir_attention;

/* Declares a cache, and adds IR_APPEND, and IR_ATTEND or IR_ATTEND_CHOSEN. */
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
ir_id ir_group_linear(ir_graph *graph, ir_id x, const ir_matrix *matrix);
/* `chosen` is as in ir_attention. */
ir_id ir_attend_latent(ir_graph *graph, ir_id q, ir_id chosen, ir_id cache, ir_latent settings);

typedef struct {
    ir_id x;
    ir_id logits; /* These two may be IR_NONE. */
    ir_id angles; /* Only their frequencies and their factor are used. */
    const ir_vector *norm;
    const ir_vector *position_bias;
    ir_entry settings; /* The angles give its factor, and how many elements it turns. */
    int stride;        /* These three are as in ir_state. */
    int window;
    bool skips_first;
} ir_entry_cache;

/* Declares a cache of entries, which it yields, and adds IR_APPEND_ENTRY. */
ir_id ir_append_entry(ir_graph *graph, ir_entry_cache cache);

typedef struct {
    ir_id queries;
    ir_id angles; /* These two may be IR_NONE. */
    ir_id head_weights;
    ir_id cache;
    ir_choice choice; /* The angles say how many elements it turns. */
    int count;        /* Of the blocks in a list. */
} ir_indexer;

ir_id ir_choose_keys(ir_graph *graph, ir_indexer indexer);

/* `op` has its inputs, states, sinks and scale. */
ir_id ir_attend_entries(ir_graph *graph, ir_op op);

/* Declares the state that it needs, and adds IR_LOOK_BACK. */
ir_id ir_look_back(ir_graph *graph, ir_id x, int taps, int dilation, float fill);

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
