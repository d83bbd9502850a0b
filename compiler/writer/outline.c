#include "compiler/writer/outline.h"

#include <stdlib.h>

plan_program outline_program(const module_program *program)
{
    return (plan_program){.kind = program->kind,
                          .rows = (uint32_t)program->rows,
                          .launch_count = (uint32_t)program->launches.count,
                          .scratch_bytes = program->scratch_bytes};
}

plan_outline *outline_module(const moec_module *module)
{
    plan_outline *outlines = calloc(split_parts(&module->options.split), sizeof *outlines);
    for (plan_outline *outline = outlines; outline && module; outline++, module = module->next) {
        for (size_t i = 0; i < module->programs.count; i++)
            outline->programs[i] = outline_program(&module->programs.items[i]);
        outline->plan = (plan_file){.model = &module->model,
                                    .split = module->options.split,
                                    .drafting = module->verifies_drafts ? &module->drafting : NULL,
                                    .next = module->next ? &outline[1].plan : NULL,
                                    .movables = module->movables.items,
                                    .movable_count = module->movables.count,
                                    .buffers = module->buffers.items,
                                    .buffer_count = module->buffers.count,
                                    .programs = outline->programs,
                                    .program_count = module->programs.count};
    }
    return outlines;
}
