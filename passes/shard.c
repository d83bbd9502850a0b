/* Rewrites the whole model as what one rank runs: a smaller model, with collectives between.
 *
 * Tensor shares: a branch's first matrices are cut by rows and its last by columns, so each rank
 * has a part of the branch's sum. Only the first share adds the bias and the residual, and one
 * all-reduce completes the new residual.
 * Spread experts: a rank has whole experts, whose results are such a part too. Replicas first show
 * each other their rows, and afterwards each gets the sums for its own.
 * Stages: a rank keeps its layers, and the residual goes from one stage to the next. */
#include "passes/passes.h"
#include "passes/shares.h"
#include "runtime/base/numbers.h"

typedef struct {
    moec_module *module;
    ir_graph *graph;
    const plan_split *split;
    ir_graph whole; /* Only its operations. */
    int shares;
    int own_share;
    share layers;
    const ir_op *checked; /* In `whole`, where the checks stop. NULL without checks. */
    ir_id checked_residual;
    share columns;          /* Of the value that the next projection reads. */
    const ir_matrix *table; /* The last one that was cut, since the head may share it. */
    bool lacks_memory;
} sharding;

static int place_on(const sharding *self, plan_axis axis)
{
    return (int)split_place(self->split, self->module->rank, axis);
}

static bool is_last_stage(const sharding *self)
{
    return split_is_last_stage(self->split, self->module->rank);
}

static ir_matrix slice_of(const ir_matrix *whole)
{
    ir_matrix slice = *whole;
    slice.whole = whole;
    return slice;
}

static const ir_matrix *keep(sharding *self, ir_matrix slice)
{
    const ir_matrix *kept = arena_copy(&self->graph->arena, &slice, sizeof slice);
    self->lacks_memory |= !kept;
    return kept ? kept : slice.whole;
}

static const ir_matrix *cut_rows(sharding *self, const ir_matrix *whole, share rows)
{
    ir_matrix slice = slice_of(whole);
    slice.first_row = rows.first;
    slice.rows = rows.count;
    return keep(self, slice);
}

static const ir_matrix *cut_columns(sharding *self, const ir_matrix *whole, share columns)
{
    ir_matrix slice = slice_of(whole);
    slice.first_column = columns.first;
    slice.columns = columns.count;
    slice.has_bias &= self->own_share == 0;
    if (whole->group >= whole->columns)
        slice.group = columns.count;
    return keep(self, slice);
}

static const ir_matrix *cut_table(sharding *self, const ir_matrix *whole)
{
    if (!self->table || self->table->whole != whole)
        self->table =
            cut_rows(self, whole, share_tokens(whole->rows, self->shares, self->own_share));
    return self->table;
}

static share scaled(share heads, int size)
{
    return (share){heads.first * size, heads.count * size};
}

static void cut_heads(sharding *self, const ir_op *attend, ir_op *op)
{
    head_share heads = share_heads(&self->whole, attend, self->shares, self->own_share);
    int size = op->attention.head_size;
    op->attention.heads = heads.queries.count;
    op->attention.kv_heads = heads.keys.count;
    self->columns = scaled(heads.queries, size);
    self->graph->values[op->outputs[0]].width = self->columns.count;
    if (op->code == IR_QKV) {
        op->matrices[0] = cut_rows(self, op->matrices[0], self->columns);
        op->matrices[1] = cut_rows(self, op->matrices[1], scaled(heads.keys, size));
        op->matrices[2] = cut_rows(self, op->matrices[2], scaled(heads.keys, size));
    } else if (op->vector) {
        ir_vector sinks = {op->vector->name, heads.queries.count,
                           op->vector->values + heads.queries.first};
        op->vector = arena_copy(&self->graph->arena, &sinks, sizeof sinks);
        self->lacks_memory |= !op->vector;
    }
}

static void cut_gate_and_up(sharding *self, ir_op *op, const ir_matrix *down)
{
    self->columns = share_columns(down, self->shares, self->own_share);
    op->matrices[0] = cut_rows(self, op->matrices[0], self->columns);
    op->matrices[1] = cut_rows(self, op->matrices[1], self->columns);
}

