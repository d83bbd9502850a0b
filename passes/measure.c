#include "passes/passes.h"
#include "runtime/base/numbers.h"

static moec_status count_moe_layer(plan_model *model, const ir_op *op, moec_error *err)
{
    int top_k = op->as.experts.rule.top_k;
    if (model->moe_layers > 0 && model->experts_per_token != (uint32_t)top_k)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "layer %d takes %d experts a token and an earlier one %u", op->layer,
                         top_k, model->experts_per_token);
    model->moe_layers++;
    model->experts = MOEC_MAX(model->experts, (uint32_t)ir_routed_experts(op));
    model->experts_per_token = (uint32_t)top_k;
    return MOEC_OK;
}

uint32_t model_cache_kind(const plan_model *model, const ir_state *cache)
{
    uint32_t kind = 0;
    while (kind < model->cache_kind_count &&
           model->cache_kinds[kind].window != (uint32_t)cache->window)
        kind++;
    return kind;
}

static moec_status count_window(plan_model *model, const ir_state *cache, int layer,
                                moec_error *err)
{
    uint32_t kind = model_cache_kind(model, cache);
    if (kind == STEP_MAX_CACHE_KINDS)
        return moec_fail(err, MOEC_UNSUPPORTED, "layer %d: more than %d different windows", layer,
                         STEP_MAX_CACHE_KINDS);
    model->cache_kinds[kind].window = (uint32_t)cache->window;
    model->cache_kind_count = MOEC_MAX(model->cache_kind_count, kind + 1);
    return MOEC_OK;
}

moec_status pass_measure(moec_module *module, moec_error *err)
{
    plan_model *model = &module->model;
    const ir_graph *graph = &module->graph;
    const ir_function *head = &graph->functions[ir_find_function(graph, IR_HEAD)];
    IR_FOR_EACH_OP (op, &graph->functions[ir_find_function(graph, IR_BODY)]) {
        model->layers = MOEC_MAX(model->layers, (uint32_t)(op->layer + 1));
        if (op->code == IR_EXPERTS)
            MOEC_TRY(count_moe_layer(model, op, err));
        const ir_state *const states[] = {ir_state_of(graph, op), ir_other_state_of(graph, op)};
        for (size_t i = 0; i < MOEC_COUNT(states); i++)
            if (states[i] && ir_is_cache(states[i]))
                MOEC_TRY(count_window(model, states[i], op->layer, err));
    }
    if (ir_find_function(graph, IR_DRAFT) >= 0) /* A draft model has no window. */
        MOEC_TRY(count_window(model, &(ir_state){0}, (int)model->layers, err));
    IR_FOR_EACH_OP (op, head)
        if (op->code == IR_SAMPLE)
            model->vocabulary = (uint32_t)ir_width(head, op->inputs[0]);
    return MOEC_OK;
}
