/* For many tokens: they are grouped by expert, so that each expert is read and dequantised once a
 * tile. Four launches: route, gate and up, down, combine. Three backends: gemm.cu with mma.sync,
 * gemm.cu with wgmma, and gemm_persistent.cu. */
#include <math.h>

#include "passes/backends/grouped.h"
#include "passes/cuda/expert_cache.h"
#include "passes/cuda/persistent.h"
#include "passes/cuda/quantise.h"
#include "passes/cuda/router.h"
#include "passes/cuda/tiling/fitted.h"
#include "passes/cuda/tiling/strips.h"
#include "passes/cuda/values.h"
#include "passes/lower/inputs.h"
#include "templates/common/modes.h"
#include "templates/quantise/quantised_layout.h"

enum {
    /* L2 is asked for so many blocks of columns of every multiprocessor's first job as the
     * launch starts. They fill half of an H100's L2. */
    EARLY_BLOCKS = 6,
    ROUTE_PREFETCH_BLOCKS = 128,
    L2_LINE_BYTES = 128,
};

typedef struct {
    const char *role;
    const stored_weight *weight;
    ir_input input; /* At 16 bits unless this backend quantises it. */
    int source;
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
    bool up_requantises; /* Whether it quantises the down product's input itself. */
    uint64_t tile_count;
    operand tiles;
    operand pairs;
    operand weights;
    operand finished_jobs; /* It exists if the down product follows the tiles of gate and up. */
} grouping;

const char *grouped_why_not(const moe_problem *problem)
{
    if (target_is_cpu(problem->target))
        return "it needs a CUDA target";
    if (problem->rule.top_k > 32)
        return "a token has more than 32 experts";
    if (problem->rule.groups > 32)
        return "the routing rule has more than 32 groups";
    return NULL;
}

static const char *why_not_wgmma(const moe_problem *problem)
{
    return problem->target->warpgroups ? grouped_why_not(problem) : "wgmma needs sm_90";
}

/* Reading and multiplying overlap, though not fully. Activations and results are written and read
 * again. Results count as FP32, and the speeds of backends that pass BF16 make up for that. */
double grouped_estimate(const moe_problem *problem, product_speed speed)
{
    double teraflops = speed.rate * problem->target->teraflops;
    double bytes = moe_distinct_experts(problem) * moe_expert_bytes(problem);
    double passed = moe_pairs(problem) * (4.0 * problem->intermediate + 8.0 * problem->hidden);
    double bandwidth = problem->target->gigabytes_per_second * 1e3;
    double launches = problem->tokens <= ROUTE_WARPS ? GROUPED_COSTS.few_tokens_launch_microseconds
                                                     : GROUPED_COSTS.launch_microseconds;
    return launches + passed / bandwidth +
           hypot(bytes / (speed.read_share * bandwidth),
                 moe_operations(problem) / (teraflops * 1e6));
}

static double grouped_microseconds(const moe_problem *problem)
{
    return grouped_estimate(problem, GROUPED_COSTS.mma);
}

static double wgmma_microseconds(const moe_problem *problem)
{
    return grouped_estimate(problem, GROUPED_COSTS.wgmma);
}

static double persistent_microseconds(const moe_problem *problem)
{
    double bits = weight_format_bits(problem->format);
    return grouped_estimate(problem, bits >= 16  ? GROUPED_COSTS.persistent_16_bits
                                     : bits >= 8 ? GROUPED_COSTS.persistent_8_bits
                                                 : GROUPED_COSTS.persistent_4_bits);
}

/* Tokens enough for nearly every expert, if routing is uniform. */
static int busy_expert_tokens(const lowering *lower, const ir_op *op)
{
    double mean = (double)lower->rows * op->as.experts.rule.top_k / ir_routed_experts(op);
    return MOEC_MIN(lower->rows, (int)ceil(mean + 2 * sqrt(mean)));
}

/* Constants that --tune gives without WARPGROUPS are meant for the usual jobs. */
static expert_jobs choose_jobs(const lowering *lower, const ir_op *op)
{
    const kernel_template *kernel = &gemm_persistent_template;
    bool is_tuned = (cuda_is_tuned(lower, kernel, "experts_up") ||
                     cuda_is_tuned(lower, kernel, "experts_down")) &&
                    !cuda_overrides(lower, kernel, "experts_up", "WARPGROUPS") &&
                    !cuda_overrides(lower, kernel, "experts_down", "WARPGROUPS");
    bool has_codes = has_nibbles(stored_format(op->stored_matrices[0])) &&
                     has_nibbles(stored_format(op->stored_matrices[2]));
    return has_codes && !is_tuned ? JOBS_OF_NIBBLES : JOBS_USUAL;
}

