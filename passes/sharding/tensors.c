/* Tensor and expert parallelism.
 *
 * A matrix that is cut by columns, a table that is cut by tokens, and some of a layer's experts
 * each give a rank one part of a sum. The all-reduce that completes it is put off past any adds, so
 * that a shared expert and the routed ones need only one. Replicas that spread experts first show
 * each other their rows, and afterwards each gets the sums for its own. */
#include <stdlib.h>
#include <string.h>

#include "passes/sharding/column_groups.h"
#include "passes/sharding/sharding.h"

/* A value as this rank has it: `complete` plus the sum of every tensor share's `part`. Either may
 * be IR_NONE. */
typedef struct {
    ir_id complete;
    ir_id part;
} open_sum;

typedef struct {
    moec_module *module;
    ir_graph *graph;
    int shares;
    int own_share;
    ir_state *states; /* Those that are cut, as this rank keeps them. The others are zeros. */
    bool caches_disagree;
    /* For the function that is being cut. */
    const ir_function *whole;
    ir_function cut;
    column_group *groups;
    open_sum *sums; /* For each value of `whole`. */
    int layer;
} tensor_sharding;

static const void *keep(tensor_sharding *self, const void *slice, size_t size, const void *fallback)
{
    const void *kept = arena_copy(&self->graph->arena, slice, size);
    self->graph->lacks_memory |= !kept;
    return kept ? kept : fallback;
}

static const ir_matrix *keep_slice(tensor_sharding *self, const ir_matrix *whole, ir_matrix slice)
{
    slice.whole = whole;
    return keep(self, &slice, sizeof slice, whole);
}

static const ir_matrix *cut_rows(tensor_sharding *self, const ir_matrix *whole, share rows)
{
    ir_matrix slice = *whole;
    slice.first_row = rows.first;
    slice.rows = rows.count;
    return keep_slice(self, whole, slice);
}

static const ir_matrix *cut_columns(tensor_sharding *self, const ir_matrix *whole, share columns)
{
    ir_matrix slice = *whole;
    slice.first_column = columns.first;
    slice.columns = columns.count;
    slice.has_bias &= self->own_share == 0;
    if (whole->group >= whole->columns)
        slice.group = columns.count;
    return keep_slice(self, whole, slice);
}

static const ir_matrix *cut_tokens(tensor_sharding *self, const ir_matrix *whole)
{
    return cut_rows(self, whole, share_tokens(whole->rows, self->shares, self->own_share));
}

static const ir_matrix *cut_experts(tensor_sharding *self, const ir_matrix *whole, share experts)
{
    ir_matrix slice = *whole;
    slice.first_expert = experts.first;
    slice.experts = experts.count;
    return keep_slice(self, whole, slice);
}

/* Those elements of each of the vector's rows. */
static const ir_vector *cut_vector(tensor_sharding *self, const ir_vector *whole, int rows,
                                   share own)
{
    if (!whole || own.count * rows == whole->size)
        return whole;
    size_t row_bytes = (size_t)own.count * sizeof(float);
    float *values = arena_allocate(&self->graph->arena, (size_t)rows * row_bytes);
    self->graph->lacks_memory |= !values;
    for (int row = 0; values && row < rows; row++)
        memcpy(&values[(size_t)row * own.count],
               &whole->values[(size_t)row * (whole->size / rows) + own.first], row_bytes);
    return keep(self, &(ir_vector){whole->name, rows * own.count, values}, sizeof *whole, whole);
}

static bool is_cut(const tensor_sharding *self, ir_id value)
{
    return column_group_is_cut(column_group_of(self->groups, value), self->shares);
}

static share own_columns(const tensor_sharding *self, ir_id value)
{
    int width = ir_width(self->whole, value);
    if (!is_cut(self, value))
        return (share){0, width};
    return column_group_share(column_group_of(self->groups, value), width, self->shares,
                              self->own_share);
}

