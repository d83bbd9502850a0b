#include "compiler/writer/outline.h"

plan_program outline_program(const module_program *program)
{
    return (plan_program){.kind = program->kind,
                          .rows = (uint32_t)program->rows,
                          .launch_count = (uint32_t)program->launches.count,
                          .scratch_bytes = program->scratch_bytes};
}

void outline_module(const moec_module *module, plan_outline *out_outline)
{
    for (size_t i = 0; i < module->programs.count; i++)
        out_outline->programs[i] = outline_program(&module->programs.items[i]);
    out_outline->plan = (plan_file){.model = &module->model,
                                    .buffers = module->buffers.items,
                                    .buffer_count = module->buffers.count,
                                    .programs = out_outline->programs,
                                    .program_count = module->programs.count};
}
