#include "passes/passes.h"

/* Stands in the list for an operation that was folded into another. */
static const ir_op REMOVED = {.code = IR_OPCODES};

/* The writer of `value`, if it is a `code` and nothing else needs what it yields. */
static ir_op *private_writer(const ir_graph *graph, ir_id value, ir_opcode code)
{
    ir_op *writer = ir_writer(graph, value);
    return writer && writer->code == code && ir_reader_count(graph, value) == 1 ? writer : NULL;
}

static ir_op *private_source(const ir_graph *graph, const ir_op *op, int input, ir_opcode code)
{
    return op ? private_writer(graph, op->inputs[input], code) : NULL;
}

/* Two matrices can be stored as one when they read the same value in the same format. */
static bool can_stack(const ir_op *first, const ir_op *second)
{
    return first && second && first->inputs[0] == second->inputs[0] &&
           first->matrices[0]->format == second->matrices[0]->format;
}

static void fuse_qkv(ir_graph *graph, ir_op *append)
{
    const ir_op *attend = append + 1; /* ir_attend adds the two together. */
    ir_op *turn_q = private_source(graph, attend, 0, IR_ROTATE);
    ir_op *turn_k = private_source(graph, append, 0, IR_ROTATE);
    ir_op *q = private_source(graph, turn_q, 0, IR_LINEAR);
    ir_op *k = private_source(graph, turn_k, 0, IR_LINEAR);
    ir_op *v = private_source(graph, append, 1, IR_LINEAR);
    if (!can_stack(q, k) || !can_stack(q, v) || turn_q->inputs[1] != turn_k->inputs[1])
        return;
    *append = (ir_op){
        .code = IR_QKV,
        .layer = append->layer,
        .inputs = {q->inputs[0], turn_q->inputs[1]},
        .outputs = {turn_q->outputs[0]},
        .matrices = {q->matrices[0], k->matrices[0], v->matrices[0]},
        .attention = append->attention,
    };
    *q = *k = *v = *turn_q = *turn_k = REMOVED;
}

static void fuse_glu(ir_graph *graph, ir_op *glu)
{
    ir_op *gate = private_source(graph, glu, 0, IR_LINEAR);
    ir_op *up = private_source(graph, glu, 1, IR_LINEAR);
    if (!can_stack(gate, up))
        return;
    glu->code = IR_LINEAR_GLU;
    glu->inputs[0] = gate->inputs[0];
    glu->inputs[1] = IR_NONE;
    glu->matrices[0] = gate->matrices[0];
    glu->matrices[1] = up->matrices[0];
    *gate = *up = REMOVED;
}

/* Folds the branch of add(residual, branch) into the add. False if it is of no known kind. */
static bool fuse_branch(ir_graph *graph, ir_op *add)
{
    ir_op *linear = private_source(graph, add, 1, IR_LINEAR);
    ir_op *experts = private_source(graph, add, 1, IR_EXPERTS);
    ir_op *route = private_source(graph, experts, 1, IR_ROUTE);
    ir_op fused;
    if (linear) {
        fused = *linear;
        fused.code = IR_LINEAR_ADD_NORM;
        fused.inputs[1] = add->inputs[0];
        *linear = REMOVED;
    } else if (route && experts->matrices[0]->format == experts->matrices[1]->format) {
        fused = *experts;
        fused.code = IR_MOE_ADD_NORM;
        fused.inputs[1] = route->inputs[0];
        fused.inputs[2] = add->inputs[0];
        *experts = *route = REMOVED;
    } else {
        return false;
    }
    fused.outputs[0] = add->outputs[0];
    *add = fused;
    return true;
}

/* A norm moves into the kernel that writes its input. */
static void fuse_norm(ir_graph *graph, ir_op *norm)
{
    ir_op *writer = ir_writer(graph, norm->inputs[0]);
    if (writer->code == IR_EMBED)
        writer->code = IR_EMBED_NORM;
    else if (writer->code != IR_ADD || !fuse_branch(graph, writer))
        return;
    writer->outputs[1] = norm->outputs[0];
    writer->vector = norm->vector;
    writer->epsilon = norm->epsilon;
    graph->values[norm->outputs[0]].type = IR_NORMED;
    *norm = REMOVED;
}

static void fuse_select(ir_graph *graph, ir_op *linear)
{
    ir_op *select = private_source(graph, linear, 0, IR_SELECT);
    if (!select)
        return;
    linear->code = IR_SELECT_LINEAR;
    linear->inputs[0] = select->inputs[0];
    *select = REMOVED;
}

static void drop_removed(ir_graph *graph)
{
    int kept = 0;
    for (int i = 0; i < graph->op_count; i++)
        if (graph->ops[i].code != REMOVED.code)
            graph->ops[kept++] = graph->ops[i];
    graph->op_count = kept;
    bytes_truncate(&graph->op_storage, (size_t)kept * sizeof(ir_op));
}

moec_status pass_fuse(moec_module *module, moec_error *err)
{
    (void)err;
    if (target_is_cpu(module->options.target))
        return MOEC_OK;
    ir_graph *graph = &module->graph;
    for (int i = 0; i < graph->op_count; i++) {
        ir_op *op = &graph->ops[i];
        if (op->code == IR_APPEND)
            fuse_qkv(graph, op);
        else if (op->code == IR_GLU)
            fuse_glu(graph, op);
        else if (op->code == IR_NORM)
            fuse_norm(graph, op);
        else if (op->code == IR_LINEAR)
            fuse_select(graph, op);
    }
    drop_removed(graph);
    return MOEC_OK;
}
