#include "passes/cuda/expert_cache.h"

#include "passes/cuda/router.h"
#include "passes/cuda/values.h"
#include "runtime/plan/movables.h"
#include "templates/common/modes.h"

enum {
    /* So many blocks fill the link. Each takes a multiprocessor from the kernels beside it. */
    FETCH_BLOCKS = 16,
    /* With fewer tokens for each expert, a layer runs too briefly to hide much of a copy. */
    LONG_PROMPT_PAIRS = 32,
};

static expert_cache_layout layout_of(const lowering *lower)
{
    return expert_cache_layout_of(lower->module->movables.items, lower->module->movables.count);
}

static uint32_t layer_of(const lowering *lower, const ir_op *op)
{
    return (uint32_t)op->as.experts.moe_layer - lower->module->share.first_moe_layer;
}

static operand in_cache(const lowering *lower, uint64_t offset)
{
    return lower_offset(lower_buffer_with_role(lower, PLAN_BUFFER_EXPERT_CACHE), offset);
}

static void lower_copies(lowering *lower, bool is_ahead)
{
    expert_cache_layout layout = layout_of(lower);
    launch_shape shape = {is_ahead ? "ahead" : NULL,
                          {FETCH_BLOCKS},
                          .use = is_ahead ? PLAN_USE_BESIDE : PLAN_USE_WITH_CACHE};
    launch_fetch_experts(lower, shape, (fetch_experts_constants){is_ahead},
                         (fetch_experts_arguments){
                             .cache = in_cache(lower, 0),
                             .layers = in_cache(lower, layout.layers),
                             .addresses = in_cache(lower, layout.addresses),
                             .copies = in_cache(lower, layout.copies),
                         });
}

void cuda_fetch_experts(lowering *lower, const ir_op *op)
{
    if (ir_is_draft_role(lower->function->role))
        return;
    expert_cache_layout layout = layout_of(lower);
    bool is_prompt = lower->program->kind == PLAN_PROGRAM_PREFILL;
    int long_rows = LONG_PROMPT_PAIRS * ir_routed_experts(op) / op->as.experts.rule.top_k;
    bool may_be_long =
        is_prompt && lower->rows >= long_rows && layer_of(lower, op) + 1 < layout.layer_count;
    launch_shape shape = {.grid = {divide_up((uint64_t)lower->rows, ASSIGN_TOKENS)},
                          .use = PLAN_USE_WITH_CACHE};
    launch_assign_slots(lower, shape, (assign_slots_constants){cuda_top_k(lower, op)},
                        (assign_slots_arguments){
                            .step = lower->step,
                            .router = cuda_router_data(lower, op),
                            .terms = cuda_routing_terms(op),
                            .counters = lower_counters(lower, (uint64_t)ir_stored_experts(op) + 1),
                            .cache = in_cache(lower, 0),
                            .layers = in_cache(lower, layout.layers),
                            .addresses = in_cache(lower, layout.addresses),
                            .copies = in_cache(lower, layout.copies),
                            .slots = in_cache(lower, layout.slots),
                            .layer = (int)layer_of(lower, op),
                            .first_expert = op->matrices[0]->first_expert,
                            .is_prompt = is_prompt,
                            .long_rows = may_be_long ? long_rows : INT32_MAX,
                        });
    lower_copies(lower, false);
    if (may_be_long)
        lower_copies(lower, true);
}

operand cuda_expert_addresses(const lowering *lower, const ir_op *op, plan_movable_kind matrix)
{
    if (ir_is_draft_role(lower->function->role))
        return (operand){0};
    expert_cache_layout layout = layout_of(lower);
    return in_cache(lower, expert_cache_addresses(&layout, matrix, layer_of(lower, op)));
}
