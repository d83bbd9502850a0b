#include "passes/cuda/router.h"

#include "passes/cuda/parts.h"
#include "passes/cuda/tiling/fitted.h"
#include "passes/cuda/tiling/strips.h"
#include "passes/cuda/tiling/tiles.h"
#include "passes/cuda/values.h"
#include "templates/common/modes.h"

enum {
    /* With more strips, adding and ranking the sums takes longer than a launch does. */
    MOST_SUMMED_STRIPS = 9,
    /* A warp of the matvec has registers for so many of the router's operands. */
    MOST_WARP_OPERANDS = 4,
    /* Beside the sums of so many K warps, that takes more than the usual registers. */
    CROWDING_K_WARPS = 12,
    /* Beside those of more than this many, it would spill even then. */
    MOST_K_WARPS = 16,
};

static int strips_of(const ir_op *router)
{
    return (int)router->stored_matrices[0]->units;
}

static const ir_op *end_of_ops(const lowering *lower)
{
    return lower->function->ops.items + lower->function->ops.count;
}

static bool is_read_only_by(const lowering *lower, const ir_op *router, const ir_op *experts)
{
    for (int slot = 0; slot < IR_SLOTS; slot++) {
        ir_id result = router->outputs[slot];
        if (result != IR_NONE && ir_only_reader(lower->function, result) != experts)
            return false;
    }
    return true;
}

/* For one row of Qwen3-30B-A3B-NVFP4, whose output projection leaves some multiprocessors without a
 * block, gate and up lose more by starting directly after it than the router's launch takes. */
static bool needs_launch_between(const lowering *lower, const ir_op *product)
{
    const stored_weight *weight = product->stored_matrices[0];
    return lower->rows == 1 && has_nibbles(stored_format(weight)) &&
           weight->units < (uint64_t)lower->module->options.target->multiprocessors;
}

/* Gives the router that `product` could run, or NULL. The router and its experts must come next. */
static const ir_op *router_after(const lowering *lower, const ir_op *product)
{
    if (end_of_ops(lower) - product < 3 || product->code != IR_LINEAR)
        return NULL;
    const ir_op *router = product + 1;
    const ir_op *experts = product + 2;
    if ((router->code != IR_LINEAR && router->code != IR_LINEARS) || experts->code != IR_EXPERTS)
        return NULL;
    ir_id gate = experts->inputs[EXPERTS_SHARED_GATE];
    bool makes_all = ir_writer(lower->function, experts->inputs[1]) == router &&
                     (gate == IR_NONE || ir_writer(lower->function, gate) == router);
    bool suits = router->inputs[0] == product->outputs[IR_EPILOGUE] &&
                 router->inputs[IR_EPILOGUE] == IR_NONE &&
                 stored_format(router->stored_matrices[0]) == FORMAT_BF16 &&
                 strips_of(router) <= MOST_SUMMED_STRIPS && !needs_launch_between(lower, product);
    return makes_all && suits && is_read_only_by(lower, router, experts) ? router : NULL;
}

static void clear_next_sums(lowering *lower, const ir_op *op, matvec_constants *constants,
                            matvec_arguments *arguments)
{
    const ir_op *next = op + 1;
    while (next < end_of_ops(lower) && !cuda_is_dense(next))
        next++;
    const ir_op *router = router_after(lower, next);
    if (!router)
        return;
    constants->cleared_sums = lower->rows * strips_of(router) * STRIP_ROWS;
    arguments->cleared_sums = lower->values[router->outputs[0]].sums =
        lower_temporary(lower, "router_sums",
                        ROUTER_SUM_PLACE((uint64_t)constants->cleared_sums) * sizeof(uint64_t));
}

/* Gives the registers that a thread needs for the router too, or 0 if there are not enough. */
static int registers_with_router(const matvec_constants *constants, const ir_op *router)
{
    weight_stream_constants stream = constants->weight_stream;
    int rounds = parts_of(strips_of(router), constants->row_warps * stream.k_warps);
    if (rounds * constants->row_warps > MOST_WARP_OPERANDS)
        return 0;
    if (stream.k_warps < CROWDING_K_WARPS)
        return stream.registers;
    bool can_have_more = constants->row_warps == 1 && stream.k_warps <= MOST_K_WARPS;
    return can_have_more ? MOEC_MAX(stream.registers, MANY_K_WARPS_REGISTERS) : 0;
}

