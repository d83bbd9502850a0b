#include "passes/cuda/values.h"

#include <string.h>

#include "passes/cuda/tiling/strips.h"
#include "templates/common/modes.h"

_Static_assert((int)IR_PADDING == TILE_COLUMNS && (int)IR_SQUARES_GROUP == SQUARES_GROUP,
               "the IR's types describe what the kernels read");

matrix_input cuda_matrix_input(placed_value place, ir_type type)
{
    if (type.element != IR_NORMED)
        return (matrix_input){.rows = place.rows};
    return (matrix_input){place.rows, place.squares, type.epsilon, 1.0F / (float)type.width};
}

matrix_input cuda_value_as_input(const lowering *lower, ir_id value)
{
    return cuda_matrix_input(lower->values[value], lower_type(lower, value));
}

int cuda_pitch(const lowering *lower, ir_id value)
{
    return ir_pitch(lower_type(lower, value));
}

void cuda_place_joined_results(lowering *lower, const ir_op *op, int first_matrix)
{
    int column = 0;
    for (int i = 0; i < IR_MAX_MATRICES && op->matrices[i]; i++) {
        if (i >= first_matrix)
            lower->values[op->outputs[1 + i - first_matrix]].rows =
                lower_offset(lower_output(lower, op->outputs[0]), (uint64_t)column * sizeof(float));
        column += ir_joined_rows(op->matrices[i]);
    }
}

norm_output cuda_norm_output(lowering *lower, const ir_op *op)
{
    int slot = ir_started_norm(lower->function, op);
    norm_output output = {0};
    if (slot != 0)
        output.residual = lower_output(lower, op->outputs[0]);
    if (slot >= 0) {
        output.weighted = lower_output(lower, op->outputs[slot]);
        output.squares = lower->values[op->outputs[slot]].squares;
        output.weight = lower_weight(op->stored_vectors[slot]);
    }
    return output;
}

product_epilogue cuda_float_epilogue(lowering *lower, const ir_op *op)
{
    int width = ir_pitch(lower_type(lower, op->outputs[0]));
    operand residual = lower_input(lower, op->inputs[IR_EPILOGUE]);
    if (op->outputs[IR_EPILOGUE] != IR_NONE)
        return (product_epilogue){{EPILOGUE_RESIDUAL, width},
                                  {.residual = residual, .norm = cuda_norm_output(lower, op)}};
    return (product_epilogue){
        {residual.kind == OPERAND_NONE ? EPILOGUE_FLOATS : EPILOGUE_SUM, width},
        {.floats = lower_output(lower, op->outputs[0]), .residual = residual}};
}

static int epilogue_kind_of(ir_glu glu)
{
    if (glu.activation == ACTIVATION_SWISH)
        return ir_is_silu(glu) ? EPILOGUE_SILU : EPILOGUE_CLAMPED_GLU;
    return glu.activation == ACTIVATION_GELU ? EPILOGUE_GELU : EPILOGUE_SQUARED_RELU;
}

product_epilogue cuda_glu_epilogue(ir_glu glu, const ir_matrix *gate, operand rows)
{
    return (product_epilogue){
        {epilogue_kind_of(glu), padded_width(gate->rows)},
        {.rounded = rows, .alpha = glu.alpha, .limit = glu.limit, .up_offset = glu.up_offset},
    };
}

operand cuda_expert_activations(lowering *lower, const ir_op *op)
{
    uint64_t pairs = (uint64_t)lower->rows * (uint64_t)ir_pairs_per_token(op);
    uint64_t row_bytes = (uint64_t)padded_width(op->matrices[0]->rows) * sizeof(uint16_t);
    return lower_temporary(lower, "activations", pairs * row_bytes);
}

void cuda_launch_combine(lowering *lower, launch_shape shape, combine_constants constants,
                         operand results, operand weights, const product_epilogue *epilogue)
{
    const epilogue_data *data = &epilogue->arguments;
    constants.width = epilogue->constants.width;
    constants.adds = data->residual.kind != OPERAND_NONE;
    constants.starts_norm = epilogue->constants.kind == EPILOGUE_RESIDUAL;
    memcpy(shape.grid, cuda_row_shape(lower, constants.width).grid, sizeof shape.grid);
    launch_combine(
        lower, shape, constants,
        (combine_arguments){
            .step = lower->step,
            .results = results,
            .weights = weights,
            .residual = data->residual,
            .norm = constants.starts_norm ? data->norm : (norm_output){.residual = data->floats},
        });
}

launch_shape cuda_row_shape(const lowering *lower, int width)
{
    uint64_t blocks =
        divide_up((uint64_t)padded_width(width), (uint64_t)ROW_THREADS * THREAD_COLUMNS);
    return (launch_shape){.grid = {(uint64_t)lower->rows, blocks}};
}

sampling_data cuda_sampling_data(operand logits)
{
    return (sampling_data){
        .step = lower_buffer(PLAN_BUFFER_STEP),
        .logits = logits,
        .slots = lower_buffer(PLAN_BUFFER_SLOTS),
        .token_states = lower_buffer(PLAN_BUFFER_TOKEN_STATES),
        .masks = lower_buffer(PLAN_BUFFER_MASKS),
    };
}
