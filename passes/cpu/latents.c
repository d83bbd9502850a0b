/* Latent attention on the CPU. The kernel for its heads' matrices also serves groups of heads. */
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

void cpu_lower_append_latent(lowering *lower, const ir_op *op)
{
    cpu_append_latent_arguments arguments = {.end = rotated_end_of(op),
                                             .cache = cpu_cache_of(lower, op),
                                             .epsilon = op->as.latent.epsilon};
    module_launch *launch = CPU_LAUNCH(lower, "append_latent");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, x, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, weight, lower_weight(op->stored_vectors[0]));
    CPU_READS(launch, end.angles, lower_input(lower, op->inputs[1]));
    CPU_WRITES(launch, cache.pages, lower_state_place(lower, op).rows);
}

void cpu_lower_attend_latent(lowering *lower, const ir_op *op)
{
    cpu_cache cache = cpu_cache_of(lower, op);
    cpu_attend_latent_arguments arguments = {
        .plain = {.cache = cache,
                  .heads = lower_width(lower, op->inputs[0]) / cache.head_size,
                  .scale = op->as.latent.scale},
        .value_size = cache.head_size - op->as.latent.rotated,
    };
    module_launch *launch = CPU_LAUNCH(lower, "attend_latent");
    CPU_READS(launch, plain.step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, plain.page_tables, lower_buffer(PLAN_BUFFER_PAGE_TABLES));
    CPU_READS(launch, plain.queries, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, plain.cache.pages, lower_state_place(lower, op).rows);
    CPU_WRITES(launch, plain.output, lower_output(lower, op->outputs[0]));
    launch->traffic = lower_cache_traffic(lower, op);
}
