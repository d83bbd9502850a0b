#include "passes/ir/build.h"

#include "runtime/base/numbers.h"

static void start_function(ir_graph *graph, const char *name, ir_role role)
{
    graph->functions[graph->function_count++] = (ir_function){name, role};
}

ir_function *ir_current(ir_graph *graph)
{
    if (graph->function_count == 0)
        start_function(graph, "body", IR_BODY);
    return &graph->functions[graph->function_count - 1];
}

static void append(ir_graph *graph, ir_op op)
{
    op.layer = graph->layer;
    ir_append(graph, ir_current(graph), op);
}

static ir_id append_yielding(ir_graph *graph, ir_op op, ir_element element, int width)
{
    op.layer = graph->layer;
    return ir_append_yielding(graph, ir_current(graph), op, (ir_type){element, width});
}

ir_id ir_yield(ir_graph *graph, ir_op op, int width)
{
    return append_yielding(graph, op, IR_F32, width);
}

ir_id ir_apply(ir_graph *graph, ir_op op)
{
    return ir_yield(graph, op, ir_width(ir_current(graph), op.inputs[0]));
}

ir_id ir_embed(ir_graph *graph, const ir_matrix *table, float factor)
{
    ir_op op = {IR_EMBED, .matrices = {table}, .as.embed = {factor}};
    return ir_yield(graph, op, table->columns);
}

ir_id ir_position(ir_graph *graph, const ir_vector *frequencies, float factor)
{
    ir_op op = {IR_POSITION, .vectors = {frequencies}, .as.position = {factor}};
    return append_yielding(graph, op, IR_ANGLES, frequencies->size);
}

ir_id ir_norm(ir_graph *graph, ir_id x, const ir_vector *weight, float epsilon)
{
    return ir_apply(graph, (ir_op){IR_NORM, {x}, .vectors = {weight}, .as.norm = {epsilon}});
}

ir_id ir_head_norm(ir_graph *graph, ir_id x, const ir_vector *weight, float epsilon)
{
    ir_op op = {IR_HEAD_NORM, {x}, .vectors = {weight}, .as.head_norm = {weight->size, epsilon}};
    return ir_apply(graph, op);
}

ir_id ir_linear(ir_graph *graph, ir_id x, const ir_matrix *matrix)
{
    ir_op op = {IR_LINEAR, {x}, .matrices = {matrix}};
    return ir_yield(graph, op, matrix->rows);
}

static ir_id add_rotation(ir_graph *graph, ir_opcode code, ir_id x, ir_id angles)
{
    int head_size = 2 * ir_width(ir_current(graph), angles);
    return ir_apply(graph, (ir_op){code, {x, angles}, .as.rotate = {head_size}});
}

ir_id ir_rotate(ir_graph *graph, ir_id x, ir_id angles)
{
    return add_rotation(graph, IR_ROTATE, x, angles);
}

ir_id ir_rotate_adjacent(ir_graph *graph, ir_id x, ir_id angles)
{
    return add_rotation(graph, IR_ROTATE_ADJACENT, x, angles);
}

ir_id ir_rotate_first(ir_graph *graph, ir_id x, ir_id angles, int head_size)
{
    int rotated = 2 * ir_width(ir_current(graph), angles);
    if (rotated == head_size)
        return ir_rotate(graph, x, angles);
    return ir_apply(graph,
                    (ir_op){IR_ROTATE_FIRST, {x, angles}, .as.rotate = {head_size, rotated}});
}

ir_id ir_add(ir_graph *graph, ir_id a, ir_id b)
{
    return ir_apply(graph, (ir_op){IR_ADD, {a, b}});
}

ir_id ir_join(ir_graph *graph, ir_id a, ir_id b)
{
    int first_width = ir_width(ir_current(graph), a);
    return ir_yield(graph, (ir_op){IR_JOIN, {a, b}, .as.join = {first_width}},
                    first_width + ir_width(ir_current(graph), b));
}

ir_id ir_activate(ir_graph *graph, ir_id gate, ir_id up, ir_glu glu)
{
    if (glu.activation == ACTIVATION_SQUARED_RELU)
        return ir_apply(graph, (ir_op){IR_SQUARED_RELU, {up}});
    if (glu.activation == ACTIVATION_GELU)
        return ir_apply(graph, (ir_op){IR_GELU_GLU, {gate, up}});
    return ir_apply(graph, (ir_op){IR_GLU, {gate, up}, .as.glu = glu});
}

