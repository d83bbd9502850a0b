/* Row kernels: the template with the opcode's name, filled in field by field. */
#include <string.h>

#include "passes/cuda/parts.h"
#include "passes/cuda/values.h"
#include "passes/lower/row_kernel.h"
#include "runtime/base/numbers.h"
#include "templates/common/modes.h"

enum {
    /* For a few rows, latency counts for more than reading each of them several times. */
    MOST_SHARED_ROWS = 16,
    /* Up to here a thread takes one column, so that it waits for one round of loads. More blocks
     * would take registers from the next kernel, which starts beside this one. */
    MOST_SPREAD_BLOCKS = 32,
};

static void lower_start_of_norm(lowering *lower, const ir_op *op)
{
    ir_type type = lower_type(lower, op->inputs[0]);
    launch_renorm(lower, cuda_row_shape(lower, type.width),
                  (renorm_constants){ir_pitch(ir_type_in(FORM_F32, type.width)), op->code == IR_ADD,
                                     ir_pitch(type)},
                  (renorm_arguments){
                      .step = lower->step,
                      .first = lower_input(lower, op->inputs[0]),
                      .second = lower_input(lower, op->inputs[1]),
                      .norm = cuda_norm_output(lower, op),
                  });
}

static norm_output further_norm(lowering *lower, const ir_op *op, int index)
{
    ir_id value = op->outputs[1 + index];
    operand weighted = lower_output(lower, value);
    return (norm_output){.weighted = weighted,
                         .squares = lower->values[value].squares,
                         .weight = lower_weight(op->stored_vectors[ADD_NORMED_STARTED + index])};
}

void cuda_lower_add_normed(lowering *lower, const ir_op *op)
{
    ir_type type = lower_type(lower, op->outputs[0]);
    add_normed_constants constants = {
        .width = ir_pitch(type),
        .has_two_branches = op->inputs[2] != IR_NONE,
        .started_norms = (op->outputs[IR_EPILOGUE] != IR_NONE) + (op->outputs[1] != IR_NONE) +
                         (op->outputs[2] != IR_NONE),
    };
    add_normed_arguments arguments = {
        .step = lower->step,
        .residual = lower_input(lower, op->inputs[0]),
        .first = lower_input(lower, op->inputs[1]),
        .second = lower_input(lower, op->inputs[2]),
        .outer_weight = lower_weight(op->stored_vectors[ADD_NORMED_OUTER]),
        .first_weight = lower_weight(op->stored_vectors[ADD_NORMED_FIRST]),
        .second_weight = lower_weight(op->stored_vectors[ADD_NORMED_SECOND]),
        .inverse_width = 1.0F / (float)type.width,
        .epsilon = op->as.add_normed.epsilon,
        .factor = op->as.add_normed.factor,
    };
    arguments.norm = cuda_norm_output(lower, op);
    arguments.second_norm = further_norm(lower, op, 0);
    arguments.third_norm = further_norm(lower, op, 1);
    launch_add_normed(lower, (launch_shape){.grid = {(uint64_t)lower->rows}}, constants, arguments);
}

static row_operation_constants forms_of(const lowering *lower, const ir_op *op)
{
    ir_type result = lower_type(lower, op->outputs[0]);
    row_operation_constants forms = {.bf16_result = result.element == IR_BF16,
                                     .unpadded_result = !result.padded,
                                     .first_pitch = lower_type(lower, op->inputs[0]).pitch,
                                     .second_pitch = lower_type(lower, op->inputs[1]).pitch,
                                     .third_pitch = lower_type(lower, op->inputs[2]).pitch};
    for (int slot = 0; slot < IR_MAX_OPERANDS; slot++) {
        ir_type input = lower_type(lower, op->inputs[slot]);
        forms.bf16_inputs |= (input.element == IR_BF16) << slot;
        forms.unpadded_inputs |= (input.element == IR_F32 && input.width > 0 && !input.padded)
                                 << slot;
    }
    return forms;
}

/* Whether the template's fields are those that the opcode's row promises, by number and name. */
static bool matches_row(const kernel_template *template, const ir_opcode_row *row,
                        const row_arguments *arguments)
{
    size_t first_attribute = 1 + (size_t)arguments->place_count + 1; /* The clock comes first. */
    if (template->field_count != first_attribute + (size_t)arguments->number_count - 1)
        return false;
    for (size_t i = first_attribute; i < template->field_count; i++)
        if (strcmp(template->fields[i].name, row->attributes[i - first_attribute].name) != 0)
            return false;
    return true;
}

static launch_shape shape_of_row_kernel(const lowering *lower, const ir_op *op)
{
    int width = lower_width(lower, op->outputs[0]);
    launch_shape shape = cuda_row_shape(lower, width);
    uint64_t spread_blocks = divide_up((uint64_t)width, ROW_THREADS);
    if (ir_opcodes[op->code].row_kernel == ROW_KERNEL_BY_ROW)
        shape.grid[1] = lower->rows > MOST_SHARED_ROWS ? 1 : shape.grid[1];
    else if (shape.grid[0] * spread_blocks <= MOST_SPREAD_BLOCKS)
        shape.grid[1] = spread_blocks;
    return shape;
}

void cuda_lower_row_kernel(lowering *lower, const ir_op *op)
{
    if (ir_started_norm(lower->function, op) >= 0) {
        lower_start_of_norm(lower, op);
        return;
    }
    const ir_opcode_row *row = &ir_opcodes[op->code];
    const kernel_template *template = kernel_template_named(row->name);
    row_arguments arguments = lower_row_arguments(lower, op);
    if (!template || !matches_row(template, row, &arguments)) {
        lower_fail(lower, MOEC_INTERNAL, "no template %s.cu has the arguments of its opcode's row",
                   row->name);
        return;
    }
    unsigned char filled[sizeof arguments] = {0};
    const template_field *field = template->fields + 1;
    for (int i = 0; i < arguments.place_count; i++, field++)
        memcpy(filled + field->host_offset, &arguments.places[i], sizeof(operand));
    for (int i = 0; i < arguments.number_count; i++, field++)
        memcpy(filled + field->host_offset, &arguments.numbers[i], sizeof(int32_t));

    launch_shape shape = shape_of_row_kernel(lower, op);
    shape.traffic.weight_bytes = arguments.weight_bytes;
    row_operation_constants forms = forms_of(lower, op);
    cuda_launch(lower, template, &shape, &forms, filled);
}