void cuda_add_router_work(lowering *lower, const ir_op *op, matvec_constants *constants,
                          matvec_arguments *arguments, plan_traffic *traffic)
{
    clear_next_sums(lower, op, constants, arguments);
    const ir_op *router = router_after(lower, op);
    if (!router)
        return;
    placed_value *results = &lower->values[router->outputs[0]];
    int registers = registers_with_router(constants, router);
    if (results->sums.kind == OPERAND_NONE || registers == 0)
        return;
    results->is_summed = true;
    constants->weight_stream.registers = registers;
    constants->router_strips = strips_of(router);
    arguments->router = (router_sums){lower_weight(router->stored_matrices[0]), results->sums};
    traffic->weight_bytes += needed_bytes(router->stored_matrices[0]);
}

bool cuda_router_is_summed(const lowering *lower, const ir_op *op)
{
    return lower->values[op->outputs[0]].is_summed;
}

static const ir_op *summed_router(const lowering *lower, const ir_op *experts)
{
    const ir_op *router = ir_writer(lower->function, experts->inputs[1]);
    return cuda_router_is_summed(lower, router) ? router : NULL;
}

static router_rows summed_rows(const lowering *lower, const ir_op *router, ir_id result)
{
    if (result == IR_NONE)
        return (router_rows){{0}};
    uint64_t row = 0;
    for (int i = 0; router->outputs[i] != result; i++)
        row += (uint64_t)ir_joined_rows(router->matrices[i]);
    const stored_weight *weight = router->stored_matrices[0];
    return (router_rows){
        lower_offset(lower->values[router->outputs[0]].sums,
                     ROUTER_SUM_PLACE(row) * sizeof(uint64_t)),
        lower_offset(lower_weight(weight), row / STRIP_ROWS * weight->unit_bytes),
    };
}

router_data cuda_router_data(const lowering *lower, const ir_op *op)
{
    ir_id logits = op->inputs[1];
    ir_id gate = op->inputs[EXPERTS_SHARED_GATE];
    const ir_op *router = summed_router(lower, op);
    if (!router)
        return (router_data){{lower_input(lower, logits)}, {lower_input(lower, gate)}};
    return (router_data){summed_rows(lower, router, logits), summed_rows(lower, router, gate),
                         cuda_value_as_input(lower, router->inputs[0])};
}

/* The usual rules rank the logits themselves, and read nothing else. */
static int weighting_of(const ir_op *op)
{
    const ir_routing_rule *rule = &op->as.experts.rule;
    if (op->vectors[ROUTING_BIAS] || op->vectors[ROUTING_EXPERT_SCALES] || rule->groups > 0 ||
        rule->scale != 1)
        return WEIGH_BY_RULE;
    if (rule->score == SCORE_SOFTMAX)
        return rule->normalised ? WEIGH_SOFTMAX_OF_CHOSEN : WEIGH_SOFTMAX_OF_ALL;
    return rule->score == SCORE_SIGMOID && !rule->normalised ? WEIGH_SIGMOID : WEIGH_BY_RULE;
}

top_k_constants cuda_top_k(const lowering *lower, const ir_op *op)
{
    static const int scorings[] = {[SCORE_SOFTMAX] = SCORING_SOFTMAX,
                                   [SCORE_SIGMOID] = SCORING_SIGMOID,
                                   [SCORE_ROOT_OF_SOFTPLUS] = SCORING_ROOT_OF_SOFTPLUS};
    const ir_routing_rule *rule = &op->as.experts.rule;
    top_k_constants constants = {
        .experts = ir_routed_experts(op),
        .top_k = ir_pairs_per_token(op),
        .shared = op->as.experts.shared,
        .local_experts = ir_stored_experts(op),
        .logit_pitch = cuda_pitch(lower, op->inputs[1]),
        .shared_gate_pitch = cuda_pitch(lower, op->inputs[EXPERTS_SHARED_GATE]),
        .weighting = weighting_of(op),
        .weighs_input = rule->weighs_input,
        .scoring = scorings[rule->score],
        .normalised = rule->normalised,
        .groups = rule->groups,
        .top_groups = rule->top_groups,
    };
    const ir_op *router = summed_router(lower, op);
    if (router) {
        constants.summed_width = cuda_pitch(lower, router->inputs[0]);
        constants.logit_pitch = strips_of(router) * STRIP_ROWS;
        constants.shared_gate_pitch = constants.shared_gate_pitch > 0 ? constants.logit_pitch : 0;
    }
    return constants;
}

routing_terms cuda_routing_terms(const ir_op *op)
{
    return (routing_terms){.bias = lower_weight(op->stored_vectors[ROUTING_BIAS]),
                           .expert_scales = lower_weight(op->stored_vectors[ROUTING_EXPERT_SCALES]),
                           .scale = op->as.experts.rule.scale};
}
