/* For a few tokens: each streams its own experts, in two launches that do the routing as they go.
 */
#include <math.h>

#include "passes/backends/costs.h"
#include "passes/cuda/expert_cache.h"
#include "passes/cuda/router.h"
#include "passes/cuda/tiling/strips.h"
#include "passes/cuda/tiling/tiles.h"
#include "passes/cuda/values.h"
#include "passes/lower/backend.h"

static const char *why_not(const moe_problem *problem)
{
    if (target_is_cpu(problem->target))
        return "it needs a CUDA target";
    if (moe_pairs_per_token(problem) > 12)
        return "a token has more than 12 experts";
    if (problem->rule.groups > 0)
        return "every warp would have to rank the routing rule's groups";
    if (!stream_input_fits(problem->target, moe_pairs_per_token(problem),
                           tile_count(problem->intermediate)) ||
        !stream_input_fits(problem->target, 1, tile_count(problem->hidden)))
        return "a token's activations do not fit in shared memory";
    return NULL;
}

static double microseconds(const moe_problem *problem)
{
    double distinct = moe_distinct_experts(problem);
    double repeats = moe_pairs(problem) - distinct;
    double bytes = (distinct + STREAM_COSTS.repeat_share * repeats) * moe_expert_bytes(problem);
    double ranking = STREAM_COSTS.ranking_microseconds * moe_pairs(problem) * problem->rule.top_k;
    double reading =
        bytes / (STREAM_COSTS.read_share * problem->target->gigabytes_per_second * 1e3);
    double codes = problem->format == WEIGHT_BF16 ? 0 : moe_operations(problem) / 2;
    double dequantising =
        codes / (STREAM_COSTS.codes_per_microsecond * problem->target->multiprocessors);
    return STREAM_COSTS.launch_microseconds +
           STREAM_COSTS.token_microseconds * (problem->tokens - 1) + ranking +
           fmax(reading, dequantising);
}

static void lower_up(lowering *lower, const ir_op *op, operand activations)
{
    const stored_weight *weight = op->stored_matrices[0];
    matrix_shape shape = matrix_shape_of(lower, weight, lower->rows);
    stream_tiling tiling = tile_experts_up(&shape, ir_pairs_per_token(op));
    product_epilogue output = cuda_glu_epilogue(op->as.experts.glu, op->matrices[0], activations);
    matrix_input input = cuda_value_as_input(lower, op->inputs[0]);
    experts_up_constants constants = {
        .epilogue = output.constants,
        .top_k = cuda_top_k(lower, op),
        .weight_stream = tiling.stream,
        .strips = shape.strips,
        .row_warps = tiling.row_warps,
        .normed = input.squares.kind != OPERAND_NONE,
    };
    cuda_override(lower, &experts_up_template, NULL, &constants);
    launch_shape launch = {
        .grid = {(uint64_t)shape.tokens, (uint64_t)ir_pairs_per_token(op),
                 divide_up(weight->units, (uint64_t)constants.row_warps)},
        .traffic = lower_expert_traffic(op, needed_bytes(weight)),
    };
    launch_experts_up(lower, launch, constants,
                      (experts_up_arguments){
                          .step = lower->step,
                          .weights = lower_weight(weight),
                          .expert_addresses = cuda_expert_addresses(lower, op, PLAN_MOVABLE_UP),
                          .router = cuda_router_data(lower, op),
                          .terms = cuda_routing_terms(op),
                          .input = input,
                          .output = output.arguments,
                          .first_expert = op->matrices[0]->first_expert,
                      });
}

static void lower_down(lowering *lower, const ir_op *op, operand activations)
{
    const stored_weight *weight = op->stored_matrices[2];
    matrix_shape shape = matrix_shape_of(lower, weight, lower->rows);
    product_epilogue output = cuda_float_epilogue(lower, op);
    experts_down_constants constants = {
        .epilogue = output.constants,
        .top_k = cuda_top_k(lower, op),
        .weight_stream = tile_experts_down(&shape, ir_pairs_per_token(op)).stream,
        .strips = shape.strips,
    };
    cuda_override(lower, &experts_down_template, NULL, &constants);
    launch_shape launch = {
        .grid = {(uint64_t)shape.tokens, weight->units},
        .traffic = lower_expert_traffic(op, needed_bytes(weight)),
    };
    launch_experts_down(
        lower, launch, constants,
        (experts_down_arguments){
            .step = lower->step,
            .weights = lower_weight(weight),
            .expert_addresses = cuda_expert_addresses(lower, op, PLAN_MOVABLE_DOWN),
            .router = cuda_router_data(lower, op),
            .terms = cuda_routing_terms(op),
            .activations = activations,
            .output = output.arguments,
            .routing = lower_routing_record(lower, lower->routing, op->as.experts.moe_layer),
            .routing_pitch = lower_routing_pitch(lower),
            .first_expert = op->matrices[0]->first_expert,
        });
}

static void lower_layer(lowering *lower, const ir_op *op)
{
    operand activations = cuda_expert_activations(lower, op);
    cuda_fetch_experts(lower, op);
    lower_up(lower, op, activations);
    lower_down(lower, op, activations);
}

const moe_backend stream_backend = {"stream", why_not, microseconds, lower_layer};