static expert_product plan_product(lowering *lower, const ir_op *op, product_kind kind,
                                   bool quantises, bool is_up)
{
    expert_product product = {is_up ? "experts_up" : "experts_down",
                              op->stored_matrices[is_up ? 0 : 2],
                              .source = is_up ? SOURCE_EXPERT_TOKENS : SOURCE_EXPERT_PAIRS};
    if (quantises) {
        product.input = shared_input(product.weight->matrices, IR_MAX_MATRICES);
        if (product.weight->shared[0])
            product.input = ir_join_inputs(product.input, shared_input(product.weight->shared, 2));
        product.role = cuda_quantised_role(lower, product.input.format, product.role);
    }
    matrix_shape shape = matrix_shape_of(lower, product.weight, busy_expert_tokens(lower, op));
    if (kind == PRODUCTS_PERSISTENT) {
        /* Where the down product is one block of FP8, the widest job leaves ptxas too few
         * registers. */
        if (quantises && op->matrices[2]->columns <= 2 * TILE_COLUMNS)
            shape.variant = MOEC_MAX(shape.variant, 1);
        product.persistent =
            tile_expert_persistent(&shape, quantises ? JOBS_QUANTISED : choose_jobs(lower, op));
        if (quantises)
            product.persistent.jobs.read_once =
                shape.tokens <= persistent_job_tokens(&product.persistent);
        product.persistent.jobs.early_blocks = quantises && !is_up ? EARLY_BLOCKS : 0;
        cuda_override(lower, &gemm_persistent_template, product.role, &product.persistent);
        product.tile_tokens = persistent_job_tokens(&product.persistent);
    } else {
        product.gemm =
            tile_expert_gemm(&shape, kind == PRODUCTS_WGMMA, lower->rows <= GROUP_TOKENS);
        cuda_override(lower, &gemm_template, product.role, &product.gemm);
        product.tile_tokens = gemm_block_tokens(&product.gemm);
        product.gemm.has_few_rows = lower->rows <= FEW_EXPERT_ROWS;
    }
    return product;
}

static grouping plan_grouping(lowering *lower, const ir_op *op, product_kind kind, bool quantises)
{
    grouping groups = {kind, plan_product(lower, op, kind, quantises, true),
                       plan_product(lower, op, kind, quantises, false)};
    uint64_t tile_tokens = (uint64_t)groups.up.tile_tokens;
    if (groups.up.tile_tokens != groups.down.tile_tokens)
        lower_fail(lower, MOEC_BAD_ARGUMENT, "an expert's two kernels must take as many tokens");
    uint64_t rows = (uint64_t)lower->rows;
    uint64_t experts = (uint64_t)ir_stored_experts(op);
    uint64_t pairs = rows * (uint64_t)ir_pairs_per_token(op);
    /* At worst, as many experts as can be have one pair in their last tile. */
    uint64_t busy = MOEC_MIN(experts, pairs);
    groups.tile_count =
        MOEC_MIN(busy + (pairs - busy) / tile_tokens, busy * divide_up(rows, tile_tokens));
    groups.tiles = lower_temporary(lower, "tiles", groups.tile_count * EXPERT_TILE_BYTES);
    groups.pairs = lower_temporary(lower, "pairs", experts * rows * sizeof(int32_t));
    groups.weights = lower_temporary(lower, "weights", pairs * sizeof(float));
    return groups;
}

/* With a few rows, the launch's further blocks prefetch the first token's gate and up. */
static int route_prefetch_bytes(const lowering *lower, const ir_op *op, const grouping *groups)
{
    const moec_target *target = lower->module->options.target;
    if (lower->rows > ROUTE_WARPS || !target->warpgroups)
        return 0;
    double bytes = ROUTE_PREFETCH_MICROSECONDS * target->gigabytes_per_second * 1e3;
    uint64_t of_expert = MOEC_MIN((uint64_t)bytes / (uint64_t)op->as.experts.rule.top_k,
                                  stored_expert_bytes(groups->up.weight));
    return (int)(of_expert / ROUTE_PREFETCH_BLOCKS / L2_LINE_BYTES * L2_LINE_BYTES);
}

