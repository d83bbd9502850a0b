/* What the backends and their cost models share. */
#include "passes/lower/backend.h"

#include <math.h>

#include "passes/lower/inputs.h"

static const char *why_experts_keep_16_bits(const module_options *options, const ir_op *op)
{
    const char *reason = why_input_keeps_16_bits(options, op->matrices, 2);
    if (!reason &&
        (op->matrices[0]->format == WEIGHT_NVFP4) != (op->matrices[2]->format == WEIGHT_NVFP4))
        return "the experts' matrices differ in format";
    return reason ? reason : why_input_keeps_16_bits(options, op->matrices + 2, 1);
}

int rows_of_experts(const moec_module *module, const ir_op *op, int bucket_rows)
{
    bool has_batch = op->inputs[2] != IR_NONE;
    return bucket_rows *
           (has_batch ? (int)split_size(&module->options.split, PLAN_AXIS_REPLICA) : 1);
}

moe_problem moe_problem_of(const moec_module *module, const ir_op *op, int tokens)
{
    const ir_matrix *gate = op->matrices[0];
    return (moe_problem){
        .target = module->options.target,
        .tokens = tokens,
        .experts = ir_routed_experts(op),
        .rule = op->as.experts.rule,
        .hidden = gate->columns,
        .intermediate = gate->rows,
        .shared = op->as.experts.shared,
        .matrices = op->as.experts.glu.activation == ACTIVATION_SQUARED_RELU ? 2 : 3,
        .format = gate->format,
        .keeps_16_bits = why_experts_keep_16_bits(&module->options, op),
    };
}

double moe_distinct_experts(const moe_problem *problem)
{
    double missed = 1 - (double)problem->rule.top_k / problem->experts;
    double unrelated =
        problem->has_drafts ? 1 + CHAIN_EXPERTS_OF_DRAFT * (problem->tokens - 1) : problem->tokens;
    return problem->shared + problem->experts * (1 - pow(missed, unrelated));
}

double moe_expert_bytes(const moe_problem *problem)
{
    double bytes_per_weight = weight_format_bits(problem->format) / 8;
    return (double)problem->matrices * problem->hidden * problem->intermediate * bytes_per_weight;
}

/* The host never learns a draft model's experts, so its launches declare the bytes of as many as
 * uniform routing would choose. */
static void lower_draft_experts(lowering *lower, const ir_op *op)
{
    module_program *program = lower->program;
    size_t first = program->launches.count;
    lower->draft_routing_pitch = op->as.experts.rule.top_k;
    lower->routing = lower_temporary(
        lower, "routing", (uint64_t)lower->rows * lower->draft_routing_pitch * sizeof(int32_t));
    program->draft_backend->lower(lower, op);
    lower->draft_routing_pitch = 0;
    moe_problem problem = moe_problem_of(lower->module, op, lower->rows);
    double routed = moe_distinct_experts(&problem) - problem.shared;
    for (size_t i = first; i < program->launches.count; i++) {
        plan_traffic *traffic = &program->launches.items[i].traffic;
        *traffic = (plan_traffic){traffic->weight_bytes +
                                  (uint64_t)(routed * (double)traffic->expert_bytes)};
    }
}

/* To a backend, the rows of all replicas are a step of a larger bucket. */
void lower_experts(lowering *lower, const ir_op *op)
{
    if (ir_is_draft_role(lower->function->role)) {
        lower_draft_experts(lower, op);
        return;
    }
    const moe_backend *backend = module_choice(lower->module, lower->program, op)->backend;
    const placed_value *batch = &lower->values[op->inputs[2]];
    operand own_step = lower->step;
    operand own_routing = lower->routing;
    if (op->inputs[2] != IR_NONE) {
        lower->rows = rows_of_experts(lower->module, op, lower->program->rows);
        lower->step = batch->rows;
        lower->routing = batch->routing;
    }
    backend->lower(lower, op);
    lower->rows = lower->program->rows;
    lower->step = own_step;
    lower->routing = own_routing;
}