static void cut_tensors(sharding *self, const ir_op *original, ir_op *op)
{
    const ir_op *reader = ir_first_reader(&self->whole, op->outputs[0]);
    if (op->code == IR_EMBED_NORM) {
        op->matrices[0] = cut_table(self, op->matrices[0]);
    } else if (op->code == IR_QKV || op->code == IR_ATTEND) {
        cut_heads(self, op->code == IR_QKV ? reader : original, op);
    } else if (op->code == IR_LINEAR_GLU) {
        cut_gate_and_up(self, op, reader->matrices[0]);
        self->graph->values[op->outputs[0]].width = self->columns.count;
    } else if (op->code == IR_LINEAR_ADD || op->code == IR_LINEAR_ADD_NORM) {
        op->matrices[0] = cut_columns(self, op->matrices[0], self->columns);
    } else if (ir_is_moe(op) && !self->split->spreads_experts) {
        cut_gate_and_up(self, op, op->matrices[2]);
        op->matrices[2] = cut_columns(self, op->matrices[2], self->columns);
    }
}

static void cut_experts(sharding *self, ir_op *op)
{
    int holders = (int)split_stride(self->split, PLAN_AXIS_STAGE);
    share own = share_evenly(op->matrices[0]->experts, holders, (int)self->module->rank % holders);
    for (int i = 0; i < IR_MAX_MATRICES; i++) {
        ir_matrix slice = slice_of(op->matrices[i]);
        slice.first_expert = own.first;
        slice.experts = own.count;
        op->matrices[i] = keep(self, slice);
    }
    self->module->share.first_expert = (uint32_t)own.first;
    self->module->share.experts = (uint32_t)own.count;
}

static ir_id value_like(sharding *self, ir_id model)
{
    ir_value value = self->graph->values[model];
    return ir_new_value(self->graph, value.type, value.width);
}

/* Adds an operation whose one result is like `model`. */
static ir_id append_yielding(sharding *self, ir_op op, ir_id model)
{
    op.outputs[0] = value_like(self, model);
    ir_append(self->graph, op);
    return op.outputs[0];
}

/* What `original` yields, from the complete residual. */
static ir_op norm_of(const ir_op *original, ir_id residual)
{
    return (ir_op){IR_RENORM, .inputs = {residual},
                   .outputs = {original->outputs[0], original->outputs[1]},
                   .vector = original->vector, .epsilon = original->epsilon};
}

/* Makes the operation read the rows of every replica. */
static void append_dispatch(sharding *self, ir_op *op)
{
    ir_op dispatch = {IR_DISPATCH, .epsilon = ir_writer(self->graph, op->inputs[0])->epsilon};
    for (int i = 0; i < IR_MAX_INPUTS; i++) {
        dispatch.inputs[i] = op->inputs[i];
        dispatch.outputs[i] = value_like(self, op->inputs[i]);
        op->inputs[i] = dispatch.outputs[i];
    }
    ir_append(self->graph, dispatch);
    op->replicas = (int)split_size(self->split, PLAN_AXIS_REPLICA);
}

/* For an operation that ends in a norm. Yields the complete residual, which is its own first
 * result only if no other rank has a part of it. */
static ir_id append_and_sum(sharding *self, ir_op op)
{
    bool dispatches = ir_is_moe(&op) && split_talks_along(self->split, PLAN_AXIS_REPLICA);
    if (dispatches)
        append_dispatch(self, &op);
    for (int i = 0; i < 2 && (dispatches || self->shares > 1); i++)
        op.outputs[i] = value_like(self, op.outputs[i]);
    ir_append(self->graph, op);
    ir_id sum = op.outputs[0];
    if (dispatches)
        sum = append_yielding(self, (ir_op){IR_RETURN, .inputs = {sum, op.inputs[2]}}, sum);
    if (self->shares > 1)
        sum = append_yielding(self, (ir_op){IR_ALL_REDUCE, .inputs = {sum}}, sum);
    return sum;
}

static void append_normed(sharding *self, const ir_op *original, ir_op op)
{
    ir_id sum = append_and_sum(self, op);
    if (self->checked && original <= self->checked)
        self->checked_residual = sum;
    int next_layer = ir_first_reader(&self->whole, original->outputs[1])->layer;
    if (next_layer == self->layers.first + self->layers.count)
        ir_append(self->graph, (ir_op){IR_SEND, .inputs = {sum}});
    else if (sum != original->outputs[0])
        ir_append(self->graph, norm_of(original, sum));
}

static void append_logits(sharding *self, ir_op op)
{
    ir_id logits = op.outputs[0];
    op.matrices[0] = cut_table(self, op.matrices[0]);
    op.outputs[0] = ir_new_value(self->graph, IR_FLOATS, op.matrices[0]->rows);
    ir_append(self->graph, op);
    ir_append(self->graph, (ir_op){IR_ALL_GATHER, .inputs = {op.outputs[0]}, .outputs = {logits}});
}

