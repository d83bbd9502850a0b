/* Walks each program's operations. */
#include <stdlib.h>

#include "passes/cpu/cpu.h"
#include "passes/cuda/cuda.h"
#include "passes/passes.h"
#include "runtime/base/numbers.h"

typedef struct {
    op_lowering *op;
    void (*probe)(lowering *lower);
    void (*make_sketch)(lowering *lower); /* The CPU has none. */
    void (*place_chains)(lowering *lower);
    void (*accept)(lowering *lower);
} target_lowering;

static target_lowering lowering_for(const moec_target *target)
{
#if MOEC_HAS_CUDA
    if (!target_is_cpu(target))
        return (target_lowering){cuda_lower_op, cuda_lower_probe, cuda_lower_make_sketch,
                                 cuda_lower_place_chains, cuda_lower_accept};
#endif
    (void)target;
    return (target_lowering){cpu_lower_op, cpu_lower_probe, NULL, cpu_lower_place_chains,
                             cpu_lower_accept};
}

/* What outlives the program is written straight to its buffer, so a carry needs no launch.
 * Nor does taking it from there. */
static void place_lasting_values(lowering *lower)
{
    IR_FOR_EACH_OP (op, lower->function) {
        if (op->code == IR_CARRY)
            lower->values[op->inputs[0]] = lower_state_place(lower, op);
        if (op->code == IR_TAKE)
            lower->values[op->outputs[0]] = lower_state_place(lower, op);
        if (op->code == IR_SAMPLE || op->code == IR_PICK)
            lower->values[op->inputs[0]].rows = lower_buffer(PLAN_BUFFER_LOGITS);
    }
}

static void choose_variant(lowering *lower, const ir_op *op)
{
    const module_program *program = lower->program;
    lower->site = tuning_site_of(&lower->module->graph, program->kind, op);
    const tuning_entry *entry =
        tuning_find(lower->module->options.tuning, program->kind, program->rows, &lower->site);
    lower->tile_variant = entry ? entry->tiles : 0;
}

static void lower_function(lowering *lower, op_lowering *lower_op)
{
    const ir_function *function = program_function(lower->module, lower->program);
    size_t live_rows = function->role == IR_HEAD ? offsetof(step_header, head_row_count)
                                                 : offsetof(step_header, row_count);
    lower->function = function;
    lower->step = lower_offset(lower_buffer(PLAN_BUFFER_STEP), live_rows);
    lower->routing = lower_buffer(PLAN_BUFFER_ROUTING);
    lower->values = calloc(function->values.count + 1, sizeof *lower->values);
    if (!lower->values) {
        lower_fail(lower, MOEC_NO_MEMORY, "out of host memory");
        return;
    }
    place_lasting_values(lower);
    IR_FOR_EACH_OP (op, function) {
        choose_variant(lower, op);
        if (op->code != IR_CARRY && op->code != IR_TAKE && lower->status == MOEC_OK)
            lower_op(lower, op);
    }
    free(lower->values);
}

static void lower_program(lowering *lower, module_program *program)
{
    target_lowering target = lowering_for(lower->module->options.target);
    lower->program = program;
    lower->rows = program->rows;
    lower->site = (tuning_site){""};
    if (program->kind == PLAN_PROGRAM_DRAFT || program->kind == PLAN_PROGRAM_PLACE_CHAINS)
        target.place_chains(lower);
    if (program->kind == PLAN_PROGRAM_ACCEPT)
        target.accept(lower);
    else if (program->kind == PLAN_PROGRAM_PROBE)
        target.probe(lower);
    else if (program->kind == PLAN_PROGRAM_MAKE_SKETCH && target.make_sketch)
        target.make_sketch(lower);
    else if (program->kind != PLAN_PROGRAM_PLACE_CHAINS)
        lower_function(lower, target.op);
}

static void number_clocks(module_program *program, uint32_t first)
{
    for (size_t i = 0; i < program->launches.count; i++) {
        module_launch *launch = &program->launches.items[i];
        launch->clock = first + (uint32_t)i;
        for (uint32_t k = 0; k < launch->binding_count; k++) {
            operand *place = &launch->bindings[k].place;
            if (place->kind == OPERAND_BUFFER && place->index == PLAN_BUFFER_CLOCKS)
                place->offset = launch->clock * sizeof(uint64_t);
        }
    }
}

/* Programs that may run in one step have different clocks. So each kind's follow those of the
 * longest of the kinds before, except that the bodies share theirs, and so do the heads. */
static void assign_clocks(moec_module *module)
{
    size_t first = 0;
    size_t end = 0;
    for (size_t i = 0; i < module->programs.count; i++) {
        module_program *program = &module->programs.items[i];
        bool starts_kind = i > 0 && program[-1].kind != program->kind;
        if (starts_kind &&
            (program->kind == PLAN_PROGRAM_HEAD || program->kind >= PLAN_PROGRAM_PLACE_CHAINS))
            first = end;
        number_clocks(program, (uint32_t)first);
        end = MOEC_MAX(end, first + program->launches.count + plan_records_its_end(program->kind));
    }
    module->buffers.items[PLAN_BUFFER_CLOCKS].fixed_bytes = end * sizeof(uint64_t);
}

moec_status pass_lower(moec_module *module, moec_error *err)
{
    lowering lower = {.module = module, .err = err};
    MOEC_TRY(overrides_parse(module->options.overrides, &lower.overrides, err));
    for (size_t i = 0; i < module->programs.count; i++)
        lower_program(&lower, &module->programs.items[i]);
    for (size_t i = 0; i < module->checks.count; i++) {
        lower_program(&lower, &module->checks.items[i]);
        number_clocks(&module->checks.items[i], 0);
    }
    assign_clocks(module);
    return lower.status == MOEC_OK ? overrides_check_used(&lower.overrides, err) : lower.status;
}
