#include <stdlib.h>

#include "passes/lower/lowering.h"
#include "passes/passes.h"

static moec_status add(moec_module *module, plan_movable movable, moec_error *err)
{
    plan_movable *entry = LIST_ADD(module->movables);
    if (!entry)
        return moec_out_of_memory(err);
    *entry = movable;
    return MOEC_OK;
}

static moec_status add_experts(moec_module *module, const ir_op *op, plan_movable_kind kind,
                               moec_error *err)
{
    const stored_weight *weight = op->stored_matrices[kind == PLAN_MOVABLE_UP ? 0 : 2];
    uint32_t shared = (uint32_t)op->as.experts.shared;
    return add(module,
               (plan_movable){weight->offset, stored_expert_bytes(weight), kind,
                              (uint32_t)op->as.experts.moe_layer - module->share.first_moe_layer,
                              (uint32_t)weight->experts - shared, shared},
               err);
}

/* A head that is tied to the embedding reads all of it in each step. */
static bool is_only_looked_up(const ir_graph *graph, const stored_weight *table)
{
    for (int i = 0; i < graph->function_count; i++)
        IR_FOR_EACH_OP (op, &graph->functions[i])
            if (!ir_looks_up(op) && op->stored_matrices[0] == table)
                return false;
    return true;
}

static int compare_offsets(const void *a, const void *b)
{
    uint64_t first = ((const plan_movable *)a)->offset;
    uint64_t second = ((const plan_movable *)b)->offset;
    return (first > second) - (first < second);
}

moec_status pass_list_movables(moec_module *module, moec_error *err)
{
    if (target_is_cpu(module->options.target))
        return MOEC_OK;
    IR_FOR_EACH_OP (op, program_function(module, &module->programs.items[0])) {
        const stored_weight *first = op->stored_matrices[0];
        if (ir_looks_up(op) && is_only_looked_up(&module->graph, first))
            MOEC_TRY(add(module,
                         (plan_movable){first->offset, stored_expert_bytes(first),
                                        PLAN_MOVABLE_TABLE, .count = 1},
                         err));
        if (op->code != IR_EXPERTS)
            continue;
        MOEC_TRY(add_experts(module, op, PLAN_MOVABLE_UP, err));
        MOEC_TRY(add_experts(module, op, PLAN_MOVABLE_DOWN, err));
    }
    if (module->movables.count > 0)
        qsort(module->movables.items, module->movables.count, sizeof(plan_movable),
              compare_offsets);
    return MOEC_OK;
}
