/* The hyper-connections of a residual that has several streams. */
#include "passes/cuda/parts.h"
#include "runtime/base/numbers.h"
#include "templates/common/modes.h"

enum {
    PARTIAL_SUMS = 32, /* A lane of weigh_streams.cu has each. */
    MOST_BLOCK_TOKENS = 32,
    RESIDENT_BLOCKS = 3,
};

/* Each block reads its columns of the matrix once, so it takes all the rows that leave no
 * multiprocessor idle. */
static int block_tokens(const lowering *lower, uint64_t slices)
{
    uint64_t blocks = RESIDENT_BLOCKS * (uint64_t)lower->module->options.target->multiprocessors;
    return (int)MOEC_MIN(divide_up((uint64_t)lower->rows * slices, blocks), MOST_BLOCK_TOKENS);
}

void cuda_lower_weigh_streams(lowering *lower, const ir_op *op)
{
    const ir_streams *streams = &op->as.streams;
    int size = lower_width(lower, op->inputs[0]) / streams->count;
    uint64_t slices = divide_up((uint64_t)size, ROW_THREADS);
    weigh_streams_constants constants = {
        .count = streams->count,
        .size = size,
        .weights = lower_width(lower, op->outputs[0]),
        .pitch = cuda_pitch(lower, op->inputs[0]),
        .branch_pitch = cuda_pitch(lower, op->inputs[1]),
        .weight_pitch = cuda_pitch(lower, op->outputs[0]),
        .updates = op->outputs[1] != IR_NONE,
        .tokens = block_tokens(lower, slices),
    };
    launch_shape shape = {
        .grid = {slices, divide_up((uint64_t)lower->rows, (uint64_t)constants.tokens)},
        .traffic.weight_bytes = (uint64_t)op->vectors[STREAM_MATRIX]->size * sizeof(float)};
    weigh_streams_arguments arguments = {
        .step = lower->step,
        .streams = lower_input(lower, op->inputs[0]),
        .branch = lower_input(lower, op->inputs[1]),
        .earlier_weights = lower_input(lower, op->inputs[2]),
        .matrix = lower_weight(op->stored_vectors[STREAM_MATRIX]),
        .terms = lower_weight(op->stored_vectors[STREAM_TERMS]),
        .counters = lower_counters(lower, shape.grid[1]),
        .iterations = streams->iterations,
        .norm_epsilon = streams->norm_epsilon,
        .epsilon = streams->epsilon,
    };
    arguments.weights = lower_output(lower, op->outputs[0]);
    arguments.updated = lower_output(lower, op->outputs[1]);
    arguments.partials = lower_temporary(
        lower, "partials", (uint64_t)lower->rows * slices * PARTIAL_SUMS * sizeof(float));
    launch_weigh_streams(lower, shape, constants, arguments);
}

void cuda_lower_join_streams(lowering *lower, const ir_op *op)
{
    join_streams_constants constants = {
        .count = op->as.streams.count,
        .size = lower_width(lower, op->outputs[0]),
        .pitch = cuda_pitch(lower, op->inputs[0]),
        .result_pitch = cuda_pitch(lower, op->outputs[0]),
        .weight_pitch = cuda_pitch(lower, op->inputs[1]),
        .starts_norm = op->outputs[IR_EPILOGUE] != IR_NONE,
    };
    launch_join_streams(lower, cuda_row_shape(lower, constants.size), constants,
                        (join_streams_arguments){
                            .step = lower->step,
                            .streams = lower_input(lower, op->inputs[0]),
                            .weights = lower_input(lower, op->inputs[1]),
                            .norm = cuda_norm_output(lower, op),
                        });
}