static ir_sparse sparse_of(ir_graph *graph, ir_id chosen, float scale)
{
    const ir_function *function = ir_current(graph);
    const ir_op *choose = ir_writer(function, chosen);
    if (!choose)
        return (ir_sparse){scale};
    const ir_choice *choice = &choose->as.choice;
    int heads = ir_width(function, choose->inputs[0]) / ir_state_of(graph, choose)->type.width;
    return (ir_sparse){scale, choice->blocks,
                       ir_width(function, chosen) / (choice->by_head ? heads : 1), choice->by_head};
}

ir_id ir_attend(ir_graph *graph, ir_id q, ir_id k, ir_id v, ir_attention attention)
{
    ir_id cache = ir_new_state(
        graph, (ir_state){
                   .kind = IR_KEYS_AND_VALUES,
                   .type = {attention.key_scale > 0 ? IR_E4M3 : IR_BF16, attention.head_size},
                   .heads = ir_width(ir_current(graph), k) / attention.head_size,
                   .window = attention.window,
                   .chunked = attention.chunked,
                   .key_scale = attention.key_scale,
                   .value_scale = attention.value_scale,
                   .skips_first = attention.skips_first,
               });
    append(graph, (ir_op){IR_APPEND, {k, v}, .state = cache});
    if (attention.chosen != IR_NONE)
        return ir_apply(graph,
                        (ir_op){IR_ATTEND_CHOSEN,
                                {q, attention.chosen},
                                .state = cache,
                                .as.sparse = sparse_of(graph, attention.chosen, attention.scale)});
    ir_op attend = {IR_ATTEND, {q}, .vectors = {attention.sinks}, .state = cache};
    attend.as.attend.scale = attention.scale;
    return ir_apply(graph, attend);
}

ir_id ir_append_latent(ir_graph *graph, ir_id x, ir_id angles, ir_latent_cache cache)
{
    ir_type type = {IR_BF16, ir_width(ir_current(graph), x)};
    ir_id state =
        ir_new_state(graph, (ir_state){IR_LATENTS, type, .skips_first = cache.skips_first});
    append(graph, (ir_op){IR_APPEND_LATENT,
                          {x, angles},
                          .vectors = {cache.norm},
                          .state = state,
                          .as.latent = cache.settings});
    return state;
}

ir_id ir_head_linear(ir_graph *graph, ir_id x, const ir_matrix *matrix, ir_id angles, bool adjacent)
{
    int rotated = 2 * ir_width(ir_current(graph), angles);
    ir_op op = {
        IR_HEAD_LINEAR, {x, angles}, .matrices = {matrix}, .as.latent = {rotated, adjacent}};
    return ir_yield(graph, op, matrix->experts * (matrix->rows + rotated));
}

ir_id ir_group_linear(ir_graph *graph, ir_id x, const ir_matrix *matrix)
{
    return ir_yield(graph, (ir_op){IR_GROUP_LINEAR, {x}, .matrices = {matrix}},
                    matrix->experts * matrix->rows);
}

ir_id ir_attend_latent(ir_graph *graph, ir_id q, ir_id chosen, ir_id cache, ir_latent settings)
{
    if (cache == IR_NONE)
        return IR_NONE;
    int size = graph->states.items[cache].type.width;
    int heads = ir_width(ir_current(graph), q) / size;
    ir_op op = {IR_ATTEND_LATENT, {q, chosen}, .state = cache, .as.latent = settings};
    if (chosen != IR_NONE) {
        op.code = IR_ATTEND_CHOSEN_LATENTS;
        op.as.sparse = sparse_of(graph, chosen, settings.scale);
        op.as.sparse.rotated = settings.rotated;
    }
    return ir_yield(graph, op, heads * (size - settings.rotated));
}

/* Each different window takes one of a plan's few kinds of cache, so the short ones share one. */
static ir_id declare_history(ir_graph *graph, ir_type type, int positions)
{
    const uint64_t window_grain = 16;
    return ir_new_state(graph, (ir_state){IR_ENTRIES, type, .stride = 1,
                                          .window = (int)round_up(positions, window_grain)});
}

