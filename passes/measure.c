#include "passes/passes.h"
#include "runtime/base/numbers.h"

static moec_status count_moe_layer(plan_model *model, const ir_op *op, moec_error *err)
{
    if (model->moe_layers > 0 && model->experts_per_token != (uint32_t)op->top_k)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "layer %d takes %d experts a token and an earlier one %u", op->layer,
                         op->top_k, model->experts_per_token);
    model->moe_layers++;
    model->experts = MOEC_MAX(model->experts, (uint32_t)op->matrices[0]->experts);
    model->experts_per_token = (uint32_t)op->top_k;
    return MOEC_OK;
}

uint32_t model_cache_kind(const plan_model *model, const ir_op *attend)
{
    uint32_t kind = 0;
    while (kind < model->cache_kind_count &&
           model->cache_kinds[kind].window != (uint32_t)attend->attention.window)
        kind++;
    return kind;
}

static moec_status count_window(plan_model *model, const ir_op *attend, moec_error *err)
{
    uint32_t kind = model_cache_kind(model, attend);
    if (kind == STEP_MAX_CACHE_KINDS)
        return moec_fail(err, MOEC_UNSUPPORTED, "layer %d: more than %d different windows",
                         attend->layer, STEP_MAX_CACHE_KINDS);
    model->cache_kinds[kind].window = (uint32_t)attend->attention.window;
    model->cache_kind_count = MOEC_MAX(model->cache_kind_count, kind + 1);
    return MOEC_OK;
}

moec_status pass_measure(moec_module *module, moec_error *err)
{
    plan_model *model = &module->model;
    for (int i = 0; i < module->graph.op_count; i++) {
        const ir_op *op = &module->graph.ops[i];
        model->layers = MOEC_MAX(model->layers, (uint32_t)(op->layer + 1));
        if (op->code == IR_SAMPLE)
            model->vocabulary = (uint32_t)module->graph.values[op->inputs[0]].width;
        if (ir_is_moe(op))
            MOEC_TRY(count_moe_layer(model, op, err));
        if (op->code == IR_ATTEND)
            MOEC_TRY(count_window(model, op, err));
    }
    return MOEC_OK;
}
