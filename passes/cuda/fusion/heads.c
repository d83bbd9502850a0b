/* Everything from an attention's three linears to its append, and its gate. */
#include "passes/cuda/fusion/patterns.h"

enum {
    LANE_ELEMENTS = 8 /* A lane that finishes heads turns all of its elements or none. */
};

/* What makes a query, a key or a value, in order. Any of them may be NULL. */
typedef struct {
    ir_op *linear;
    ir_op *norm;
    ir_op *rotation;
    ir_op *tempering;
    ir_op *hadamard;
} head_steps;

/* Takes `*value` back to the input of its writer, if that is a private `code`. */
static ir_op *step_back(const fusion *self, ir_id *value, ir_opcode code)
{
    ir_op *writer = private_writer(self, *value, code);
    if (writer)
        *value = writer->inputs[0];
    return writer;
}

static head_steps trace_heads(const fusion *self, ir_id value)
{
    head_steps steps;
    steps.hadamard = step_back(self, &value, IR_HADAMARD);
    steps.tempering = step_back(self, &value, IR_TEMPER);
    steps.rotation = step_back(self, &value, IR_ROTATE);
    if (!steps.rotation)
        steps.rotation = step_back(self, &value, IR_ROTATE_ADJACENT);
    if (!steps.rotation)
        steps.rotation = step_back(self, &value, IR_ROTATE_FIRST);
    steps.norm = step_back(self, &value, IR_HEAD_NORM);
    steps.linear = step_back(self, &value, IR_LINEAR);
    return steps;
}

static bool are_normed_alike(const ir_op *q, const ir_op *k, int head_size)
{
    if (!q || !k)
        return q == k;
    return q->as.head_norm.head_size == head_size && k->as.head_norm.head_size == head_size &&
           q->as.head_norm.epsilon == k->as.head_norm.epsilon;
}

static bool are_rotated_alike(const ir_op *q, const ir_op *k, int head_size)
{
    if (!q || !k)
        return q == k;
    return q->code == k->code && q->inputs[1] == k->inputs[1] &&
           q->as.rotate.head_size == head_size && k->as.rotate.head_size == head_size &&
           q->as.rotate.rotated % LANE_ELEMENTS == 0;
}

static bool are_spread_alike(const ir_op *q, const ir_op *k, int head_size)
{
    if (!q || !k)
        return q == k;
    return q->as.hadamard.head_size == head_size && k->as.hadamard.head_size == head_size;
}

/* A value may have a norm if the keys have one, and nothing else. */
static bool suits_value(head_steps v, head_steps k, int head_size)
{
    return !v.rotation && !v.tempering && !v.hadamard &&
           (!v.norm || are_normed_alike(k.norm, v.norm, head_size));
}

static void absorb_steps(head_steps steps)
{
    absorb(steps.linear);
    absorb(steps.norm);
    absorb(steps.rotation);
    absorb(steps.tempering);
    absorb(steps.hadamard);
}

/* A strip holds both elements of each pair, so the matrix kernel can rotate. Anything else needs a
 * whole head, whose strips lie in several blocks. The epilogue writes only BF16. */
static bool epilogue_suffices(head_steps q, const ir_state *cache)
{
    return q.rotation && q.rotation->code == IR_ROTATE && !q.norm && !q.tempering && !q.hadamard &&
           !ir_is_fp8_cache(cache);
}

static ir_op finishing_of(head_steps q, head_steps k, head_steps v, const ir_op *attend,
                          ir_id products)
{
    ir_op finishing = {IR_FINISH_HEADS,
                       {products},
                       {attend->inputs[0]},
                       .state = attend->state,
                       .layer = attend->layer};
    if (q.rotation) {
        finishing.inputs[1] = q.rotation->inputs[1];
        finishing.as.attend.adjacent = q.rotation->code == IR_ROTATE_ADJACENT;
    }
    if (q.norm && k.norm) {
        finishing.vectors[ATTENTION_QUERY_NORM] = q.norm->vectors[0];
        finishing.vectors[ATTENTION_KEY_NORM] = k.norm->vectors[0];
        finishing.as.attend.epsilon = q.norm->as.head_norm.epsilon;
    }
    if (v.norm)
        finishing.vectors[ATTENTION_VALUE_NORM] = v.norm->vectors[0];
    if (q.tempering)
        finishing.as.attend.temper = q.tempering->as.temper;
    finishing.as.attend.hadamard = q.hadamard != NULL;
    return finishing;
}

