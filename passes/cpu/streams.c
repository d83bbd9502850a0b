/* The operations on several streams that are no plain row kernels, on the CPU. */
#include "passes/cpu/launch.h"

void cpu_lower_weigh_streams(lowering *lower, const ir_op *op)
{
    const ir_streams *streams = &op->as.streams;
    cpu_weigh_streams_arguments arguments = {
        .width = lower_width(lower, op->inputs[0]),
        .weights = lower_width(lower, op->outputs[0]),
        .count = streams->count,
        .iterations = streams->iterations,
        .norm_epsilon = streams->norm_epsilon,
        .epsilon = streams->epsilon,
    };
    module_launch *launch = CPU_LAUNCH(lower, "weigh_streams");
    CPU_READS(launch, rows, lower->step);
    CPU_READS(launch, streams, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, matrix, lower_weight(op->stored_vectors[STREAM_MATRIX]));
    CPU_READS(launch, terms, lower_weight(op->stored_vectors[STREAM_TERMS]));
    CPU_WRITES(launch, output, lower_output(lower, op->outputs[0]));
    launch->traffic.weight_bytes = (uint64_t)op->vectors[STREAM_MATRIX]->size * sizeof(float);
}

/* It is a row kernel that also takes the width of the weights. */
void cpu_lower_join_streams(lowering *lower, const ir_op *op)
{
    row_arguments arguments = lower_row_arguments(lower, op);
    arguments.numbers[arguments.number_count++] = lower_width(lower, op->inputs[1]);
    cpu_launch_row_kernel(lower, op->code, &arguments);
}
