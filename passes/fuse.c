#include "passes/cuda/fusion/fusion.h"
#include "passes/passes.h"

typedef struct {
    ir_function functions[IR_MAX_FUNCTIONS];
    int count;
    /* One more than the index of what has been made of a function, for prefill and for decode. */
    int made[IR_MAX_FUNCTIONS][2];
} fused_functions;

static const char *name_for(const ir_function *plain, bool decodes)
{
    if (plain->role == IR_BODY)
        return decodes ? "decode" : "prefill";
    if (plain->role == IR_CHECK)
        return decodes ? "decode_check" : "prefill_check";
    return plain->name;
}

static void fuse_for(ir_graph *graph, module_program *program, fused_functions *fused)
{
    const ir_function *plain = &graph->functions[program->function];
    /* An IR_FOLLOW loses its last attention, which therefore must not be what appends. */
    bool decodes = program->kind != PLAN_PROGRAM_PREFILL && plain->role != IR_FOLLOW;
    int *made = &fused->made[program->function][decodes];
    if (*made == 0) {
        fusion_wishes wishes = {.attention_finishes_heads = decodes};
        fused->functions[fused->count] = fuse_function(graph, plain, wishes);
        fused->functions[fused->count].name = name_for(plain, decodes);
        *made = ++fused->count;
    }
    program->function = *made - 1;
}

moec_status pass_fuse(moec_module *module, moec_error *err)
{
    (void)err;
    if (target_is_cpu(module->options.target) || module->options.no_fusion)
        return MOEC_OK;
    ir_graph *graph = &module->graph;
    fused_functions fused = {0};
    choose_carried_types(graph);
    for (size_t i = 0; i < module->programs.count; i++)
        if (module->programs.items[i].kind != PLAN_PROGRAM_PROBE)
            fuse_for(graph, &module->programs.items[i], &fused);
    for (size_t i = 0; i < module->checks.count; i++)
        fuse_for(graph, &module->checks.items[i], &fused);

    for (int i = 0; i < graph->function_count; i++)
        ir_free_function(&graph->functions[i]);
    for (int i = 0; i < fused.count; i++)
        graph->functions[i] = fused.functions[i];
    graph->function_count = fused.count;
    return MOEC_OK;
}
