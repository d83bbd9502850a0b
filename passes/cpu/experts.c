/* A mixture of experts on the CPU: pairs of a row and an expert are sorted by expert, so that each
 * expert's matrices are read once for a block of rows. */
#include "passes/cpu/launch.h"

typedef struct {
    const ir_op *op;
    int top_k;
    uint64_t max_pairs;
    operand choices;
    operand pairs;
    operand blocks;
} expert_layer;

void cpu_lower_route(lowering *lower, const ir_op *op)
{
    static const cpu_weighting weightings[] = {[ROUTE_SOFTMAX_OF_CHOSEN] = CPU_SOFTMAX_OF_CHOSEN,
                                               [ROUTE_SOFTMAX_OF_ALL] = CPU_SOFTMAX_OF_ALL,
                                               [ROUTE_SIGMOID_ON_INPUT] = CPU_SIGMOID};
    const plan_model *model = &lower->module->model;
    cpu_route_arguments arguments = {
        .experts = lower_width(lower, op->inputs[0]),
        .top_k = lower_width(lower, op->outputs[0]),
        .record_stride = (int)(model->moe_layers * model->experts_per_token),
        .weighting = weightings[op->weighting],
    };
    module_launch *launch = CPU_LAUNCH(lower, "route");
    CPU_READS(launch, rows, cpu_live_rows(lower));
    CPU_READS(launch, logits, lower_input(lower, op->inputs[0]));
    CPU_WRITES(launch, choices,
               lower_output(lower, op->outputs[0], arguments.top_k * sizeof(cpu_choice)));
    CPU_WRITES(launch, record, lower_routing_record(lower, op));
}

static void group_pairs(lowering *lower, expert_layer *layer)
{
    cpu_group_arguments arguments = {
        .experts = layer->op->matrices[0]->experts,
        .top_k = layer->top_k,
    };
    uint64_t max_blocks = layer->max_pairs / CPU_BLOCK_INPUTS + arguments.experts + 1;
    layer->pairs = lower_temporary(lower, "pairs", layer->max_pairs * sizeof(int));
    layer->blocks = lower_temporary(lower, "blocks", max_blocks * sizeof(cpu_block));
    module_launch *launch = CPU_LAUNCH(lower, "group");
    CPU_READS(launch, rows, cpu_live_rows(lower));
    CPU_READS(launch, choices, layer->choices);
    CPU_WRITES(launch, pairs, layer->pairs);
    CPU_WRITES(launch, blocks, layer->blocks);
    CPU_WRITES(launch, cursors, lower_temporary(lower, "cursors", arguments.experts * sizeof(int)));
}

static operand project(lowering *lower, const expert_layer *layer, const char *name,
                       const stored_weight *weight, operand input, int pairs_per_input)
{
    cpu_expert_linear_arguments arguments = {
        .matrix = cpu_matrix_of(weight),
        .pairs_per_input = pairs_per_input,
    };
    operand output =
        lower_temporary(lower, name, layer->max_pairs * arguments.matrix.rows * sizeof(float));
    module_launch *launch = CPU_LAUNCH(lower, "expert_linear");
    CPU_READS(launch, pairs, layer->pairs);
    CPU_READS(launch, blocks, layer->blocks);
    CPU_READS(launch, input, input);
    CPU_READS(launch, matrix.panels, lower_weight(weight));
    CPU_WRITES(launch, output, output);
    launch->traffic = lower_expert_traffic(lower, layer->op, stored_expert_bytes(weight));
    return output;
}

/* Yields an input for each pair, and leaves the layer with weights of 1. */
static operand weigh_inputs(lowering *lower, expert_layer *layer, operand input)
{
    cpu_weigh_arguments arguments = {
        .width = lower_width(lower, layer->op->inputs[0]),
        .top_k = layer->top_k,
    };
    operand output =
        lower_temporary(lower, "weighed", layer->max_pairs * arguments.width * sizeof(float));
    module_launch *launch = CPU_LAUNCH(lower, "weigh");
    CPU_READS(launch, rows, cpu_live_rows(lower));
    CPU_READS(launch, choices, layer->choices);
    CPU_READS(launch, input, input);
    CPU_WRITES(launch, output, output);
    layer->choices = lower_temporary(lower, "choices", layer->max_pairs * sizeof(cpu_choice));
    CPU_WRITES(launch, unit_choices, layer->choices);
    return output;
}

static void combine(lowering *lower, const expert_layer *layer, operand results)
{
    cpu_combine_arguments arguments = {
        .width = lower_width(lower, layer->op->outputs[0]),
        .top_k = layer->top_k,
    };
    module_launch *launch = CPU_LAUNCH(lower, "combine");
    CPU_READS(launch, rows, cpu_live_rows(lower));
    CPU_READS(launch, choices, layer->choices);
    CPU_READS(launch, input, results);
    CPU_WRITES(launch, output, cpu_float_output(lower, layer->op));
}

void cpu_lower_experts(lowering *lower, const ir_op *op)
{
    int top_k = lower_width(lower, op->inputs[1]);
    expert_layer layer = {
        .op = op,
        .top_k = top_k,
        .max_pairs = (uint64_t)lower->program->rows * top_k,
        .choices = lower_input(lower, op->inputs[1]),
    };
    group_pairs(lower, &layer);
    operand input = lower_input(lower, op->inputs[0]);
    int pairs_per_input = top_k;
    if (op->weighting == ROUTE_SIGMOID_ON_INPUT) {
        input = weigh_inputs(lower, &layer, input);
        pairs_per_input = 1;
    }
    operand gate = project(lower, &layer, "gate", op->stored_matrices[0], input, pairs_per_input);
    operand up = project(lower, &layer, "up", op->stored_matrices[1], input, pairs_per_input);
    cpu_launch_glu(lower, op->glu, top_k * op->matrices[0]->rows, gate, up, gate);
    combine(lower, &layer, project(lower, &layer, "down", op->stored_matrices[2], gate, 1));
}
