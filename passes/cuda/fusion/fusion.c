/* Runs the patterns over a function. */
#include <stdlib.h>

#include "passes/cuda/fusion/patterns.h"

/* The norm that alone gives the carried rows of a body or a check, or NULL. */
static const ir_op *carried_norm(const ir_function *function, ir_id state)
{
    IR_FOR_EACH_OP (op, function) {
        if (op->code != IR_CARRY || op->state != state)
            continue;
        const ir_op *writer = ir_writer(function, op->inputs[0]);
        return writer->code == IR_NORM && ir_only_reader(function, op->inputs[0]) ? writer : NULL;
    }
    return NULL;
}

/* The head can finish a norm only if every function that may run before it starts the same one. */
static ir_type type_for_matrix(const ir_graph *graph, ir_id state)
{
    int width = graph->states.items[state].type.width;
    ir_type normed = ir_type_in(FORM_NORMED, width);
    for (int i = 0; i < graph->function_count; i++) {
        if (graph->functions[i].role != IR_BODY && graph->functions[i].role != IR_CHECK)
            continue;
        const ir_op *norm = carried_norm(&graph->functions[i], state);
        if (!norm || (normed.epsilon != 0 && normed.epsilon != norm->as.norm.epsilon))
            return ir_type_in(FORM_BF16, width);
        normed.epsilon = norm->as.norm.epsilon;
    }
    return normed;
}

void choose_carried_types(ir_graph *graph)
{
    const ir_function *head = &graph->functions[ir_find_function(graph, IR_HEAD)];
    IR_FOR_EACH_OP (op, head) {
        const ir_op *reader = ir_only_reader(head, op->outputs[0]);
        if (op->code == IR_SELECT && reader && reader->code == IR_LINEAR)
            graph->states.items[op->state].type = type_for_matrix(graph, op->state);
    }
}

static void apply(fusion *self, ir_opcode code, void (*pattern)(fusion *, ir_op *))
{
    for (size_t i = 0; i < self->plain->ops.count; i++)
        if (self->ops[i].code == code)
            pattern(self, &self->ops[i]);
}

/* An outer pattern may contain what looks like a smaller one, so the outer goes first. */
static void apply_backwards(fusion *self, ir_opcode code, void (*pattern)(fusion *, ir_op *))
{
    for (size_t i = self->plain->ops.count; i-- > 0;)
        if (self->ops[i].code == code)
            pattern(self, &self->ops[i]);
}

/* For each value, whether some reader cannot take it in this form. NULL when memory runs out. */
static bool *find_refusals(const fusion *self, ir_forms form)
{
    bool *is_refused = calloc(self->plain->values.count + 1, sizeof *is_refused);
    self->graph->lacks_memory |= !is_refused;
    for (const ir_op *op = self->ops; is_refused && op < self->ops + self->plain->ops.count; op++)
        for (int slot = 0; slot < IR_SLOTS; slot++)
            if (op->inputs[slot] != IR_NONE &&
                !(ir_input_forms(self->graph, &self->fused, op, slot) & form))
                is_refused[op->inputs[slot]] = true;
    return is_refused;
}

static void fuse_norms(fusion *self)
{
    bool *needs_finished = find_refusals(self, FORM_NORMED);
    for (ir_op *op = self->ops; needs_finished && op < self->ops + self->plain->ops.count; op++)
        if (op->code == IR_NORM && !needs_finished[op->outputs[0]])
            fuse_norm(self, op);
    free(needs_finished);
}

static void join_linears(fusion *self)
{
    bool *needs_own_rows = find_refusals(self, FORM_COLUMNS);
    for (ir_op *op = self->ops; needs_own_rows && op < self->ops + self->plain->ops.count; op++)
        if (op->code == IR_LINEAR)
            fuse_linears(self, op, needs_own_rows);
    free(needs_own_rows);
}

ir_function fuse_function(ir_graph *graph, const ir_function *plain, fusion_wishes wishes)
{
    size_t count = plain->ops.count;
    fusion self = {graph, plain, wishes, calloc(count + 1, sizeof(ir_op)),
                   ir_blank_function(graph, plain)};
    graph->lacks_memory |= !self.ops;
    if (!self.ops)
        return self.fused;
    for (size_t i = 0; i < count; i++)
        self.ops[i] = plain->ops.items[i];
    apply(&self, IR_LINEAR, fuse_select); /* First, since choose_carried_types counts on it. */
    apply(&self, IR_ATTEND, fuse_heads);
    apply(&self, IR_ATTEND_CHOSEN, fuse_heads);
    apply(&self, IR_GATE, fuse_gated_attention);
    apply(&self, IR_RECUR, fuse_recurrence);
    apply(&self, IR_APPEND_LATENT, fuse_query_norm);
    apply(&self, IR_GLU, fuse_glu);
    apply(&self, IR_GELU_GLU, fuse_glu);
    apply(&self, IR_SQUARED_RELU, fuse_glu);
    apply(&self, IR_ADD, fuse_shared_expert);
    apply_backwards(&self, IR_ADD, fuse_normed_branch);
    apply(&self, IR_ADD, fuse_residual);
    fuse_norms(&self);
    join_linears(&self);
    apply(&self, IR_WEIGH_STREAMS, fuse_stream_update);
    for (size_t i = 0; i < count; i++)
        if (self.ops[i].code != IR_ABSORBED)
            ir_append(graph, &self.fused, self.ops[i]);
    free(self.ops);
    return self.fused;
}
