#include "passes/sharding/column_groups.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const ir_graph *graph;
    const ir_function *function;
    column_group *groups;
    ir_id *appended_keys; /* For each state. */
} group_search;

column_group *column_group_of(column_group *groups, ir_id value)
{
    while (groups[value].leader != value) {
        groups[value].leader = groups[groups[value].leader].leader;
        value = groups[value].leader;
    }
    return &groups[value];
}

static bool links_columns(const ir_op *op)
{
    ir_sharding_rule rule = ir_opcodes[op->code].sharding;
    return rule == SHARD_BY_COLUMN || rule == SHARD_BY_HEAD || rule == SHARD_AS_SUM ||
           rule == SHARD_ATTENTION || rule == SHARD_LATENT || rule == SHARD_RECURRENT;
}

/* The value by which an operation that links columns is part of its group. */
static ir_id member_of(const ir_op *op)
{
    return op->outputs[0] != IR_NONE ? op->outputs[0] : op->inputs[0];
}

static void join(const group_search *search, ir_id a, ir_id b)
{
    if (b != IR_NONE && ir_type_of(search->function, b).element == IR_F32)
        column_group_of(search->groups, a)->leader = column_group_of(search->groups, b)->leader;
}

static bool attends_to_keys(const ir_op *op)
{
    return op->code == IR_ATTEND || op->code == IR_ATTEND_CHOSEN;
}

static bool attends_to_latents(const ir_op *op)
{
    return op->state != IR_NONE && ir_opcodes[op->code].sharding == SHARD_LATENT;
}

static void link_values(const group_search *search, const ir_op *op)
{
    /* Every rank has all the lists of chosen keys. */
    int linked = op->code == IR_ATTEND_CHOSEN || attends_to_latents(op) ? 1 : IR_MAX_OPERANDS;
    for (int slot = 0; slot < linked; slot++)
        join(search, member_of(op), op->inputs[slot]);
    if (op->code == IR_APPEND)
        search->appended_keys[op->state] = op->inputs[0];
    if (attends_to_keys(op))
        join(search, op->outputs[0], search->appended_keys[op->state]);
}

static void keep_whole(const group_search *search, ir_id value)
{
    column_group_of(search->groups, value)->is_cut = false;
}

static void note_attention(const group_search *search, const ir_op *attend)
{
    column_group *group = column_group_of(search->groups, attend->outputs[0]);
    const ir_state *cache = ir_state_of(search->graph, attend);
    int head_size = cache->type.width;
    /* Two attentions might share out their heads differently. */
    group->is_cut &= group->cache == IR_NONE;
    group->cache = attend->state;
    group->heads = (head_shape){ir_width(search->function, attend->outputs[0]) / head_size,
                                cache->heads, head_size};
}

static column_group *note_units(const group_search *search, const ir_op *op, int count,
                                int result_size)
{
    column_group *group = column_group_of(search->groups, op->outputs[0]);
    group->is_cut &= group->cache == IR_NONE;
    group->cache = op->state;
    group->heads = (head_shape){count, count, result_size};
    group->sizes_differ = true;
    return group;
}

/* The matrix that follows says which heads belong together. */
static void note_latent_attention(const group_search *search, const ir_op *attend)
{
    const ir_op *reader = ir_only_reader(search->function, attend->outputs[0]);
    while (reader && ir_opcodes[reader->code].sharding == SHARD_BY_HEAD)
        reader = ir_only_reader(search->function, reader->outputs[0]);
    if (!reader || (reader->code != IR_HEAD_LINEAR && reader->code != IR_GROUP_LINEAR)) {
        keep_whole(search, attend->outputs[0]);
        return;
    }
    const ir_matrix *values = reader->matrices[0];
    note_units(search, attend, values->experts, values->rows)->may_stay_whole =
        reader->code == IR_GROUP_LINEAR;
}

static void note_recurrence(const group_search *search, const ir_op *recur)
{
    const ir_recurrence *shape = &recur->as.recur;
    int width = shape->value_heads * shape->value_size;
    column_group *group = note_units(search, recur, shape->key_heads, width / shape->key_heads);
    group->is_cut &= shape->grouped;
    group->may_stay_whole = true;
}

static void note_heads(const group_search *search, const ir_op *op)
{
    column_group *group = column_group_of(search->groups, member_of(op));
    int head_size;
    memcpy(&head_size, ir_attribute_of(op, &ir_opcodes[op->code].attributes[0]), sizeof head_size);
    if (group->sizes_differ)
        group->is_cut &=
            ir_width(search->function, member_of(op)) / group->heads.heads % head_size == 0;
    else if (group->cache != IR_NONE)
        group->is_cut &= group->heads.head_size % head_size == 0;
    else
        group->block = least_common_multiple(group->block, head_size);
}