ir_id ir_append_entry(ir_graph *graph, ir_entry_cache cache)
{
    const ir_function *function = ir_current(graph);
    const ir_op *position = ir_writer(function, cache.angles);
    int width = ir_width(function, cache.x);
    int halves = 1 + cache.settings.overlaps;
    ir_op op = {IR_APPEND_ENTRY,
                {cache.x, cache.logits},
                .vectors = {[ENTRY_NORM] = cache.norm, [ENTRY_POSITION_BIAS] = cache.position_bias},
                .as.entry = cache.settings};
    if (position) {
        op.vectors[ENTRY_FREQUENCIES] = position->vectors[0];
        op.as.entry.angle_factor = position->as.position.factor;
        op.as.entry.turn.rotated = 2 * position->vectors[0]->size;
    }
    op.state = ir_new_state(graph, (ir_state){IR_ENTRIES,
                                              {IR_BF16, width / halves},
                                              .window = cache.window,
                                              .skips_first = cache.skips_first,
                                              .stride = cache.stride});
    if (halves * cache.stride > 1)
        op.other_state =
            declare_history(graph, (ir_type){IR_BF16, width + ir_width(function, cache.logits)},
                            halves * cache.stride);
    append(graph, op);
    return op.state;
}

ir_id ir_choose_keys(ir_graph *graph, ir_indexer indexer)
{
    if (indexer.cache == IR_NONE)
        return IR_NONE;
    const ir_function *function = ir_current(graph);
    int heads = ir_width(function, indexer.queries) / graph->states.items[indexer.cache].type.width;
    ir_op op = {IR_CHOOSE_KEYS,
                {indexer.queries, indexer.angles, indexer.head_weights},
                .state = indexer.cache,
                .as.choice = indexer.choice};
    op.as.choice.turn.rotated = 2 * ir_width(function, indexer.angles);
    return ir_yield(graph, op, indexer.count * (indexer.choice.by_head ? heads : 1));
}

ir_id ir_attend_entries(ir_graph *graph, ir_op op)
{
    const ir_state *pooled = ir_other_state_of(graph, &op);
    op.code = IR_ATTEND_ENTRIES;
    op.as.sparse.blocks.size = pooled ? pooled->stride : 0;
    op.as.sparse.count = ir_width(ir_current(graph), op.inputs[1]);
    return ir_apply(graph, op);
}

ir_id ir_look_back(ir_graph *graph, ir_id x, int taps, int dilation, float fill)
{
    int width = ir_width(ir_current(graph), x);
    ir_op op = {IR_LOOK_BACK, {x}, .as.look_back = {taps, dilation, fill}};
    op.state = declare_history(graph, (ir_type){IR_F32, width}, (taps - 1) * dilation + 1);
    return ir_yield(graph, op, taps * width);
}

ir_id ir_recur(ir_graph *graph, ir_op op)
{
    const ir_recurrence *shape = &op.as.recur;
    op.code = IR_RECUR;
    op.state =
        ir_new_state(graph, (ir_state){IR_RECURRENT, {IR_F32, ir_recurrence_state_floats(shape)}});
    return ir_yield(graph, op, shape->value_heads * shape->value_size);
}

ir_routing_rule ir_softmax_of_chosen(int top_k)
{
    return (ir_routing_rule){
        .top_k = top_k, .score = SCORE_SOFTMAX, .normalised = true, .scale = 1};
}

ir_id ir_experts(ir_graph *graph, ir_id x, ir_id router_logits, ir_mixture mixture)
{
    ir_op op = {
        .code = IR_EXPERTS,
        .inputs = {x, router_logits},
        .matrices = {mixture.gate, mixture.up, mixture.down},
        .vectors = {[ROUTING_BIAS] = mixture.bias, [ROUTING_EXPERT_SCALES] = mixture.expert_scales},
        .as.experts = {mixture.rule, mixture.glu, .moe_layer = graph->moe_layers++},
    };
    return ir_yield(graph, op, mixture.down->rows);
}

ir_id ir_select(ir_graph *graph, ir_id x)
{
    ir_type type = ir_type_of(ir_current(graph), x);
    ir_id carried = ir_new_state(graph, (ir_state){IR_CARRIED_ROWS, type});
    append(graph, (ir_op){IR_CARRY, {x}, .state = carried});
    start_function(graph, "head", IR_HEAD);
    return ir_yield(graph, (ir_op){IR_SELECT, .state = carried}, type.width);
}

void ir_sample(ir_graph *graph, ir_id logits)
{
    append(graph, (ir_op){IR_SAMPLE, {logits}});
}
