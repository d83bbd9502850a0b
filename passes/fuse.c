#include <string.h>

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

/* Two matrices are stored as one, so they must have the same format. */
static moec_status check_formats(const ir_matrix *first, const ir_matrix *second, moec_error *err)
{
    if (first->format == second->format)
        return MOEC_OK;
    return moec_fail(err, MOEC_UNSUPPORTED,
                     "%s is %s and %s is %s, but CUDA targets need one format for both; --target "
                     "cpu takes any",
                     first->name, weight_format_name(first->format), second->name,
                     weight_format_name(second->format));
}

static bool share_input(const ir_op *first, const ir_op *second)
{
    return first && second && first->inputs[0] == second->inputs[0];
}

/* What makes a query or a key, in order. Any of them may be NULL. */
typedef struct {
    ir_op *linear;
    ir_op *norm;
    ir_op *turn;
    ir_op *temper;
} head_steps;

/* Takes `*value` back to the input of its writer, if that is a private `code`. */
static ir_op *step_back(const ir_graph *graph, ir_id *value, ir_opcode code)
{
    ir_op *writer = private_writer(graph, *value, code);
    if (writer)
        *value = writer->inputs[0];
    return writer;
}

static head_steps trace_heads(const ir_graph *graph, ir_id value)
{
    head_steps steps;
    steps.temper = step_back(graph, &value, IR_TEMPER);
    steps.turn = step_back(graph, &value, IR_ROTATE);
    steps.norm = step_back(graph, &value, IR_HEAD_NORM);
    steps.linear = step_back(graph, &value, IR_LINEAR);
    return steps;
}

static bool treated_alike(head_steps q, head_steps k)
{
    bool same_norm = q.norm && k.norm ? q.norm->epsilon == k.norm->epsilon : q.norm == k.norm;
    bool same_turn = q.turn && k.turn ? q.turn->inputs[1] == k.turn->inputs[1] &&
                                            q.turn->adjacent == k.turn->adjacent
                                      : q.turn == k.turn;
    return same_norm && same_turn && !k.temper;
}

static void remove_steps(head_steps steps)
{
    ir_op *const all[] = {steps.linear, steps.norm, steps.turn, steps.temper};
    for (size_t i = 0; i < MOEC_COUNT(all); i++)
        if (all[i])
            *all[i] = REMOVED;
}

/* NULL when memory runs out. */
static const ir_vector *join_vectors(ir_graph *graph, const ir_vector *first,
                                     const ir_vector *second)
{
    int size = first->size + second->size;
    float *values = arena_allocate(&graph->arena, (size_t)size * sizeof *values);
    if (!values)
        return NULL;
    memcpy(values, first->values, (size_t)first->size * sizeof *values);
    memcpy(values + first->size, second->values, (size_t)second->size * sizeof *values);
    return arena_copy(&graph->arena, &(ir_vector){first->name, size, values}, sizeof(ir_vector));
}

static moec_status fuse_qkv(ir_graph *graph, ir_op *append, moec_error *err)
{
    const ir_op *attend = append + 1; /* ir_attend adds the two together. */
    head_steps q = trace_heads(graph, attend->inputs[0]);
    head_steps k = trace_heads(graph, append->inputs[0]);
    ir_op *v = private_source(graph, append, 1, IR_LINEAR);
    if (!share_input(q.linear, k.linear) || !share_input(q.linear, v) || !treated_alike(q, k))
        return MOEC_OK;
    MOEC_TRY(check_formats(q.linear->matrices[0], k.linear->matrices[0], err));
    MOEC_TRY(check_formats(q.linear->matrices[0], v->matrices[0], err));
    *append = (ir_op){
        .code = IR_QKV,
        .layer = append->layer,
        .inputs = {v->inputs[0], q.turn ? q.turn->inputs[1] : IR_NONE},
        .outputs = {attend->inputs[0]},
        .matrices = {q.linear->matrices[0], k.linear->matrices[0], v->matrices[0]},
        .attention = append->attention,
        .adjacent = q.turn && q.turn->adjacent,
    };
    if (q.temper) {
        append->factor = q.temper->factor;
        append->period = q.temper->period;
    }
    if (q.norm && k.norm) {
        append->epsilon = q.norm->epsilon;
        append->vector = join_vectors(graph, q.norm->vector, k.norm->vector);
        if (!append->vector)
            return moec_out_of_memory(err);
    }
    remove_steps(q);
    remove_steps(k);
    *v = REMOVED;
    return MOEC_OK;
}

static moec_status fuse_glu(ir_graph *graph, ir_op *glu, moec_error *err)
{
    ir_op *gate = private_source(graph, glu, 0, IR_LINEAR);
    ir_op *up = private_source(graph, glu, 1, IR_LINEAR);
    if (!share_input(gate, up))
        return MOEC_OK;
    MOEC_TRY(check_formats(gate->matrices[0], up->matrices[0], err));
    glu->code = IR_LINEAR_GLU;
    glu->inputs[0] = gate->inputs[0];
    glu->inputs[1] = IR_NONE;
    glu->matrices[0] = gate->matrices[0];
    glu->matrices[1] = up->matrices[0];
    *gate = *up = REMOVED;
    return MOEC_OK;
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
    } else if (route) {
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

/* An add that no norm follows, as after a shared expert. */
static void fuse_lone_add(ir_graph *graph, ir_op *add)
{
    if (private_source(graph, add, 1, IR_LINEAR) && fuse_branch(graph, add))
        add->code = IR_LINEAR_ADD;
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
    if (target_is_cpu(module->options.target))
        return MOEC_OK;
    ir_graph *graph = &module->graph;
    for (int i = 0; i < graph->op_count; i++) {
        ir_op *op = &graph->ops[i];
        if (op->code == IR_APPEND)
            MOEC_TRY(fuse_qkv(graph, op, err));
        else if (op->code == IR_GLU)
            MOEC_TRY(fuse_glu(graph, op, err));
        else if (op->code == IR_EXPERTS)
            MOEC_TRY(check_formats(op->matrices[0], op->matrices[1], err));
        else if (op->code == IR_NORM)
            fuse_norm(graph, op);
        else if (op->code == IR_LINEAR)
            fuse_select(graph, op);
    }
    for (int i = 0; i < graph->op_count; i++)
        if (graph->ops[i].code == IR_ADD)
            fuse_lone_add(graph, &graph->ops[i]);
    drop_removed(graph);
    return MOEC_OK;
}