static share own_heads(const tensor_sharding *self, ir_id value, int head_size)
{
    share columns = own_columns(self, value);
    return (share){columns.first / head_size, columns.count / head_size};
}

/* Appends an operation whose result is a new value of this width. */
static ir_id append_new(tensor_sharding *self, ir_op op, int width)
{
    op.layer = self->layer;
    return ir_append_yielding(self->graph, &self->cut, op, (ir_type){IR_F32, width});
}

static ir_id add_if_both(tensor_sharding *self, ir_id a, ir_id b)
{
    if (a == IR_NONE || b == IR_NONE)
        return a == IR_NONE ? b : a;
    return append_new(self, (ir_op){IR_ADD, {a, b}}, ir_width(&self->cut, a));
}

/* Makes `sum` the value of `result`. It stays open while only an add reads it. */
static void define_as_sum(tensor_sharding *self, ir_id result, open_sum sum)
{
    const ir_op *reader = ir_only_reader(self->whole, result);
    if (reader && ir_opcodes[reader->code].sharding == SHARD_AS_SUM) {
        self->sums[result] = sum;
        return;
    }
    ir_op last = {IR_ALL_REDUCE, {sum.part}};
    if (sum.complete != IR_NONE)
        last =
            (ir_op){IR_ADD, {sum.complete, append_new(self, last, ir_width(self->whole, result))}};
    last.outputs[0] = result;
    last.layer = self->layer;
    ir_append(self->graph, &self->cut, last);
}

/* For an operation that gives each tensor share a part of its result. */
static void append_part(tensor_sharding *self, ir_op op)
{
    ir_id result = op.outputs[0];
    if (self->shares == 1)
        ir_append(self->graph, &self->cut, op);
    else
        define_as_sum(self, result,
                      (open_sum){.part = append_new(self, op, ir_width(self->whole, result))});
}

static open_sum sum_of(const tensor_sharding *self, ir_id value)
{
    return self->sums[value].part != IR_NONE ? self->sums[value] : (open_sum){.complete = value};
}

static void shard_add(tensor_sharding *self, ir_op op)
{
    open_sum a = sum_of(self, op.inputs[0]);
    open_sum b = sum_of(self, op.inputs[1]);
    if (a.part == IR_NONE && b.part == IR_NONE) {
        ir_append(self->graph, &self->cut, op);
        return;
    }
    open_sum sum = {.complete = add_if_both(self, a.complete, b.complete)};
    sum.part = add_if_both(self, a.part, b.part);
    define_as_sum(self, op.outputs[0], sum);
}

static bool makes_logits(const tensor_sharding *self, const ir_op *linear)
{
    return self->whole->role == IR_HEAD &&
           linear->matrices[0]->rows == (int)self->module->model.vocabulary;
}

static void shard_linear(tensor_sharding *self, ir_op op)
{
    const ir_matrix *whole = op.matrices[0];
    if (is_cut(self, op.inputs[0])) {
        op.matrices[0] = cut_columns(self, whole, own_columns(self, op.inputs[0]));
        append_part(self, op);
        return;
    }
    if (is_cut(self, op.outputs[0])) {
        op.matrices[0] = cut_rows(self, whole, own_columns(self, op.outputs[0]));
    } else if (self->shares > 1 && makes_logits(self, &op)) {
        op.matrices[0] = cut_tokens(self, whole);
        ir_id own_logits = append_new(self, op, op.matrices[0]->rows);
        op = (ir_op){IR_ALL_GATHER, {own_logits}, {op.outputs[0]}, .layer = op.layer};
    }
    ir_append(self->graph, &self->cut, op);
}

