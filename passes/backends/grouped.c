/* For many tokens: they are grouped by expert, so that each expert is read and widened once a tile.
 * Four launches: route, gate and up, down, combine. Three backends: gemm.cu with mma.sync, gemm.cu
 * with wgmma, and gemm_persistent.cu. */
#include <math.h>

#include "passes/backends/backend.h"
#include "passes/cuda/persistent.h"
#include "passes/cuda/values.h"
#include "passes/strips.h"
#include "templates/modes.h"

typedef enum {
    PRODUCTS_MMA,
    PRODUCTS_WGMMA,
    PRODUCTS_PERSISTENT,
} product_kind;

typedef struct {
    const char *role;
    const stored_weight *weight;
    int tile_tokens;
    union {
        gemm_constants gemm;
        gemm_persistent_constants persistent;
    };
} expert_product;

typedef struct {
    product_kind kind;
    expert_product up;
    expert_product down;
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
    return estimate(problem, 0.95, 0.72 * problem->target->teraflops);
}

static double persistent_microseconds(const moe_problem *problem)
{
    return estimate(problem, 0.65, 1.02 * problem->target->teraflops);
}

/* Tokens enough for nearly every expert, if routing is uniform. */
static int busy_expert_tokens(const lowering *lower, const ir_op *op)
{
    double mean = (double)lower->program->rows * op->top_k / ir_routed_experts(op);
    return MOEC_MIN(lower->program->rows, (int)ceil(mean + 2 * sqrt(mean)));
}

static expert_product plan_product(lowering *lower, const ir_op *op, product_kind kind, bool is_up)
{
    expert_product product = {is_up ? "experts_up" : "experts_down",
                              op->stored_matrices[is_up ? 0 : 2]};
    matrix_shape shape = matrix_shape_of(lower, product.weight, busy_expert_tokens(lower, op));
    if (kind == PRODUCTS_PERSISTENT) {
        product.persistent = tile_expert_persistent(&shape);
        cuda_override(lower, &gemm_persistent_template, product.role, &product.persistent);
        product.tile_tokens = persistent_job_tokens(&product.persistent);
    } else {
        product.gemm = tile_expert_gemm(&shape, kind == PRODUCTS_WGMMA);
        cuda_override(lower, &gemm_template, product.role, &product.gemm);
        product.tile_tokens = gemm_block_tokens(&product.gemm);
    }
    return product;
}

static grouping plan_grouping(lowering *lower, const ir_op *op, product_kind kind)
{
    grouping groups = {kind, plan_product(lower, op, kind, true),
                       plan_product(lower, op, kind, false)};
    uint64_t tile_tokens = (uint64_t)groups.up.tile_tokens;
    if (groups.up.tile_tokens != groups.down.tile_tokens)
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
                 (route_constants){cuda_top_k(op), groups->up.tile_tokens},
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
                     .first_expert = op->matrices[0]->first_expert,
                 });
}

static void lower_product(lowering *lower, const ir_op *op, const grouping *groups, bool is_up,
                          matrix_input input, product_output output)
{
    const expert_product *product = is_up ? &groups->up : &groups->down;
    int source = is_up ? SOURCE_EXPERT_TOKENS : SOURCE_EXPERT_PAIRS;
    bool weighs_input = is_up && op->weighting == ROUTE_SIGMOID_ON_INPUT;
    launch_shape shape = {
        product->role,
        .traffic = lower_expert_traffic(lower, op, needed_bytes(product->weight)),
    };
    gemm_arguments arguments = {
        .step = lower_buffer(PLAN_BUFFER_STEP),
        .weights = lower_weight(product->weight),
        .tiles = groups->tiles,
        .pairs = groups->pairs,
        .input = input,
        .output = output.arguments,
        .pair_weights = weighs_input ? groups->weights : (operand){0},
    };
    if (groups->kind == PRODUCTS_PERSISTENT) {
        gemm_persistent_constants constants = product->persistent;
        constants.output = output.constants;
        constants.jobs.source = source;
        constants.jobs.normed = is_up;
        constants.jobs.top_k = op->top_k;
        constants.jobs.weighs_input = weighs_input;
        cuda_launch_persistent(lower, shape, constants, &arguments, (int)groups->tile_count);
        return;
    }
    gemm_constants constants = product->gemm;
    constants.output = output.constants;
    constants.source = source;
    constants.normed = is_up;
    constants.top_k = op->top_k;
    constants.weighs_input = weighs_input;
    shape.grid[0] = gemm_strip_blocks(&constants);
    shape.grid[1] = groups->tile_count;
    launch_gemm(lower, shape, constants, arguments);
}

static void lower_layer(lowering *lower, const ir_op *op, product_kind kind)
{
    uint64_t pairs = (uint64_t)lower->program->rows * (uint64_t)op->top_k;
    int width = padded_width(op->matrices[2]->rows);
    grouping groups = plan_grouping(lower, op, kind);
    operand activations = lower_temporary(lower, "activations", pairs * cuda_glu_row_bytes(op));
    operand results = lower_temporary(lower, "results", pairs * (uint64_t)width * sizeof(float));
    lower_route(lower, op, &groups);
    lower_product(lower, op, &groups, true, cuda_matrix_input(lower, op->inputs[0]),
                  cuda_glu_output(op, activations));
    lower_product(lower, op, &groups, false, (matrix_input){.rows = activations},
                  (product_output){{OUTPUT_FLOATS, width}, {.floats = results}});
    launch_combine(lower, cuda_row_shape(lower, width),
                   (combine_constants){width, op->top_k, op->weighting != ROUTE_SIGMOID_ON_INPUT,
                                       op->matrices[0]->experts < ir_routed_experts(op)},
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
    lower_layer(lower, op, PRODUCTS_MMA);
}

static void lower_wgmma(lowering *lower, const ir_op *op)
{
    lower_layer(lower, op, PRODUCTS_WGMMA);
}

static void lower_persistent(lowering *lower, const ir_op *op)
{
    lower_layer(lower, op, PRODUCTS_PERSISTENT);
}

const moe_backend grouped_backend = {"grouped", LAYOUT_STRIPS, why_not_grouped,
                                     grouped_microseconds, lower_grouped};
const moe_backend wgmma_backend = {"wgmma", LAYOUT_STRIPS, why_not_wgmma, wgmma_microseconds,
                                   lower_wgmma};
const moe_backend persistent_backend = {"persistent", LAYOUT_STRIPS, why_not_wgmma,
                                        persistent_microseconds, lower_persistent};
