/* Adds operations to a graph and finds them again. */
#include "passes/ir/ir.h"

ir_id ir_new_value(ir_graph *graph, ir_type type, int width)
{
    /* Index 0 is IR_NONE. */
    size_t count = graph->value_count == 0 ? 2 : 1;
    if (!bytes_extend(&graph->value_storage, count * sizeof(ir_value)))
        return IR_NONE;
    graph->values = (ir_value *)graph->value_storage.data;
    graph->value_count += (int)count;
    graph->values[graph->value_count - 1] = (ir_value){type, width};
    return graph->value_count - 1;
}

void ir_append(ir_graph *graph, ir_op op)
{
    op.layer = graph->layer;
    bytes_append(&graph->op_storage, &op, sizeof op);
    graph->ops = (ir_op *)graph->op_storage.data;
    graph->op_count = (int)(graph->op_storage.size / sizeof op);
}

static ir_id add_op_yielding(ir_graph *graph, ir_op op, ir_type type, int width)
{
    op.outputs[0] = ir_new_value(graph, type, width);
    ir_append(graph, op);
    return op.outputs[0];
}

/* For an operation whose result is as wide as its first input. */
static ir_id add_same_width(ir_graph *graph, ir_op op)
{
    int width = op.inputs[0] == IR_NONE ? 0 : graph->values[op.inputs[0]].width;
    return add_op_yielding(graph, op, IR_FLOATS, width);
}

void ir_free(ir_graph *graph)
{
    arena_free(&graph->arena);
    bytes_free(&graph->op_storage);
    bytes_free(&graph->value_storage);
    *graph = (ir_graph){0};
}

moec_status ir_copy(const ir_graph *graph, ir_graph *out_copy, moec_error *err)
{
    *out_copy = (ir_graph){.op_count = graph->op_count, .value_count = graph->value_count};
    bytes_append(&out_copy->op_storage, graph->ops, graph->op_storage.size);
    bytes_append(&out_copy->value_storage, graph->values, graph->value_storage.size);
    out_copy->ops = (ir_op *)out_copy->op_storage.data;
    out_copy->values = (ir_value *)out_copy->value_storage.data;
    MOEC_TRY(bytes_check(&out_copy->op_storage, err));
    return bytes_check(&out_copy->value_storage, err);
}

ir_id ir_embed(ir_graph *graph, const ir_matrix *table)
{
    return ir_embed_scaled(graph, table, 1);
}

ir_id ir_embed_scaled(ir_graph *graph, const ir_matrix *table, float factor)
{
    ir_op op = {IR_EMBED, .matrices = {table}, .factor = factor};
    return add_op_yielding(graph, op, IR_FLOATS, table->columns);
}

ir_id ir_position(ir_graph *graph, const ir_vector *frequencies, float factor)
{
    ir_op op = {IR_POSITION, .vector = frequencies, .factor = factor};
    return add_op_yielding(graph, op, IR_ANGLES, frequencies->size);
}

ir_id ir_norm(ir_graph *graph, ir_id x, const ir_vector *weight, float epsilon)
{
    return add_same_width(graph,
                          (ir_op){IR_NORM, .inputs = {x}, .vector = weight, .epsilon = epsilon});
}

ir_id ir_head_norm(ir_graph *graph, ir_id x, const ir_vector *weight, float epsilon)
{
    ir_op op = {IR_HEAD_NORM, .inputs = {x}, .vector = weight, .epsilon = epsilon};
    return add_same_width(graph, op);
}

ir_id ir_linear(ir_graph *graph, ir_id x, const ir_matrix *matrix)
{
    ir_op op = {IR_LINEAR, .inputs = {x}, .matrices = {matrix}};
    return add_op_yielding(graph, op, IR_FLOATS, matrix->rows);
}

static ir_id add_rotation(ir_graph *graph, ir_id x, ir_id angles, bool adjacent)
{
    ir_op op = {IR_ROTATE, .inputs = {x, angles}, .adjacent = adjacent};
    op.attention.head_size = angles == IR_NONE ? 0 : 2 * graph->values[angles].width;
    return add_same_width(graph, op);
}

ir_id ir_rotate(ir_graph *graph, ir_id x, ir_id angles)
{
    return add_rotation(graph, x, angles, false);
}