static void shard_attention(tensor_sharding *self, ir_op op)
{
    const ir_state *cache = ir_state_of(self->graph, &op);
    share heads = own_heads(self, op.inputs[0], cache->type.width);
    op.vectors[ATTENTION_SINKS] = cut_vector(self, op.vectors[ATTENTION_SINKS], 1, heads);
    if (op.code == IR_ATTEND_CHOSEN && op.as.sparse.by_head)
        op.as.sparse.first_list =
            heads.first * cache->heads * cache->type.width / ir_width(self->whole, op.inputs[0]);
    if (op.code == IR_APPEND) {
        ir_state *own = &self->states[op.state];
        self->caches_disagree |= own->heads != 0 && own->heads != heads.count;
        *own = *cache;
        own->heads = heads.count;
    }
    ir_append(self->graph, &self->cut, op);
}

static void shard_latent(tensor_sharding *self, ir_op op)
{
    const ir_matrix *whole = op.matrices[0];
    if (whole && is_cut(self, op.outputs[0])) {
        int head_size = ir_width(self->whole, op.outputs[0]) / whole->experts;
        op.matrices[0] = cut_experts(self, whole, own_heads(self, op.outputs[0], head_size));
    }
    if (op.code == IR_ATTEND_ENTRIES) {
        share heads = own_heads(self, op.inputs[0], ir_state_of(self->graph, &op)->type.width);
        op.vectors[ATTENTION_SINKS] = cut_vector(self, op.vectors[ATTENTION_SINKS], 1, heads);
    }
    ir_append(self->graph, &self->cut, op);
}

static void shard_recurrence(tensor_sharding *self, ir_op op)
{
    ir_recurrence *shape = &op.as.recur;
    share heads = own_heads(self, op.outputs[0], shape->value_size);
    op.vectors[RECUR_CONVOLUTION] = cut_vector(self, op.vectors[RECUR_CONVOLUTION], shape->taps + 1,
                                               own_columns(self, op.inputs[RECUR_ROWS]));
    op.vectors[RECUR_HEAD_TERMS] =
        cut_vector(self, op.vectors[RECUR_HEAD_TERMS], RECUR_TERMS, heads);
    shape->key_heads = heads.count / (shape->value_heads / shape->key_heads);
    shape->value_heads = heads.count;
    self->states[op.state] = *ir_state_of(self->graph, &op);
    self->states[op.state].type.width = ir_recurrence_state_floats(shape);
    ir_append(self->graph, &self->cut, op);
}

static void shard_by_head(tensor_sharding *self, ir_op op)
{
    if (op.code == IR_GROUP_NORM)
        op.vectors[0] = cut_vector(self, op.vectors[0], 1, own_columns(self, op.outputs[0]));
    ir_append(self->graph, &self->cut, op);
}

static void shard_whole_rows(tensor_sharding *self, ir_op op)
{
    ir_id result = op.outputs[0];
    if (is_cut(self, result)) {
        int width = ir_width(self->whole, result);
        op = (ir_op){IR_SLICE,
                     {append_new(self, op, width)},
                     {result},
                     .as.slice = {width, own_columns(self, result).first},
                     .layer = op.layer};
    }
    ir_append(self->graph, &self->cut, op);
}

/* Runs the experts on the rows of every replica. Gives the operation that yields this replica's. */
static ir_op append_for_all_replicas(tensor_sharding *self, ir_op experts)
{
    ir_op dispatch = {IR_DISPATCH, {experts.inputs[0], experts.inputs[1]}, .layer = experts.layer};
    for (int slot = 0; slot <= EXPERTS_BATCH; slot++) {
        ir_type type = slot < EXPERTS_BATCH ? ir_type_of(&self->cut, experts.inputs[slot])
                                            : (ir_type){IR_BATCH};
        dispatch.outputs[slot] = ir_new_value(self->graph, &self->cut, type);
        experts.inputs[slot] = dispatch.outputs[slot];
    }
    ir_append(self->graph, &self->cut, dispatch);
    ir_id sums = append_new(self, experts, experts.matrices[2]->rows);
    return (ir_op){IR_RETURN,
                   {sums, experts.inputs[2]},
                   {experts.outputs[0]},
                   .as.returned = {experts.as.experts.moe_layer},
                   .layer = experts.layer};
}