static void append_own(sharding *self, const ir_op *original)
{
    ir_op op = *original;
    self->graph->layer = op.layer;
    if (self->shares > 1)
        cut_tensors(self, original, &op);
    if (ir_is_moe(&op) && self->split->spreads_experts)
        cut_experts(self, &op);
    self->module->share.moe_layers += ir_is_moe(&op);
    if (op.outputs[1] != IR_NONE)
        append_normed(self, original, op);
    else if (op.code == IR_SELECT_LINEAR && self->shares > 1)
        append_logits(self, op);
    else
        ir_append(self->graph, op);
}

static bool is_own(const sharding *self, const ir_op *op)
{
    if (op->layer != IR_NO_LAYER)
        return op->layer >= self->layers.first &&
               op->layer < self->layers.first + self->layers.count;
    if (op->code == IR_POSITION)
        return true;
    return op->code == IR_EMBED_NORM ? self->layers.first == 0 : is_last_stage(self);
}

/* Of another stage's operations, only the one just before this stage leaves a trace. */
static void pass_over(sharding *self, const ir_op *op)
{
    self->module->share.first_moe_layer += ir_is_moe(op) && op->layer < self->layers.first;
    if (op->outputs[1] == IR_NONE ||
        ir_first_reader(&self->whole, op->outputs[1])->layer != self->layers.first)
        return;
    self->graph->layer = self->layers.first;
    ir_id residual = append_yielding(self, (ir_op){IR_RECEIVE}, op->outputs[0]);
    ir_append(self->graph, norm_of(op, residual));
}

/* Checks stop after a few layers, and the head is on the last stage. The stages between hand the
 * residual on as it is. */
static void relay_checks(sharding *self)
{
    moec_module *module = self->module;
    ir_id residual = self->checked_residual;
    if (residual != IR_NONE && is_last_stage(self))
        return;
    self->graph->layer = IR_NO_LAYER;
    module->last_checked = residual;
    module->checked_value = IR_NONE;
    if (residual == IR_NONE)
        residual = append_yielding(self, (ir_op){IR_RECEIVE, .only_in_checks = true},
                                   self->checked->outputs[0]);
    ir_op last = {IR_SEND, .inputs = {residual}};
    if (is_last_stage(self)) {
        last = norm_of(self->checked, residual);
        for (int i = 0; i < 2; i++)
            last.outputs[i] = value_like(self, last.outputs[i]);
        module->checked_value = last.outputs[1];
    }
    last.only_in_checks = true;
    ir_append(self->graph, last);
}

static moec_status rewrite(sharding *self, moec_error *err)
{
    moec_module *module = self->module;
    self->shares = (int)split_size(self->split, PLAN_AXIS_TENSOR);
    self->own_share = place_on(self, PLAN_AXIS_TENSOR);
    self->layers =
        share_evenly((int)module->model.layers, (int)split_size(self->split, PLAN_AXIS_STAGE),
                     place_on(self, PLAN_AXIS_STAGE));
    self->checked = ir_writer(&self->whole, module->checked_value);
    module->share = (plan_share){.first_layer = (uint32_t)self->layers.first,
                                 .layers = (uint32_t)self->layers.count,
                                 .experts = module->model.experts};
    for (const ir_op *op = self->whole.ops; op < self->whole.ops + self->whole.op_count; op++) {
        if (is_own(self, op))
            append_own(self, op);
        else
            pass_over(self, op);
        MOEC_TRY(bytes_check(&self->graph->op_storage, err));
    }
    if (self->checked)
        relay_checks(self);
    return self->lacks_memory ? moec_out_of_memory(err) : MOEC_OK;
}

moec_status pass_shard(moec_module *module, moec_error *err)
{
    ir_graph *graph = &module->graph;
    const plan_split *split = &module->options.split;
    module->has_checks = module->checked_value != IR_NONE;
    module->last_checked = module->checked_value;
    if (split_ranks(split) == 1)
        return MOEC_OK;
    if (target_is_cpu(module->options.target))
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "--tp, --pp and --dp need a CUDA target, such as --target sm_90; on the "
                         "CPU, one process uses every core");
    MOEC_TRY(shares_check(graph, split, err));
    moec_bytes whole_ops = graph->op_storage;
    sharding self = {module, graph, split, {.ops = graph->ops, .op_count = graph->op_count}};
    graph->op_storage = (moec_bytes){0};
    graph->op_count = 0;
    moec_status status = rewrite(&self, err);
    bytes_free(&whole_ops);
    return status;
}
