#include "passes/cuda/last_layer.h"

/* A choice of keys is among these because its results become addresses. */
static bool needs_every_row(const ir_graph *graph, const ir_op *op)
{
    if (op->code == IR_CARRY)
        return ir_feeds_draft(graph, op);
    return ir_changes_state(op) || op->code == IR_SEND || op->code == IR_DISPATCH ||
           op->code == IR_RETURN || op->code == IR_CHOOSE_KEYS;
}

bool cuda_serves_only_the_head(const lowering *lower, const ir_op *op)
{
    const ir_function *function = lower->function;
    if (lower->program->kind != PLAN_PROGRAM_PREFILL || function->role != IR_BODY)
        return false;
    for (; op < function->ops.items + function->ops.count; op++)
        if (needs_every_row(&lower->module->graph, op))
            return false;
    return true;
}
