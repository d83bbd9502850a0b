/* Norms that no matrix reads: those after a recurrence, and those at the end of a branch. Also the
 * norm of latent attention's queries, whose writer cannot start it, and the one that weighs
 * streams. */
#include <string.h>

#include "passes/cuda/fusion/patterns.h"

enum {
    /* The kernels keep what they norm in registers, which hold this much. */
    MAX_RECURRENCE_NORM = 2048,
    MAX_BRANCH_WIDTH = 6144,
};

/* The SiLU gate that alone reads the operation's result, and does so as its `up`; or NULL. */
static ir_op *gate_after(const fusion *self, const ir_op *op)
{
    ir_op *glu = op ? private_reader(self, op, IR_GLU) : NULL;
    return glu && glu->inputs[1] == op->outputs[0] && ir_is_silu(glu->as.glu) ? glu : NULL;
}

/* The same for a sigmoid. */
static ir_op *sigmoid_gate_after(const fusion *self, const ir_op *op)
{
    ir_op *gate = op ? private_reader(self, op, IR_GATE) : NULL;
    return gate && gate->inputs[0] == op->outputs[0] ? gate : NULL;
}

void fuse_recurrence(fusion *self, ir_op *recur)
{
    ir_recurrence *shape = &recur->as.recur;
    bool norms_first = shape->rule == RECUR_DELTA;
    ir_op *norm = norms_first ? private_reader(self, recur, IR_HEAD_NORM) : NULL;
    ir_op *glu = gate_after(self, norms_first ? norm : recur);
    if (!glu && norms_first)
        glu = sigmoid_gate_after(self, norm);
    if (glu && !norms_first)
        norm = private_reader(self, glu, IR_GROUP_NORM);
    if (!glu || !norm || shape->norm_size > 0)
        return;
    int size = norm->as.head_norm.head_size;
    if (norms_first ? size != shape->value_size
                    : size % shape->value_size != 0 || size > MAX_RECURRENCE_NORM)
        return;
    shape->norm_size = size;
    shape->epsilon = norm->as.head_norm.epsilon;
    shape->has_sigmoid_gate = glu->code == IR_GATE;
    recur->inputs[RECUR_GATE] = glu->inputs[shape->has_sigmoid_gate];
    recur->vectors[RECUR_NORM] = norm->vectors[0];
    absorb(norms_first ? norm : glu);
    take_over(norms_first ? glu : norm, recur);
}

/* The norm's input and the latent can then be columns of one product. */
void fuse_query_norm(fusion *self, ir_op *append)
{
    ir_op *norm = append + 1;
    if (norm == self->ops + self->plain->ops.count || norm->code != IR_NORM ||
        norm->as.norm.epsilon != append->as.latent.epsilon)
        return;
    append->inputs[2] = norm->inputs[0];
    append->vectors[1] = norm->vectors[0];
    append->outputs[0] = norm->outputs[0];
    *norm = *append;
    absorb(append);
}

static ir_op *norm_like(const fusion *self, ir_id value, const ir_op *other)
{
    ir_op *norm = private_writer(self, value, IR_NORM);
    return norm && norm->as.norm.epsilon == other->as.norm.epsilon ? norm : NULL;
}

/* Where the branch is itself the sum of two norms, `fused` takes their inputs. */
static void take_inner_norms(fusion *self, const ir_op *outer, ir_op *fused)
{
    ir_op *sum = private_writer(self, outer->inputs[0], IR_ADD);
    ir_op *first = sum ? norm_like(self, sum->inputs[0], outer) : NULL;
    ir_op *second = sum ? norm_like(self, sum->inputs[1], outer) : NULL;
    if (!first || !second)
        return;
    fused->inputs[1] = first->inputs[0];
    fused->inputs[2] = second->inputs[0];
    fused->vectors[ADD_NORMED_FIRST] = first->vectors[0];
    fused->vectors[ADD_NORMED_SECOND] = second->vectors[0];
    absorb(sum);
    absorb(first);
    absorb(second);
}

void fuse_normed_branch(fusion *self, ir_op *add)
{
    int branch = private_writer(self, add->inputs[1], IR_NORM) != NULL;
    ir_op *norm = private_writer(self, add->inputs[branch], IR_NORM);
    if (!norm || norm->vectors[0]->size > MAX_BRANCH_WIDTH)
        return;
    ir_op fused = {IR_ADD_NORMED,
                   {add->inputs[!branch], norm->inputs[0]},
                   {add->outputs[0]},
                   .vectors = {[ADD_NORMED_OUTER] = norm->vectors[0]},
                   .as.add_normed = {norm->as.norm.epsilon, .factor = 1},
                   .layer = add->layer};
    take_inner_norms(self, norm, &fused);
    absorb(norm);
    *add = fused;
    ir_op *multiply = private_reader(self, add, IR_MULTIPLY);
    if (!multiply)
        return;
    add->as.add_normed.factor = multiply->as.multiply.factor;
    take_over(multiply, add);
}

/* The streams are then read once. The weighing moves up, so that they exist as early as before. */
void fuse_stream_update(fusion *self, ir_op *weigh)
{
    ir_op *update = fusion_writer(self, weigh->inputs[0]);
    if (update->code != IR_UPDATE_STREAMS)
        return;
    ir_op fused = *weigh;
    memcpy(fused.inputs, update->inputs, sizeof fused.inputs);
    fused.outputs[1] = update->outputs[0];
    *update = fused;
    absorb(weigh);
}
