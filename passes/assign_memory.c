#include <stdlib.h>
#include <string.h>

#include "passes/passes.h"
#include "runtime/base/numbers.h"
#include "runtime/plan/split.h"

/* Up to here an exchange mostly waits for latency, which NCCL's symmetric windows cut. */
enum {
    MOST_EXCHANGED_BYTES = 8 << 20
};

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

static bool is_small_exchange(const moec_module *module, const module_launch *launch)
{
    if (launch->kind == PLAN_LAUNCH_KERNEL)
        return false;
    plan_collective collective;
    memcpy(&collective, launch->arguments, sizeof collective);
    uint64_t shares = launch->kind == PLAN_LAUNCH_ALL_REDUCE
                          ? 1
                          : split_size(&module->options.split, collective.axis);
    return collective.axis != PLAN_AXIS_STAGE &&
           shares * collective.floats * sizeof(float) <= MOST_EXCHANGED_BYTES;
}

static void mark_exchanged(const moec_module *module, module_program *program)
{
    for (size_t i = 0; i < program->launches.count; i++) {
        const module_launch *launch = &program->launches.items[i];
        if (!is_small_exchange(module, launch))
            continue;
        for (uint32_t k = 0; k < launch->binding_count; k++)
            if (launch->bindings[k].place.kind == OPERAND_TEMPORARY)
                program->temporaries.items[launch->bindings[k].place.index].is_exchanged = true;
    }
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

/* Any kernel may read the step early. */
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

/* The launch before `launch` may still be running when the one after it starts. */
static bool is_passed_over(const module_launch *launch)
{
    return launch->use != PLAN_USE_ALWAYS ||
           (launch->hands_over_early && launch->dependency == PLAN_OVERLAPS_PREVIOUS);
}

static bool may_overlap(const module_program *program, size_t index)
{
    const module_launch *launches = program->launches.items;
    for (size_t previous = index; previous-- > 0;) {
        if (reads_too_early(&launches[index], &launches[previous]))
            return false;
        if (!is_passed_over(&launches[previous]))
            break;
    }
    return true;
}

static bool collide(const module_temporary *a, const module_temporary *b)
{
    return a->is_exchanged == b->is_exchanged && a->offset < b->offset + b->bytes &&
           b->offset < a->offset + a->bytes;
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
    forget_dead(placed, launch->runs_beside_previous ? index - 1 : index);
    for (uint32_t k = 0; k < launch->binding_count; k++) {
        operand where = launch->bindings[k].place;
        if (where.kind != OPERAND_TEMPORARY)
            continue;
        module_temporary *temporary = &program->temporaries.items[where.index];
        if (!is_placed(placed, temporary))
            place(temporary, placed);
    }
}

/* Gives the buffer that the temporary lies in, and makes that large enough. */
static uint32_t make_room(moec_module *module, module_program *program,
                          const module_temporary *temporary)
{
    uint64_t end = temporary->offset + temporary->bytes;
    if (!temporary->is_exchanged) {
        program->scratch_bytes = MOEC_MAX(program->scratch_bytes, end);
        return PLAN_BUFFER_SCRATCH;
    }
    uint32_t index = 0;
    while (module->buffers.items[index].role != PLAN_BUFFER_EXCHANGE)
        index++;
    module->buffers.items[index].fixed_bytes =
        MOEC_MAX(module->buffers.items[index].fixed_bytes, end);
    return index;
}

static void rebind(moec_module *module, module_program *program)
{
    for (size_t i = 0; i < program->launches.count; i++) {
        module_launch *launch = &program->launches.items[i];
        for (uint32_t k = 0; k < launch->binding_count; k++) {
            operand *where = &launch->bindings[k].place;
            if (where->kind != OPERAND_TEMPORARY)
                continue;
            const module_temporary *temporary = &program->temporaries.items[where->index];
            *where = (operand){OPERAND_BUFFER, make_room(module, program, temporary),
                               temporary->offset + where->offset};
        }
    }
}

static moec_status assign(moec_module *module, module_program *program, moec_error *err)
{
    MOEC_TRY(find_lifetimes(module, program, err));
    for (size_t i = 1; i < program->launches.count; i++)
        if (!may_overlap(program, i))
            program->launches.items[i].dependency = PLAN_AFTER_PREVIOUS;
    mark_exchanged(module, program);
    placed_list placed = {calloc(program->temporaries.count + 1, sizeof(void *))};
    if (!placed.items)
        return moec_out_of_memory(err);
    for (size_t i = 0; i < program->launches.count; i++)
        place_for_launch(program, (int)i, &placed);
    free(placed.items);
    rebind(module, program);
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

/* The next small exchange from `*index` on, or NULL. */
static const module_launch *next_exchange(const moec_module *module, const module_program *program,
                                          size_t *index)
{
    while (*index < program->launches.count)
        if (is_small_exchange(module, &program->launches.items[(*index)++]))
            return &program->launches.items[*index - 1];
    return NULL;
}

static bool exchange_alike(const moec_module *module, const module_program *first,
                           const module_program *second)
{
    size_t places[2] = {0};
    for (;;) {
        const module_launch *a = next_exchange(module, first, &places[0]);
        const module_launch *b = next_exchange(module, second, &places[1]);
        if (!a || !b)
            return a == b;
        for (uint32_t k = 0; k < a->binding_count; k++)
            if (a->bindings[k].place.offset != b->bindings[k].place.offset)
                return false;
    }
}

moec_status check_exchanges(const moec_module *first, const moec_module *second, moec_error *err)
{
    bool are_alike = true;
    for (size_t i = 0; i < first->programs.count; i++)
        are_alike &= exchange_alike(first, &first->programs.items[i], &second->programs.items[i]);
    for (size_t i = 0; i < first->checks.count; i++)
        are_alike &= exchange_alike(first, &first->checks.items[i], &second->checks.items[i]);
    return are_alike
               ? MOEC_OK
               : moec_fail(err, MOEC_INTERNAL, "ranks %u and %u exchange at different offsets",
                           first->rank, second->rank);
}
