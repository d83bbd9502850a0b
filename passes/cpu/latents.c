/* Latent attention and its indexer on the CPU. */
#include "passes/cpu/launch.h"

static cpu_rotated_end rotated_end_of(const ir_op *op)
{
    return (cpu_rotated_end){.size = op->as.latent.rotated, .adjacent = op->as.latent.adjacent};
}

void cpu_lower_head_linear(lowering *lower, const ir_op *op)
{
    const stored_weight *weight = op->stored_matrices[0];
    cpu_head_linear_arguments arguments = {.linear.matrix = cpu_matrix_of(weight),
                                           .end = rotated_end_of(op),
                                           .heads = weight->experts};
    module_launch *launch = CPU_LAUNCH(lower, "head_linear");
    CPU_READS(launch, linear.rows, lower->step);
    CPU_READS(launch, linear.input, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, linear.matrix.panels, lower_weight(weight));
    CPU_READS(launch, end.angles, lower_input(lower, op->inputs[1]));
    CPU_WRITES(launch, linear.output, lower_output(lower, op->outputs[0]));
    launch->traffic.weight_bytes = stored_expert_bytes(weight) * (uint64_t)weight->experts;
}

/* The kernel of an index key also takes a bias, after the arguments that both have. */
void cpu_lower_append_latent(lowering *lower, const ir_op *op)
{
    cpu_append_index_arguments arguments = {.key = {.end = rotated_end_of(op),
                                                    .cache = cpu_cache_of(lower, op),
                                                    .epsilon = op->as.latent.epsilon}};
    bool is_index = op->code == IR_APPEND_INDEX;
    const char *name = ir_opcode_name(op->code);
    module_launch *launch = lower_launch(lower, name, name, NULL, &arguments,
                                         is_index ? sizeof arguments : sizeof arguments.key);
    CPU_READS(launch, key.step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, key.x, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, key.weight, lower_weight(op->stored_vectors[0]));
    CPU_READS(launch, key.end.angles, lower_input(lower, op->inputs[1]));
    CPU_WRITES(launch, key.cache.pages, lower_state_place(lower, op).rows);
    if (is_index)
        CPU_READS(launch, bias, lower_weight(op->stored_vectors[1]));
}

void cpu_lower_attend_latent(lowering *lower, const ir_op *op)
{
    cpu_cache cache = cpu_cache_of(lower, op);
    cpu_attend_latent_arguments latent = {
        .plain = {.cache = cache,
                  .heads = lower_width(lower, op->inputs[0]) / cache.head_size,
                  .scale = op->as.latent.scale},
        .value_size = cache.head_size - op->as.latent.rotated,
    };
    cpu_attend_chosen_arguments arguments = {latent, .count = lower_width(lower, op->inputs[1])};
    bool is_sparse = arguments.count > 0;
    const char *name = is_sparse ? "attend_chosen" : "attend_latent";
    module_launch *launch = lower_launch(lower, name, name, NULL, &arguments,
                                         is_sparse ? sizeof arguments : sizeof latent);
    CPU_READS(launch, latent.plain.step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, latent.plain.page_tables, lower_buffer(PLAN_BUFFER_PAGE_TABLES));
    CPU_READS(launch, latent.plain.queries, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, latent.plain.cache.pages, lower_state_place(lower, op).rows);
    CPU_WRITES(launch, latent.plain.output, lower_output(lower, op->outputs[0]));
    if (is_sparse)
        CPU_READS(launch, chosen, lower_input(lower, op->inputs[1]));
    launch->most_keys = (uint32_t)arguments.count;
    launch->traffic = lower_cache_traffic(lower, op);
}

void cpu_lower_choose_keys(lowering *lower, const ir_op *op)
{
    cpu_choose_keys_arguments arguments = {
        .start = rotated_end_of(op),
        .cache = cpu_cache_of(lower, op),
        .heads = lower_width(lower, op->inputs[1]),
        .count = lower_width(lower, op->outputs[0]),
    };
    uint64_t column_bytes = (uint64_t)lower->rows * sizeof(float);
    module_launch *launch = CPU_LAUNCH(lower, "choose_keys");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, page_tables, lower_buffer(PLAN_BUFFER_PAGE_TABLES));
    CPU_READS(launch, queries, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, weights, lower_input(lower, op->inputs[1]));
    CPU_READS(launch, start.angles, lower_input(lower, op->inputs[2]));
    CPU_READS(launch, cache.pages, lower_state_place(lower, op).rows);
    CPU_WRITES(launch, turned,
               lower_temporary(lower, "queries", column_bytes * lower_width(lower, op->inputs[0])));
    CPU_WRITES(launch, scores,
               lower_temporary(lower, "key_scores", column_bytes * arguments.count));
    CPU_WRITES(launch, chosen, lower_output(lower, op->outputs[0]));
    launch->traffic = lower_cache_traffic(lower, op);
}
