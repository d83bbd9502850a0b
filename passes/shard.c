/* Rewrites the whole model as what one rank runs: a smaller model, with collectives between. */
#include "passes/passes.h"
#include "passes/sharding/sharding.h"

static void describe_share(moec_module *module, share layers)
{
    plan_share *own = &module->share;
    *own = (plan_share){.first_layer = (uint32_t)layers.first,
                        .layers = (uint32_t)layers.count,
                        .experts = module->model.experts};
    const ir_graph *graph = &module->graph;
    IR_FOR_EACH_OP (op, &graph->functions[ir_find_function(graph, IR_BODY)]) {
        if (op->code != IR_EXPERTS || op->layer >= layers.first + layers.count)
            continue;
        if (op->layer < layers.first) {
            own->first_moe_layer++;
            continue;
        }
        share experts = share_experts(ir_routed_experts(op), &module->options.split, module->rank);
        own->moe_layers++;
        own->first_expert = (uint32_t)experts.first;
        own->experts = (uint32_t)experts.count;
    }
}

moec_status pass_shard(moec_module *module, moec_error *err)
{
    ir_graph *graph = &module->graph;
    const plan_split *split = &module->options.split;
    if (split_ranks(split) == 1) {
        module->share = (plan_share){.layers = module->model.layers,
                                     .moe_layers = module->model.moe_layers,
                                     .experts = module->model.experts};
        return MOEC_OK;
    }
    if (target_is_cpu(module->options.target))
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "--tp, --pp and --dp need a CUDA target, such as --target sm_90; on the "
                         "CPU, one process uses every core");
    MOEC_TRY(sharding_check(graph, split, err));
    share layers = share_evenly((int)module->model.layers, (int)split_size(split, PLAN_AXIS_STAGE),
                                (int)split_place(split, module->rank, PLAN_AXIS_STAGE));
    describe_share(module, layers);
    for (int i = 0; i < graph->function_count; i++)
        keep_stage(graph, &graph->functions[i], layers, (int)module->model.layers);
    MOEC_TRY(ir_verify(graph, err));
    return keep_tensor_share(module, err);
}