static void lower_route(lowering *lower, const ir_op *op, const grouping *groups)
{
    int experts = ir_stored_experts(op);
    route_constants constants = {
        .top_k = cuda_top_k(lower, op),
        .tile_tokens = groups->up.tile_tokens,
        .one_block = lower->rows <= ROUTE_WARPS,
        .tile_grain = groups->up.tile_tokens,
        .skips_cache_only = lower->serves_only_the_head,
        .prefetch_bytes = route_prefetch_bytes(lower, op, groups),
    };
    if (groups->kind == PRODUCTS_PERSISTENT && groups->up.input.format == INPUT_16_BITS)
        constants.tile_grain = groups->up.persistent.jobs.width_grain * GROUP_TOKENS;
    uint64_t blocks = divide_up((uint64_t)lower->rows, ROUTE_WARPS) +
                      (constants.prefetch_bytes > 0 ? ROUTE_PREFETCH_BLOCKS : 0);
    cuda_fetch_experts(lower, op);
    launch_route(
        lower, (launch_shape){.grid = {blocks}}, constants,
        (route_arguments){
            .step = lower->step,
            .router = cuda_router_data(lower, op),
            .terms = cuda_routing_terms(op),
            .weights = groups->weights,
            .pairs = groups->pairs,
            .tiles = groups->tiles,
            .finished_jobs = groups->finished_jobs,
            .counters = lower_counters(lower, (uint64_t)experts + 1),
            .routing = lower_routing_record(lower, lower->routing, op->as.experts.moe_layer),
            .matrix = lower_weight(groups->up.weight),
            .expert_addresses = cuda_expert_addresses(lower, op, PLAN_MOVABLE_UP),
            .expert_bytes = (int)stored_expert_bytes(groups->up.weight),
            .routing_pitch = lower_routing_pitch(lower),
            .capacity = lower->rows,
            .tile_count = (int)groups->tile_count,
            .first_expert = op->matrices[0]->first_expert,
        });
}

/* Call this only if no launch will come between gate and up and the down product. */
static void let_down_follow(lowering *lower, grouping *groups)
{
    if (groups->kind == PRODUCTS_PERSISTENT)
        groups->finished_jobs =
            lower_temporary(lower, "finished_jobs", groups->tile_count * sizeof(uint32_t));
}

/* Routing has ended before gate and up start if there is a launch between them, and that does not
 * hand over early. */
static void set_early_start(const lowering *lower, const grouping *groups, bool is_up,
                            jobs_constants *jobs)
{
    bool down_follows = groups->finished_jobs.kind != OPERAND_NONE;
    bool has_launch_between = jobs->normed || jobs->quantised;
    jobs->has_early_tiles = !is_up || (has_launch_between && !lower->hands_over_early);
    jobs->reports_tiles = is_up && down_follows;
    jobs->awaited_jobs = !is_up && down_follows ? persistent_jobs(&groups->up.persistent, 1) : 0;
}

static void lower_product(lowering *lower, const ir_op *op, const grouping *groups, bool is_up,
                          matrix_input input, product_epilogue output)
{
    const expert_product *product = is_up ? &groups->up : &groups->down;
    bool quantised = product->input.format != INPUT_16_BITS;
    bool normed = input.squares.kind != OPERAND_NONE;
    bool weighs_input = is_up && !quantised && op->as.experts.rule.weighs_input;
    launch_shape shape = {
        product->role,
        .traffic = lower_expert_traffic(op, needed_bytes(product->weight)),
    };
    gemm_arguments arguments = {
        .step = lower->step,
        .weights = lower_weight(product->weight),
        .expert_addresses =
            cuda_expert_addresses(lower, op, is_up ? PLAN_MOVABLE_UP : PLAN_MOVABLE_DOWN),
        .tiles = groups->tiles,
        .pairs = groups->pairs,
        .input = input,
        .output = output.arguments,
        .pair_weights = weighs_input ? groups->weights : (operand){0},
        .given_scale = product->input.scale,
    };
    if (groups->kind == PRODUCTS_PERSISTENT) {
        gemm_persistent_constants constants = product->persistent;
        constants.epilogue = output.constants;
        constants.jobs.source = product->source;
        constants.jobs.normed = normed;
        constants.jobs.quantised = cuda_quantise_mode(product->input.format);
        constants.jobs.top_k = ir_pairs_per_token(op);
        constants.jobs.weighs_input = weighs_input;
        if (is_up && groups->up_requantises) {
            constants.jobs.requantises = cuda_quantise_mode(groups->down.input.format);
            arguments.given_scale = groups->down.input.scale;
        }
        set_early_start(lower, groups, is_up, &constants.jobs);
        cuda_launch_persistent(lower, shape, constants, &arguments, (int)groups->tile_count,
                               groups->finished_jobs);
        return;
    }
    gemm_constants constants = product->gemm;
    constants.epilogue = output.constants;
    constants.source = product->source;
    constants.normed = normed;
    constants.quantised = quantised;
    constants.top_k = ir_pairs_per_token(op);
    constants.weighs_input = weighs_input;
    shape.grid[0] = gemm_strip_blocks(&constants);
    shape.grid[1] = groups->tile_count;
    launch_gemm(lower, shape, constants, arguments);
}