static void finish_within_attention(ir_op *finishing, ir_op *attend)
{
    finishing->code = IR_FINISH_AND_ATTEND;
    finishing->outputs[0] = attend->outputs[0];
    finishing->vectors[ATTENTION_SINKS] = attend->vectors[ATTENTION_SINKS];
    finishing->as.attend.scale = attend->as.attend.scale;
    *attend = *finishing;
    absorb(finishing);
}

/* The linear that gives the attention's gate joins those of q, k and v. */
static void join_gate(fusion *self, ir_op *products, const ir_op *attend)
{
    const ir_op *gate = private_reader(self, attend, IR_GATE);
    if (!gate || gate->inputs[0] != attend->outputs[0])
        return;
    ir_op *linear = private_writer(self, gate->inputs[1], IR_LINEAR);
    if (!can_be_joined(products, linear))
        return;
    products->matrices[3] = linear->matrices[0];
    products->outputs[1] = linear->outputs[0];
    lay_results_side_by_side(self, products);
    absorb(linear);
}

void fuse_gated_attention(fusion *self, ir_op *gate)
{
    ir_op *attend = private_writer(self, gate->inputs[0], IR_ATTEND);
    if (!attend)
        attend = private_writer(self, gate->inputs[0], IR_FINISH_AND_ATTEND);
    if (!attend || attend->inputs[ir_attention_gate_slot(attend)] != IR_NONE)
        return;
    attend->inputs[ir_attention_gate_slot(attend)] = gate->inputs[1];
    take_over(gate, attend);
}

void fuse_heads(fusion *self, ir_op *attend)
{
    ir_op *append = attend - 1; /* The queries' writer comes earlier still. */
    if (append->code != IR_APPEND || append->state != attend->state)
        return;
    const ir_state *cache = ir_state_of(self->graph, attend);
    int head_size = cache->type.width;
    head_steps q = trace_heads(self, attend->inputs[0]);
    head_steps k = trace_heads(self, append->inputs[0]);
    head_steps values = trace_heads(self, append->inputs[1]);
    ir_op *v = values.linear;
    if (!can_be_joined(q.linear, k.linear) || !can_be_joined(q.linear, v) || k.tempering ||
        !suits_value(values, k, head_size) || !are_normed_alike(q.norm, k.norm, head_size) ||
        !are_rotated_alike(q.rotation, k.rotation, head_size) ||
        !are_spread_alike(q.hadamard, k.hadamard, head_size))
        return;

    ir_op joined = {.inputs = {v->inputs[0]},
                    .matrices = {q.linear->matrices[0], k.linear->matrices[0], v->matrices[0]},
                    .as.qkv = {head_size},
                    .layer = attend->layer};
    if (epilogue_suffices(q, cache)) {
        joined.code = IR_QKV;
        joined.inputs[1] = q.rotation->inputs[1];
        joined.outputs[0] = attend->inputs[0];
        joined.state = attend->state;
        *append = joined;
        absorb(v);
    } else {
        /* The products take over the place and the value of v's linear. */
        joined.code = IR_QKV_PRODUCTS;
        joined.outputs[0] = v->outputs[0];
        int width = joined.matrices[0]->rows + 2 * joined.matrices[1]->rows;
        ir_set_type(&self->fused, joined.outputs[0], (ir_type){IR_HEAD_PRODUCTS, width});
        *v = joined;
        /* The kernel of sparse attention has neither a gate nor a way to finish heads. */
        bool is_dense = attend->code == IR_ATTEND;
        if (is_dense)
            join_gate(self, v, attend);
        *append = finishing_of(q, k, values, attend, joined.outputs[0]);
        absorb(values.norm);
        if (is_dense && self->wishes.attention_finishes_heads)
            finish_within_attention(append, attend);
    }
    absorb_steps(q);
    absorb_steps(k);
}
