#include "passes/passes.h"
#include "runtime/base/numbers.h"

static moec_status find_lifetimes(const moec_module *module, module_program *program,
                                  moec_error *err)
{
    for (size_t i = 0; i < program->temporaries.count; i++)
        program->temporaries.items[i].first_launch = -1;
    for (size_t i = 0; i < program->launches.count; i++) {
        const module_launch *launch = &program->launches.items[i];
        for (uint32_t k = 0; k < launch->binding_count; k++) {
            launch_binding binding = launch->bindings[k];
            if (binding.place.kind != OPERAND_TEMPORARY)
                continue;
            module_temporary *temporary = &program->temporaries.items[binding.place.index];
            if (temporary->first_launch < 0 && !binding.writes)
                return moec_fail(err, MOEC_INTERNAL, "%s reads %s before it is written",
                                 launch->kind == PLAN_LAUNCH_KERNEL
                                     ? module->kernels.items[launch->kernel].name
                                     : "a collective",
                                 temporary->name);
            if (temporary->first_launch < 0)
                temporary->first_launch = (int)i;
            temporary->last_launch = (int)i;
        }
    }
    return MOEC_OK;
}

static bool collide(const module_temporary *a, const module_temporary *b)
{
    bool live_together = a->first_launch <= b->last_launch && b->first_launch <= a->last_launch;
    return live_together && a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}

/* The lowest offset that is clear of every temporary placed before this one. */
static void place(module_temporary *temporaries, size_t index)
{
    module_temporary *temporary = &temporaries[index];
    for (bool moved = true; moved;) {
        moved = false;
        for (size_t i = 0; i < index; i++) {
            if (temporaries[i].first_launch < 0 || !collide(temporary, &temporaries[i]))
                continue;
            temporary->offset =
                round_up(temporaries[i].offset + temporaries[i].bytes, PLAN_BUFFER_ALIGNMENT);
            moved = true;
        }
    }
}

static void rebind(module_program *program)
{
    for (size_t i = 0; i < program->launches.count; i++) {
        module_launch *launch = &program->launches.items[i];
        for (uint32_t k = 0; k < launch->binding_count; k++) {
            operand *where = &launch->bindings[k].place;
            if (where->kind != OPERAND_TEMPORARY)
                continue;
            uint64_t start = program->temporaries.items[where->index].offset;
            *where = (operand){OPERAND_BUFFER, PLAN_BUFFER_SCRATCH, start + where->offset};
        }
    }
}

static moec_status assign(const moec_module *module, module_program *program, moec_error *err)
{
    MOEC_TRY(find_lifetimes(module, program, err));
    for (size_t i = 0; i < program->temporaries.count; i++) {
        const module_temporary *temporary = &program->temporaries.items[i];
        if (temporary->first_launch < 0)
            continue;
        place(program->temporaries.items, i);
        program->scratch_bytes =
            MOEC_MAX(program->scratch_bytes, temporary->offset + temporary->bytes);
    }
    rebind(program);
    return MOEC_OK;
}

moec_status pass_assign_memory(moec_module *module, moec_error *err)
{
    for (size_t i = 0; i < module->programs.count; i++)
        MOEC_TRY(assign(module, &module->programs.items[i], err));
    for (size_t i = 0; i < module->checks.count; i++)
        MOEC_TRY(assign(module, &module->checks.items[i], err));
    return MOEC_OK;
}