static void shard_experts(tensor_sharding *self, ir_op op)
{
    const plan_split *split = &self->module->options.split;
    const ir_matrix *down = op.matrices[2];
    if (split->spreads_experts) {
        share own = share_experts(down->experts, split, self->module->rank);
        for (int i = 0; i < EXPERTS_SHARED_MATRICES; i++)
            op.matrices[i] = cut_experts(self, op.matrices[i], own);
    } else if (self->shares > 1) {
        share own =
            share_columns(down->columns, block_columns(down), self->shares, self->own_share);
        op.matrices[0] = cut_rows(self, op.matrices[0], own);
        op.matrices[1] = cut_rows(self, op.matrices[1], own);
        op.matrices[2] = cut_columns(self, down, own);
    }
    if (split_talks_along(split, PLAN_AXIS_REPLICA))
        op = append_for_all_replicas(self, op);
    append_part(self, op);
}

static void shard_table(tensor_sharding *self, ir_op op)
{
    if (self->shares > 1)
        op.matrices[0] = cut_tokens(self, op.matrices[0]);
    append_part(self, op);
}

static void shard_op(tensor_sharding *self, const ir_op *op)
{
    static void (*const rules[])(tensor_sharding *, ir_op) = {
        [SHARD_NEVER] = shard_whole_rows,    [SHARD_AS_SUM] = shard_add,
        [SHARD_ATTENTION] = shard_attention, [SHARD_LINEAR] = shard_linear,
        [SHARD_TABLE] = shard_table,         [SHARD_EXPERTS] = shard_experts,
        [SHARD_LATENT] = shard_latent,       [SHARD_RECURRENT] = shard_recurrence,
        [SHARD_BY_HEAD] = shard_by_head,
    };
    ir_sharding_rule rule = ir_opcodes[op->code].sharding;
    self->layer = op->layer;
    if (is_cut(self, op->outputs[0]))
        ir_set_type(&self->cut, op->outputs[0],
                    (ir_type){IR_F32, own_columns(self, op->outputs[0]).count});
    if (rules[rule])
        rules[rule](self, *op);
    else
        ir_append(self->graph, &self->cut, *op);
}

static void shard_function(tensor_sharding *self, ir_function *function)
{
    self->whole = function;
    self->cut = ir_blank_function(self->graph, function);
    self->groups = column_groups_find(self->graph, function);
    self->sums = calloc(function->values.count + 1, sizeof *self->sums);
    self->graph->lacks_memory |= !self->groups || !self->sums;
    for (size_t i = 0; self->groups && self->sums && i < function->ops.count; i++)
        shard_op(self, &function->ops.items[i]);
    free(self->groups);
    free(self->sums);
    ir_free_function(function);
    *function = self->cut;
}

moec_status keep_tensor_share(moec_module *module, moec_error *err)
{
    ir_graph *graph = &module->graph;
    const plan_split *split = &module->options.split;
    tensor_sharding self = {
        .module = module,
        .graph = graph,
        .shares = (int)split_size(split, PLAN_AXIS_TENSOR),
        .own_share = (int)split_place(split, module->rank, PLAN_AXIS_TENSOR),
        .states = calloc(graph->states.count + 1, sizeof(ir_state)),
    };
    if (!self.states)
        return moec_out_of_memory(err);
    for (int i = 0; i < graph->function_count; i++)
        shard_function(&self, &graph->functions[i]);
    for (size_t i = 0; i < graph->states.count; i++)
        if (self.states[i].kind != IR_NO_STATE)
            graph->states.items[i] = self.states[i];
    free(self.states);
    if (self.caches_disagree)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "--tp cannot cut an attention whose values a later layer reads");
    return MOEC_OK;
}