static void note_reading_linear(const group_search *search, const ir_op *linear)
{
    column_group *group = column_group_of(search->groups, linear->inputs[0]);
    const ir_matrix *matrix = linear->matrices[0];
    group->block = least_common_multiple(group->block, block_columns(matrix));
    /* Several ranks may hold the same keys, whose products the sum would then count twice. */
    if (group->cache != IR_NONE)
        group->is_cut &= matrix->columns == group->heads.heads * group->heads.head_size;
}

/* A cut may not lie among the rows that a kernel reads one scale for. */
static void note_writing_linear(const group_search *search, const ir_op *linear)
{
    column_group *group = column_group_of(search->groups, linear->outputs[0]);
    const ir_matrix *matrix = linear->matrices[0];
    if (group->may_stay_whole && matrix->format == WEIGHT_FP8_BLOCK)
        group->is_cut &= matrix->rows / group->heads.heads % FP8_BLOCK_ROW_MULTIPLE == 0;
}

static void note_limits(const group_search *search, const ir_op *op)
{
    ir_sharding_rule rule = ir_opcodes[op->code].sharding;
    if (rule == SHARD_BY_HEAD)
        note_heads(search, op);
    if (rule == SHARD_LATENT && !column_group_of(search->groups, op->outputs[0])->sizes_differ)
        keep_whole(search, op->outputs[0]);
    if (rule == SHARD_LINEAR) {
        note_reading_linear(search, op);
        note_writing_linear(search, op);
    }
    if (op->code == IR_NORM && column_group_of(search->groups, op->outputs[0])->cache != IR_NONE) {
        keep_whole(search, op->inputs[0]);
        return;
    }
    for (int slot = 0; slot < IR_MAX_OPERANDS && rule != SHARD_LINEAR && !links_columns(op);
         slot++) {
        keep_whole(search, op->inputs[slot]);
        keep_whole(search, op->outputs[slot]);
    }
}

static void find_groups(const group_search *search)
{
    const ir_function *function = search->function;
    IR_FOR_EACH_OP (op, function)
        if (links_columns(op))
            link_values(search, op);
    IR_FOR_EACH_OP (op, function)
        if (ir_opcodes[op->code].sharding == SHARD_LINEAR && !op->matrices[0]->is_low_rank)
            column_group_of(search->groups, op->inputs[0])->is_cut = true;
    IR_FOR_EACH_OP (op, function)
        if (attends_to_keys(op))
            note_attention(search, op);
        else if (attends_to_latents(op))
            note_latent_attention(search, op);
        else if (op->code == IR_RECUR)
            note_recurrence(search, op);
    IR_FOR_EACH_OP (op, function)
        note_limits(search, op);
    /* A matrix that is cut by columns is not cut by rows as well. */
    IR_FOR_EACH_OP (op, function)
        if (ir_opcodes[op->code].sharding == SHARD_LINEAR &&
            column_group_of(search->groups, op->inputs[0])->is_cut)
            keep_whole(search, op->outputs[0]);
}

column_group *column_groups_find(const ir_graph *graph, const ir_function *function)
{
    group_search search = {graph, function,
                           calloc(function->values.count + 1, sizeof(column_group)),
                           calloc(graph->states.count + 1, sizeof(ir_id))};
    if (search.groups && search.appended_keys) {
        for (ir_id value = 0; (size_t)value < function->values.count; value++)
            search.groups[value] = (column_group){.leader = value, .block = 1};
        find_groups(&search);
    } else {
        free(search.groups);
        search.groups = NULL;
    }
    free(search.appended_keys);
    return search.groups;
}

bool column_group_is_cut(const column_group *group, int ranks)
{
    if (ranks == 1 || !group->is_cut)
        return false;
    return !group->may_stay_whole ||
           share_heads(group->heads, group->block, ranks, 0).queries.count > 0;
}

share column_group_share(const column_group *group, int width, int ranks, int index)
{
    if (group->cache == IR_NONE)
        return share_columns(width, group->block, ranks, index);
    int head_size = group->sizes_differ ? width / group->heads.heads : group->heads.head_size;
    head_share own = share_heads(group->heads, group->block, ranks, index);
    share heads = width == group->heads.heads * head_size ? own.queries : own.keys;
    return (share){heads.first * head_size, heads.count * head_size};
}