ir_id ir_rotate_adjacent(ir_graph *graph, ir_id x, ir_id angles)
{
    return add_rotation(graph, x, angles, true);
}

ir_id ir_temper(ir_graph *graph, ir_id x, float factor, int period)
{
    return add_same_width(graph,
                          (ir_op){IR_TEMPER, .inputs = {x}, .factor = factor, .period = period});
}

ir_id ir_attend(ir_graph *graph, ir_id q, ir_id k, ir_id v, ir_attention attention,
                const ir_vector *sinks)
{
    ir_append(graph, (ir_op){IR_APPEND, .inputs = {k, v}, .attention = attention});
    return add_same_width(
        graph, (ir_op){IR_ATTEND, .inputs = {q}, .vector = sinks, .attention = attention});
}

ir_id ir_add(ir_graph *graph, ir_id a, ir_id b)
{
    return add_same_width(graph, (ir_op){IR_ADD, .inputs = {a, b}});
}

ir_id ir_activate(ir_graph *graph, ir_id gate, ir_id up, ir_glu glu)
{
    return add_same_width(graph, (ir_op){IR_GLU, .inputs = {gate, up}, .glu = glu});
}

ir_id ir_route(ir_graph *graph, ir_id logits, int top_k)
{
    return ir_route_weighted(graph, logits, top_k, ROUTE_SOFTMAX_OF_CHOSEN);
}

ir_id ir_route_weighted(ir_graph *graph, ir_id logits, int top_k, ir_weighting weighting)
{
    ir_op op = {IR_ROUTE, .inputs = {logits}, .top_k = top_k, .weighting = weighting};
    return add_op_yielding(graph, op, IR_ROUTING, top_k);
}

ir_id ir_experts(ir_graph *graph, ir_id x, ir_id routing, const ir_matrix *gate,
                 const ir_matrix *up, const ir_matrix *down, ir_glu glu)
{
    ir_op op = {IR_EXPERTS, .inputs = {x, routing}, .matrices = {gate, up, down}, .glu = glu};
    const ir_op *route = ir_writer(graph, routing);
    if (route) {
        op.top_k = route->top_k;
        op.weighting = route->weighting;
    }
    return add_op_yielding(graph, op, IR_FLOATS, down->rows);
}

ir_id ir_select(ir_graph *graph, ir_id x)
{
    return add_same_width(graph, (ir_op){IR_SELECT, .inputs = {x}});
}

void ir_sample(ir_graph *graph, ir_id logits)
{
    ir_append(graph, (ir_op){IR_SAMPLE, .inputs = {logits}});
}

ir_op *ir_writer(const ir_graph *graph, ir_id value)
{
    for (int i = 0; value != IR_NONE && i < graph->op_count; i++)
        for (int k = 0; k < IR_MAX_OUTPUTS; k++)
            if (graph->ops[i].outputs[k] == value)
                return &graph->ops[i];
    return NULL;
}

const ir_op *ir_first_reader(const ir_graph *graph, ir_id value)
{
    for (int i = 0; value != IR_NONE && i < graph->op_count; i++)
        for (int k = 0; k < IR_MAX_INPUTS; k++)
            if (graph->ops[i].inputs[k] == value)
                return &graph->ops[i];
    return NULL;
}

int ir_reader_count(const ir_graph *graph, ir_id value)
{
    int readers = 0;
    for (int i = 0; i < graph->op_count; i++)
        for (int k = 0; k < IR_MAX_INPUTS; k++)
            readers += graph->ops[i].inputs[k] == value;
    return readers;
}

int ir_head_start(const ir_graph *graph)
{
    for (int i = 0; i < graph->op_count; i++)
        if (graph->ops[i].code == IR_SELECT || graph->ops[i].code == IR_SELECT_LINEAR)
            return i;
    return graph->op_count;
}

bool ir_is_moe(const ir_op *op)
{
    return op->code == IR_EXPERTS || op->code == IR_MOE_ADD_NORM;
}

int ir_routed_experts(const ir_op *op)
{
    const ir_matrix *gate = op->matrices[0];
    return gate->whole ? gate->whole->experts : gate->experts;
}
