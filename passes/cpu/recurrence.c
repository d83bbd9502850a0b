/* Recurrent layers on the CPU. Drafted rows leave the states alone. Their inputs are kept, and
 * those of the drafts that stand are applied again later. */
#include "passes/cpu/launch.h"

/* Each is a value with a row for each of the program's. */
typedef struct {
    operand rows;
    operand convolved;
    operand decay_logits;
    operand strength_logits;
} recurrence_inputs;

static void launch_convolution(lowering *lower, const ir_op *op, const char *name, operand input,
                               operand output)
{
    const ir_recurrence *shape = &op->as.recur;
    cpu_convolve_arguments arguments = {
        .states.floats = ir_recurrence_state_floats(shape),
        .width = ir_recurrence_columns(shape),
        .taps = shape->taps,
    };
    module_launch *launch = CPU_LAUNCH(lower, name);
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, states.places, lower_state_places());
    CPU_READS(launch, input, input);
    CPU_READS(launch, weights, lower_weight(op->stored_vectors[RECUR_CONVOLUTION]));
    CPU_WRITES(launch, states.all, lower_state_place(lower, op).rows);
    CPU_WRITES(launch, output, output);
}

static module_launch *launch_update(lowering *lower, const ir_op *op, const char *name,
                                    const recurrence_inputs *inputs, operand output)
{
    const ir_recurrence *shape = &op->as.recur;
    cpu_recur_arguments arguments = {
        .states.floats = ir_recurrence_state_floats(shape),
        .key_heads = shape->key_heads,
        .value_heads = shape->value_heads,
        .key_size = shape->key_size,
        .value_size = shape->value_size,
        .grouped = shape->grouped,
        .decay_floor = shape->decay_floor,
    };
    module_launch *launch = CPU_LAUNCH(lower, name);
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, states.places, lower_state_places());
    CPU_READS(launch, input, inputs->convolved);
    CPU_READS(launch, decay_logits, inputs->decay_logits);
    CPU_READS(launch, strength_logits, inputs->strength_logits);
    CPU_READS(launch, head_terms, lower_weight(op->stored_vectors[RECUR_HEAD_TERMS]));
    CPU_WRITES(launch, states.all, lower_state_place(lower, op).rows);
    CPU_WRITES(launch, output, output);
    return launch;
}

static uint64_t value_bytes(const lowering *lower, int width)
{
    return (uint64_t)lower->rows * (uint64_t)width * sizeof(float);
}

/* The program that commits drafts does not have the body's values, nor their widths. */
static int decay_width(const ir_recurrence *shape)
{
    return shape->value_heads * ir_recurrence_decays(shape);
}

static recurrence_inputs kept_inputs(const lowering *lower, const ir_op *op)
{
    const ir_recurrence *shape = &op->as.recur;
    uint64_t wide = value_bytes(lower, ir_recurrence_columns(shape));
    recurrence_inputs kept = {lower_second_buffer(lower, op)};
    kept.convolved = lower_offset(kept.rows, wide);
    kept.decay_logits = lower_offset(kept.convolved, wide);
    if (op->inputs[RECUR_STRENGTH] != IR_NONE)
        kept.strength_logits =
            lower_offset(kept.decay_logits, value_bytes(lower, decay_width(shape)));
    return kept;
}

static void keep_drafts(lowering *lower, operand input, operand output, int width)
{
    if (input.kind == OPERAND_NONE)
        return;
    cpu_keep_drafts_arguments arguments = {.width = width};
    module_launch *launch = CPU_LAUNCH(lower, "keep_drafts");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, input, input);
    CPU_WRITES(launch, output, output);
}

void cpu_lower_recurrence(lowering *lower, const ir_op *op)
{
    int columns = ir_recurrence_columns(&op->as.recur);
    recurrence_inputs inputs = {lower_input(lower, op->inputs[RECUR_ROWS]),
                                lower_temporary(lower, "convolved", value_bytes(lower, columns)),
                                lower_input(lower, op->inputs[RECUR_DECAY]),
                                lower_input(lower, op->inputs[RECUR_STRENGTH])};
    launch_convolution(lower, op, "convolve", inputs.rows, inputs.convolved);
    launch_update(lower, op, "recur", &inputs, lower_output(lower, op->outputs[0]))->traffic =
        lower_state_traffic(lower, op);
    if (!program_has_chains(lower->module, lower->program))
        return;
    recurrence_inputs kept = kept_inputs(lower, op);
    keep_drafts(lower, inputs.rows, kept.rows, columns);
    keep_drafts(lower, inputs.convolved, kept.convolved, columns);
    keep_drafts(lower, inputs.decay_logits, kept.decay_logits, decay_width(&op->as.recur));
    keep_drafts(lower, inputs.strength_logits, kept.strength_logits, op->as.recur.value_heads);
}

void cpu_lower_commit(lowering *lower, const ir_op *op)
{
    recurrence_inputs kept = kept_inputs(lower, op);
    launch_convolution(lower, op, "commit_inputs", kept.rows, (operand){0});
    launch_update(lower, op, "commit_states", &kept, (operand){0});
}
