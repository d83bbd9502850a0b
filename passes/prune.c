#include <stdlib.h>

#include "passes/passes.h"

static bool is_needed(const ir_op *op, const bool *is_read)
{
    bool has_reader = false;
    for (int slot = 0; slot < IR_SLOTS; slot++)
        has_reader |= op->outputs[slot] != IR_NONE && is_read[op->outputs[slot]];
    return has_reader || ir_changes_state(op);
}

static moec_status prune(ir_graph *graph, ir_function *function, moec_error *err)
{
    bool *is_read = calloc(function->values.count + 1, sizeof *is_read);
    if (!is_read)
        return moec_out_of_memory(err);
    for (size_t i = function->ops.count; i-- > 0;) {
        const ir_op *op = &function->ops.items[i];
        for (int slot = 0; slot < IR_SLOTS && is_needed(op, is_read); slot++)
            is_read[op->inputs[slot]] = true;
    }
    ir_function kept = ir_blank_function(graph, function);
    IR_FOR_EACH_OP (op, function)
        if (is_needed(op, is_read))
            ir_append(graph, &kept, *op);
    free(is_read);
    ir_free_function(function);
    *function = kept;
    return MOEC_OK;
}

moec_status pass_prune(moec_module *module, moec_error *err)
{
    ir_graph *graph = &module->graph;
    for (int i = 0; i < graph->function_count; i++)
        if (graph->functions[i].role == IR_FOLLOW)
            MOEC_TRY(prune(graph, &graph->functions[i], err));
    return MOEC_OK;
}
