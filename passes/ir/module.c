#include "passes/ir/module.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"

const char *module_forbids_drafts(const module_options *options)
{
    const bucket_list *buckets = &options->decode_buckets;
    int most_rows = buckets->count == 0 ? STEP_MAX_SEQUENCES : 0;
    for (int i = 0; i < buckets->count; i++)
        most_rows = MOEC_MAX(most_rows, buckets->rows[i]);
    return split_forbids_drafts(&options->split, (uint32_t)most_rows);
}

uint64_t module_total_weight_bytes(const moec_module *module)
{
    uint64_t bytes = 0;
    for (; module; module = module->next)
        bytes += module->weight_bytes;
    return bytes;
}

static void free_programs(module_program *programs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(programs[i].launches.items);
        free(programs[i].temporaries.items);
    }
    free(programs);
}

static void free_part(moec_module *module)
{
    free_programs(module->programs.items, module->programs.count);
    free_programs(module->checks.items, module->checks.count);
    for (size_t i = 0; i < module->kernels.count; i++)
        bytes_free(&module->kernels.items[i].cubin);
    free(module->choices.items);
    free(module->weights.items);
    free(module->movables.items);
    free(module->buffers.items);
    free(module->kernels.items);
    ir_free(&module->graph);
}

void module_free(moec_module *module)
{
    while (module->next) {
        moec_module *part = module->next;
        module->next = part->next;
        free_part(part);
        free(part);
    }
    free_part(module);
    *module = (moec_module){0};
}

moec_status module_add_program(moec_module *module, module_program program, moec_error *err)
{
    module_program *place = LIST_ADD(module->programs);
    if (!place)
        return moec_out_of_memory(err);
    for (; place > module->programs.items && place[-1].kind > program.kind; place--)
        *place = place[-1];
    *place = program;
    return MOEC_OK;
}

size_t module_body_count(const moec_module *module)
{
    size_t bodies = 0;
    while (bodies < module->programs.count && program_is_body(&module->programs.items[bodies]))
        bodies++;
    return bodies;
}

moe_choice *module_choice(const moec_module *module, const module_program *program,
                          const ir_op *experts)
{
    size_t own_layer = (size_t)experts->as.experts.moe_layer - module->share.first_moe_layer;
    return &module->choices.items[own_layer * module_body_count(module) + (size_t)program->bucket];
}

static moec_status list_site(const module_program *program, tuning_site site, moec_tuning *tuning,
                             moec_error *err)
{
    if (tuning_find(tuning, program->kind, program->rows, &site))
        return MOEC_OK;
    tuning_entry *entry = LIST_ADD(*tuning);
    if (!entry)
        return moec_out_of_memory(err);
    *entry = (tuning_entry){program->kind, program->rows, site};
    return MOEC_OK;
}

moec_status module_list_sites(const moec_module *module, moec_tuning *out_tuning, moec_error *err)
{
    for (size_t i = 0; i < module->programs.count; i++) {
        const module_program *program = &module->programs.items[i];
        if (program->kind > PLAN_PROGRAM_HEAD)
            continue;
        MOEC_TRY(list_site(program, (tuning_site){""}, out_tuning, err));
        IR_FOR_EACH_OP (op, program_function(module, program))
            MOEC_TRY(list_site(program, tuning_site_of(&module->graph, program->kind, op),
                               out_tuning, err));
    }
    return MOEC_OK;
}