static void lower_down(lowering *lower, const ir_op *op, const grouping *groups,
                       matrix_input activations)
{
    uint64_t pairs = (uint64_t)lower->rows * (uint64_t)ir_pairs_per_token(op);
    int width = padded_width(op->matrices[2]->rows);
    /* With so many tokens, FP32 results would be a tenth of the layer's traffic. */
    bool rounded = groups->kind == PRODUCTS_PERSISTENT;
    uint64_t row_bytes = (uint64_t)width * (rounded ? sizeof(uint16_t) : sizeof(float));
    operand results = lower_temporary(lower, "results", pairs * row_bytes);
    lower_product(lower, op, groups, false, activations,
                  rounded ? (product_epilogue){{EPILOGUE_ROUNDED, width}, {.rounded = results}}
                          : (product_epilogue){{EPILOGUE_FLOATS, width}, {.floats = results}});
    product_epilogue epilogue = cuda_float_epilogue(lower, op);
    combine_constants constants = {.top_k = ir_pairs_per_token(op),
                                   .weighs = !op->as.experts.rule.weighs_input,
                                   .skips = op->matrices[0]->experts < ir_routed_experts(op),
                                   .rounded = rounded,
                                   .skips_cache_only = lower->serves_only_the_head};
    cuda_launch_combine(lower, (launch_shape){0}, constants, results, groups->weights, &epilogue);
}

static void lower_layer(lowering *lower, const ir_op *op, product_kind kind)
{
    grouping groups = plan_grouping(lower, op, kind, false);
    operand activations = cuda_expert_activations(lower, op);
    let_down_follow(lower, &groups);
    lower_route(lower, op, &groups);
    lower_product(lower, op, &groups, true, cuda_value_as_input(lower, op->inputs[0]),
                  cuda_glu_epilogue(op->as.experts.glu, op->matrices[0], activations));
    lower_down(lower, op, &groups, (matrix_input){.rows = activations});
}

/* A weight that multiplies an expert's input must do so before a given scale cuts that off. */
static matrix_input quantise_tokens(lowering *lower, const ir_op *op, grouping *groups)
{
    quantisation tokens = {groups->up.input, cuda_value_as_input(lower, op->inputs[0]),
                           op->matrices[0]->columns, 1, .is_older = true};
    if (op->as.experts.rule.weighs_input) {
        tokens.token_rows = ir_pairs_per_token(op);
        tokens.pair_weights = groups->weights;
        groups->up.source = SOURCE_EXPERT_PAIRS;
    }
    return cuda_quantise(lower, "experts_up", &tokens);
}

/* A job of gate and up makes one block of columns, so a scale that it finds is that block's. */
static void plan_persistent_inputs(const ir_op *op, grouping *groups)
{
    ir_input *middle = &groups->down.input;
    groups->up.input = cuda_persistent_input(groups->up.input);
    groups->up_requantises = op->as.experts.glu.activation != ACTIVATION_SQUARED_RELU &&
                             padded_width(op->matrices[0]->rows) % BLOCK_COLUMNS == 0;
    if (!groups->up_requantises)
        *middle = cuda_persistent_input(*middle);
    else if (middle->format == INPUT_FP8_BY_TOKEN)
        middle->format = INPUT_FP8_BY_BLOCK;
}

void grouped_lower_quantised(lowering *lower, const ir_op *op, product_kind kind)
{
    grouping groups = plan_grouping(lower, op, kind, true);
    if (kind == PRODUCTS_PERSISTENT)
        plan_persistent_inputs(op, &groups);
    quantisation middle = {
        groups.down.input, {{0}}, op->matrices[2]->columns, ir_pairs_per_token(op)};
    middle.input.rows = groups.up_requantises ? cuda_quantised_rows(lower, &middle)
                                              : cuda_expert_activations(lower, op);
    if (groups.up_requantises)
        let_down_follow(lower, &groups);
    lower_route(lower, op, &groups);
    matrix_input tokens = quantise_tokens(lower, op, &groups);
    lower_product(lower, op, &groups, true, tokens,
                  cuda_glu_epilogue(op->as.experts.glu, op->matrices[0], middle.input.rows));
    lower_down(lower, op, &groups,
               groups.up_requantises ? middle.input
                                     : cuda_quantise(lower, "experts_down", &middle));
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

const moe_backend grouped_backend = {"grouped", grouped_why_not, grouped_microseconds,
                                     lower_grouped};
const moe_backend wgmma_backend = {"wgmma", why_not_wgmma, wgmma_microseconds, lower_wgmma};
const moe_backend persistent_backend = {"persistent", why_not_wgmma, persistent_microseconds,
                                        lower_persistent};
