#include "passes/passes.h"

/* These are rough: they only have to rank a few lengths of chain. */
static const double GPU_LAUNCH_SECONDS = 1.8e-6;
static const double CPU_LAUNCH_SECONDS = 2e-6;
static const double READ_SHARE = 0.95;
/* A GPU multiplies while it reads, so its products count at their full rate. */
static const double CPU_PRODUCT_SHARE = 0.4;

static double weights_for_each_row(const ir_function *function)
{
    double weights = 0;
    IR_FOR_EACH_OP (op, function)
        for (int i = 0; !ir_looks_up(op) && i < IR_MAX_MATRICES && op->matrices[i]; i++)
            weights +=
                (double)op->matrices[i]->rows * op->matrices[i]->columns *
                (op->code == IR_EXPERTS ? op->as.experts.rule.top_k : op->matrices[i]->experts);
    return weights;
}

static plan_drafting estimate_costs(const ir_graph *graph, const moec_target *target)
{
    bool is_cpu = target_is_cpu(target);
    double weights = weights_for_each_row(&graph->functions[ir_find_function(graph, IR_BODY)]) +
                     weights_for_each_row(&graph->functions[ir_find_function(graph, IR_HEAD)]);
    double operations_per_second = target->teraflops * 1e12 * (is_cpu ? CPU_PRODUCT_SHARE : 1);
    return (plan_drafting){
        .seconds_per_launch = (float)(is_cpu ? CPU_LAUNCH_SECONDS : GPU_LAUNCH_SECONDS),
        .seconds_per_byte = (float)(1 / (READ_SHARE * target->gigabytes_per_second * 1e9)),
        .seconds_per_row = (float)(2 * weights / operations_per_second),
    };
}

static moec_status add_companions(moec_module *module, module_program body, moec_error *err)
{
    bool decodes = body.kind == PLAN_PROGRAM_DECODE;
    int draft = ir_find_function(&module->graph, IR_DRAFT);
    if (decodes)
        MOEC_TRY(module_add_program(
            module, (module_program){PLAN_PROGRAM_ACCEPT, body.rows, body.function}, err));
    if (draft < 0)
        return MOEC_OK;
    if (decodes)
        MOEC_TRY(module_add_program(module, (module_program){PLAN_PROGRAM_DRAFT, body.rows, draft},
                                    err));
    module_program follow = {decodes ? PLAN_PROGRAM_FOLLOW_DECODE : PLAN_PROGRAM_FOLLOW_PREFILL,
                             body.rows, ir_find_function(&module->graph, IR_FOLLOW)};
    return module_add_program(module, follow, err);
}

moec_status pass_add_drafting(moec_module *module, moec_error *err)
{
    const char *obstacle = module_forbids_drafts(&module->options);
    if (obstacle && ir_find_function(&module->graph, IR_DRAFT) >= 0)
        return moec_fail(err, MOEC_UNSUPPORTED, "the plan can have no draft model: %s", obstacle);
    if (obstacle)
        return MOEC_OK;
    module->verifies_drafts = true;
    module->drafting = estimate_costs(&module->graph, module->options.target);
    for (size_t i = 0; i < module_body_count(module); i++)
        MOEC_TRY(add_companions(module, module->programs.items[i], err));
    int body = module->programs.items[0].function;
    return module_add_program(module, (module_program){PLAN_PROGRAM_PLACE_CHAINS, 1, body}, err);
}
