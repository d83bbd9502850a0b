/* Whether a split leaves every rank a share of everything. Rank 0 speaks for all: if any rank gets
 * nothing, it does too. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "passes/sharding/column_groups.h"
#include "passes/sharding/sharding.h"
#include "runtime/base/numbers.h"

enum {
    SUGGESTIONS = 3
};

typedef struct split_body {
    const ir_function *function;
    column_group *groups;
    const struct split_body *draft; /* NULL without a draft model. */
} split_body;

static moec_status check_heads(const column_group *group, int ranks, moec_error *err)
{
    head_shape shape = group->heads;
    if (share_heads(shape, group->block, ranks, 0).queries.count > 0)
        return MOEC_OK;
    return moec_fail(err, MOEC_UNSUPPORTED,
                     "%d query and %d KV heads of size %d do not make %d shares in multiples of "
                     "%d columns",
                     shape.heads, shape.kv_heads, shape.head_size, ranks,
                     tiled_columns(group->block));
}

static moec_status check_columns(const ir_matrix *matrix, int block, int ranks, moec_error *err)
{
    if (share_columns(matrix->columns, block, ranks, 0).count > 0)
        return MOEC_OK;
    return moec_fail(err, MOEC_UNSUPPORTED,
                     "%s has %d columns in blocks of %d, which are too few for %d ranks",
                     matrix->name, matrix->columns, block, ranks);
}

static moec_status check_op(const split_body *body, const ir_op *op, const plan_split *split,
                            moec_error *err)
{
    int shares = (int)split_size(split, PLAN_AXIS_TENSOR);
    ir_sharding_rule rule = ir_opcodes[op->code].sharding;
    const column_group *input = column_group_of(body->groups, op->inputs[0]);
    if (rule == SHARD_LINEAR && input->is_cut && !input->may_stay_whole)
        return input->cache != IR_NONE ? check_heads(input, shares, err)
                                       : check_columns(op->matrices[0], input->block, shares, err);
    if (rule != SHARD_EXPERTS)
        return MOEC_OK;
    if (!split->spreads_experts)
        return check_columns(op->matrices[2], block_columns(op->matrices[2]), shares, err);
    if (share_experts(ir_routed_experts(op), split, 0).count == 0)
        return moec_fail(err, MOEC_UNSUPPORTED, "%d experts are too few for %u ranks",
                         ir_routed_experts(op), split_stride(split, PLAN_AXIS_STAGE));
    return MOEC_OK;
}

static moec_status check_split(const split_body *body, const plan_split *split, moec_error *err)
{
    int layers = 0;
    bool has_experts = false;
    IR_FOR_EACH_OP (op, body->function) {
        MOEC_TRY(check_op(body, op, split, err));
        layers = MOEC_MAX(layers, op->layer + 1);
        has_experts |= op->code == IR_EXPERTS;
    }
    for (size_t i = 0; body->draft && i < body->draft->function->ops.count; i++)
        MOEC_TRY(check_op(body->draft, &body->draft->function->ops.items[i], split, err));
    int stages = (int)split_size(split, PLAN_AXIS_STAGE);
    if (layers < stages)
        return moec_fail(err, MOEC_UNSUPPORTED, "%d stages need as many layers, and there are %d",
                         stages, layers);
    if (split->spreads_experts && !has_experts)
        return moec_fail(err, MOEC_UNSUPPORTED, "the model has no experts");
    return MOEC_OK;
}

typedef struct {
    char text[64];
} split_words;

static split_words as_flags(const plan_split *split)
{
    static const char *const flags[PLAN_AXES] = {"--tp", "--dp", "--pp"};
    split_words words = {""};
    size_t used = 0;
    for (plan_axis axis = 0; axis < PLAN_AXES; axis++) {
        if (split_size(split, axis) > 1 || (axis == PLAN_AXIS_TENSOR && split_ranks(split) == 1))
            used += (size_t)snprintf(words.text + used, sizeof words.text - used, "%s%s %u",
                                     used ? " " : "", flags[axis], split_size(split, axis));
    }
    snprintf(words.text + used, sizeof words.text - used, split->spreads_experts ? " --ep" : "");
    return words;
}

/* Above all, it should use the cards that the user has. */
static double distance(const plan_split *wanted, const plan_split *other)
{
    double total = 2 * log2((double)split_ranks(wanted) / split_ranks(other));
    for (plan_axis axis = 0; axis < PLAN_AXES; axis++)
        total += fabs(log2((double)split_size(wanted, axis) / split_size(other, axis)));
    return total + 0.5 * (wanted->spreads_experts != other->spreads_experts);
}

typedef struct {
    const split_body *body;
    const plan_split *wanted;
    plan_split nearest[SUGGESTIONS + 1]; /* In order. The spare entry takes what falls out. */
    int count;
} split_search;

static void consider(split_search *search, plan_split candidate)
{
    double own = distance(search->wanted, &candidate);
    int place = 0;
    while (place < search->count && distance(search->wanted, &search->nearest[place]) <= own)
        place++;
    moec_error unused;
    if (place == SUGGESTIONS || check_split(search->body, &candidate, &unused) != MOEC_OK)
        return;
    for (int i = search->count; i > place; i--)
        search->nearest[i] = search->nearest[i - 1];
    search->nearest[place] = candidate;
    search->count = MOEC_MIN(search->count + 1, SUGGESTIONS);
}

/* Tries each split of at most as many ranks. It adds no replicas, which save no memory. */
static void find_nearest(split_search *search)
{
    uint32_t ranks = split_ranks(search->wanted);
    for (uint32_t replicas = split_size(search->wanted, PLAN_AXIS_REPLICA); replicas; replicas--) {
        for (uint32_t shares = ranks / replicas; shares > 0; shares--) {
            uint32_t most_stages = MOEC_MIN(ranks / replicas / shares, PLAN_MAX_STAGES);
            for (uint32_t stages = 1; stages <= most_stages; stages++) {
                consider(search, (plan_split){{shares, replicas, stages}});
                if (shares * replicas > 1)
                    consider(search, (plan_split){{shares, replicas, stages}, true});
            }
        }
    }
}

static moec_status refuse(const split_body *body, const plan_split *split, const moec_error *reason,
                          moec_error *err)
{
    split_search search = {body, split};
    find_nearest(&search);
    moec_bytes others = {0};
    for (int i = 0; i < search.count; i++)
        bytes_format(&others, "%s%s", i > 0 ? ", or " : "", as_flags(&search.nearest[i]).text);
    moec_error_set(err, "%s cannot work: %s; the nearest that can: %s", as_flags(split).text,
                   reason->message, bytes_text(&others));
    bytes_free(&others);
    return MOEC_UNSUPPORTED;
}

moec_status sharding_check(const ir_graph *graph, const plan_split *split, moec_error *err)
{
    split_body body = {&graph->functions[ir_find_function(graph, IR_BODY)]};
    split_body draft = {0};
    body.groups = column_groups_find(graph, body.function);
    if (ir_find_function(graph, IR_DRAFT) >= 0) {
        draft.function = &graph->functions[ir_find_function(graph, IR_DRAFT)];
        draft.groups = column_groups_find(graph, draft.function);
        body.draft = &draft;
    }
    moec_error reason;
    moec_status status = MOEC_OK;
    if (!body.groups || (body.draft && !draft.groups))
        status = moec_out_of_memory(err);
    else if (check_split(&body, split, &reason) != MOEC_OK)
        status = refuse(&body, split, &reason, err);
    free(draft.groups);
    free(body.groups);
    return status;
}
