/* For many tokens: they are grouped by expert, so that each expert is read and widened once a tile.
 * Four launches: route, gate and up, down, combine. Two backends, which multiply with mma.sync and
 * with wgmma. */
#include <math.h>

#include "passes/backends/backend.h"
#include "passes/cuda/tiles.h"
#include "passes/cuda/values.h"
#include "passes/strips.h"
#include "templates/modes.h"

typedef struct {
    gemm_constants up;
    gemm_constants down;
    uint64_t tile_count;
    operand tiles;
    operand pairs;
    operand weights;
} grouping;

static const char *why_not_grouped(const moe_problem *problem)
{
    if (target_is_cpu(problem->target))
        return "it needs a CUDA target";
    if (problem->top_k > 32)
        return "a token has more than 32 experts";
    return NULL;
}

static const char *why_not_wgmma(const moe_problem *problem)
{
    return problem->target->warpgroups ? why_not_grouped(problem) : "wgmma needs sm_90";
}

/* Reading and multiplying overlap, though not fully. */
static double estimate(const moe_problem *problem, double read_share, double teraflops)
{
    double bytes = moe_distinct_experts(problem) * moe_expert_bytes(problem);
    double operations =
        6.0 * problem->tokens * problem->top_k * problem->hidden * problem->intermediate;
    double reading = bytes / (read_share * problem->target->gigabytes_per_second * 1e3);
    return 14 + hypot(reading, operations / (teraflops * 1e6));
}

static double grouped_microseconds(const moe_problem *problem)
{
    return estimate(problem, 0.97, 0.53 * problem->target->teraflops);
}

static double wgmma_microseconds(const moe_problem *problem)
{
    return estimate(problem, 0.95, 0.8 * problem->target->teraflops);
}

/* Tokens enough for nearly every expert, if routing is uniform. */
static int busy_expert_tokens(const lowering *lower, const ir_op *op)
{
    double mean = (double)lower->program->rows * op->top_k / op->matrices[0]->experts;
    return MOEC_MIN(lower->program->rows, (int)ceil(mean + 2 * sqrt(mean)));
}

static grouping plan_grouping(lowering *lower, const ir_op *op, bool warpgroups)
{
    int tokens = busy_expert_tokens(lower, op);
    matrix_shape up = matrix_shape_of(lower, op->stored_matrices[0], tokens);
    matrix_shape down = matrix_shape_of(lower, op->stored_matrices[2], tokens);
    grouping groups = {tile_expert_gemm(&up, warpgroups), tile_expert_gemm(&down, warpgroups)};
    cuda_override(lower, &gemm_template, "experts_up", &groups.up);
    cuda_override(lower, &gemm_template, "experts_down", &groups.down);
    uint64_t tile_tokens = (uint64_t)gemm_block_tokens(&groups.up);
    if (tile_tokens != (uint64_t)gemm_block_tokens(&groups.down))
        lower_fail(lower, MOEC_BAD_ARGUMENT, "an expert's two kernels must take as many tokens");
    uint64_t rows = (uint64_t)lower->program->rows;
    uint64_t experts = (uint64_t)op->matrices[0]->experts;
    uint64_t pairs = rows * (uint64_t)op->top_k;
    /* At worst, as many experts as can be have one pair in their last tile. */
    uint64_t busy = MOEC_MIN(experts, pairs);
    groups.tile_count =
        MOEC_MIN(busy + (pairs - busy) / tile_tokens, busy * divide_up(rows, tile_tokens));
    groups.tiles = lower_temporary(lower, "tiles", groups.tile_count * EXPERT_TILE_BYTES);
    groups.pairs = lower_temporary(lower, "pairs", experts * rows * sizeof(int32_t));
    groups.weights = lower_temporary(lower, "weights", pairs * sizeof(float));
    return groups;
}

static void lower_route(lowering *lower, const ir_op *op, const grouping *groups)
{
    int experts = op->matrices[0]->experts;
    launch_route(lower,
                 (launch_shape){.grid = {divide_up((uint64_t)lower->program->rows, ROUTE_WARPS)}},
                 (route_constants){{experts, op->top_k}, gemm_block_tokens(&groups->up)},
                 (route_arguments){
                     .step = lower_buffer(PLAN_BUFFER_STEP),
                     .logits = lower_input(lower, op->inputs[1]),
                     .weights = groups->weights,
                     .pairs = groups->pairs,
                     .tiles = groups->tiles,
                     .counters = lower_counters(lower, (uint64_t)experts + 1),
                     .routing = lower_routing_record(lower, op),
                     .routing_pitch = (int)lower->module->model.moe_layers * op->top_k,
                     .capacity = lower->program->rows,
                     .tile_count = (int)groups->tile_count,
                 });
}

static void lower_product(lowering *lower, const ir_op *op, const grouping *groups, bool is_up,
                          matrix_input input, product_output output)
{
    const stored_weight *weight = op->stored_matrices[is_up ? 0 : 2];
    gemm_constants constants = is_up ? groups->up : groups->down;
    constants.output = output.constants;
    constants.source = is_up ? SOURCE_EXPERT_TOKENS : SOURCE_EXPERT_PAIRS;
    constants.normed = is_up;
    constants.top_k = op->top_k;
    launch_shape shape = {
        is_up ? "experts_up" : "experts_down",
        {gemm_strip_blocks(&constants), groups->tile_count},
        lower_expert_traffic(lower, op, needed_bytes(weight)),
    };
    launch_gemm(lower, shape, constants,
                (gemm_arguments){
                    .step = lower_buffer(PLAN_BUFFER_STEP),
                    .weights = lower_weight(weight),
                    .tiles = groups->tiles,
                    .pairs = groups->pairs,
                    .input = input,
                    .output = output.arguments,
                });
}

static void lower_layer(lowering *lower, const ir_op *op, bool warpgroups)
{
    uint64_t pairs = (uint64_t)lower->program->rows * (uint64_t)op->top_k;
    int width = padded_width(op->matrices[2]->rows);
    grouping groups = plan_grouping(lower, op, warpgroups);
    operand activations = lower_temporary(lower, "activations", pairs * cuda_glu_row_bytes(op));
    operand results = lower_temporary(lower, "results", pairs * (uint64_t)width * sizeof(float));
    lower_route(lower, op, &groups);
    lower_product(lower, op, &groups, true, cuda_matrix_input(lower, op->inputs[0]),
                  cuda_glu_output(op, activations));
    lower_product(lower, op, &groups, false, (matrix_input){.rows = activations},
                  (product_output){{OUTPUT_FLOATS, width}, {.floats = results}});
    launch_combine(lower, cuda_row_shape(lower, width), (combine_constants){width, op->top_k},
                   (combine_arguments){
                       .step = lower_buffer(PLAN_BUFFER_STEP),
                       .results = results,
                       .weights = groups.weights,
                       .residual = lower_input(lower, op->inputs[2]),
                       .norm = cuda_norm_output(lower, op),
                   });
}

static void lower_grouped(lowering *lower, const ir_op *op)
{
    lower_layer(lower, op, false);
}

static void lower_wgmma(lowering *lower, const ir_op *op)
{
    lower_layer(lower, op, true);
}

const moe_backend grouped_backend = {"grouped", LAYOUT_STRIPS, why_not_grouped,
                                     grouped_microseconds, lower_grouped};
const moe_backend wgmma_backend = {"wgmma", LAYOUT_STRIPS, why_not_wgmma, wgmma_microseconds,
                                   lower_wgmma};
