#include <stdlib.h>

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
            if (temporary->first_launch < 0 && binding.access != ACCESS_WRITES)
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

static bool writes(const module_launch *launch, operand place)
{
    for (uint32_t i = 0; i < launch->binding_count; i++) {
        const launch_binding *binding = &launch->bindings[i];
        if (binding->access == ACCESS_WRITES && binding->place.kind == place.kind &&
            binding->place.index == place.index)
            return true;
    }
    return false;
}

/* Only the launch just before can still be running, since every kernel waits before it lets the
 * next one start. Any kernel may read the step early. */
static bool reads_too_early(const module_launch *launch, const module_launch *previous)
{
    if (writes(previous, (operand){OPERAND_BUFFER, PLAN_BUFFER_STEP}))
        return true;
    for (uint32_t i = 0; i < launch->binding_count; i++)
        if (launch->bindings[i].access == ACCESS_READS_EARLY &&
            writes(previous, launch->bindings[i].place))
            return true;
    return false;
}

/* A launch that is not always used may leave the one before it to be the previous one. */
static bool may_overlap(const module_program *program, size_t index)
{
    const module_launch *launches = program->launches.items;
    for (size_t previous = index; previous-- > 0;) {
        if (reads_too_early(&launches[index], &launches[previous]))
            return false;
        if (launches[previous].use == PLAN_USE_ALWAYS)
            break;
    }
    return true;
}

static bool collide(const module_temporary *a, const module_temporary *b)
{
    return a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}

/* The temporaries that have been placed and may still be live. */
typedef struct {
    const module_temporary **items;
    size_t count;
} placed_list;

static void forget_dead(placed_list *placed, int launch)
{
    size_t kept = 0;
    for (size_t i = 0; i < placed->count; i++)
        if (placed->items[i]->last_launch >= launch)
            placed->items[kept++] = placed->items[i];
    placed->count = kept;
}

/* At the lowest offset that is clear of every live temporary. */
static void place(module_temporary *temporary, placed_list *placed)
{
    for (bool moved = true; moved;) {
        moved = false;
        for (size_t i = 0; i < placed->count; i++) {
            const module_temporary *other = placed->items[i];
            if (!collide(temporary, other))
                continue;
            temporary->offset = round_up(other->offset + other->bytes, PLAN_BUFFER_ALIGNMENT);
            moved = true;
        }
    }
    placed->items[placed->count++] = temporary;
}

static bool is_placed(const placed_list *placed, const module_temporary *temporary)
{
    for (size_t i = 0; i < placed->count; i++)
        if (placed->items[i] == temporary)
            return true;
    return false;
}

/* Places the temporaries that this launch is the first to use. */
static void place_for_launch(module_program *program, int index, placed_list *placed)
{
    const module_launch *launch = &program->launches.items[index];
    forget_dead(placed, index);
    for (uint32_t k = 0; k < launch->binding_count; k++) {
        operand where = launch->bindings[k].place;
        if (where.kind != OPERAND_TEMPORARY)
            continue;
        module_temporary *temporary = &program->temporaries.items[where.index];
        if (is_placed(placed, temporary))
            continue;
        place(temporary, placed);
        program->scratch_bytes =
            MOEC_MAX(program->scratch_bytes, temporary->offset + temporary->bytes);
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
    for (size_t i = 1; i < program->launches.count; i++)
        if (!may_overlap(program, i))
            program->launches.items[i].dependency = PLAN_AFTER_PREVIOUS;
    placed_list placed = {calloc(program->temporaries.count + 1, sizeof(void *))};
    if (!placed.items)
        return moec_out_of_memory(err);
    for (size_t i = 0; i < program->launches.count; i++)
        place_for_launch(program, (int)i, &placed);
    free(placed.items);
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
