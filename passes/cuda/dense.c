/* Dense matrices: streamed for a few tokens, tiled for more. */
#include "passes/cuda/parts.h"
#include "passes/cuda/persistent.h"
#include "passes/cuda/quantise.h"
#include "passes/cuda/router.h"
#include "passes/cuda/tiling/strips.h"
#include "passes/cuda/values.h"
#include "passes/lower/inputs.h"
#include "templates/common/modes.h"

bool cuda_is_dense(const ir_op *op)
{
    return op->code == IR_LINEAR || op->code == IR_LINEARS || op->code == IR_LINEAR_GLU ||
           op->code == IR_QKV || op->code == IR_QKV_PRODUCTS || op->code == IR_GROUP_LINEAR;
}

typedef struct {
    const char *role;
    const stored_weight *weight;
    int parts; /* The products of an IR_GROUP_LINEAR, or 1. */
    int source;
    operand step;
    bool may_split;
    matrix_input input;
    product_epilogue output;
    ir_input quantised;            /* What has been made of the input. */
    placed_value *heads_to_finish; /* Its results, if attend_decode.cu alone reads them. */
} dense_product;

static product_epilogue qkv_epilogue(lowering *lower, const ir_op *op)
{
    const ir_state *cache = lower_state(lower, op);
    return (product_epilogue){
        {EPILOGUE_QKV, lower_width(lower, op->outputs[0]), cache->type.width, cache->heads,
         lower_cache_kind(lower, op)},
        {
            .rounded = lower_output(lower, op->outputs[0]),
            .cache = lower_state_place(lower, op).rows,
            .angles = lower_input(lower, op->inputs[1]),
        },
    };
}

/* Beside the error of FP8 activations, that of BF16 products is nothing. */
static product_epilogue head_products_epilogue(lowering *lower, const ir_op *op)
{
    int width = lower_width(lower, op->outputs[0]);
    placed_value *products = &lower->values[op->outputs[0]];
    const ir_op *finishing = ir_only_reader(lower->function, op->outputs[0]);
    int head_size = op->as.qkv.head_size;
    int turned = 2 * lower_width(lower, finishing->inputs[1]);
    bool is_usual = !op->matrices[3] && head_size <= 2 * HEAD_LANES * THREAD_COLUMNS &&
                    (turned == 0 || turned == head_size);
    cuda_place_joined_results(lower, op, 3);
    products->is_rounded = is_usual && lower->program->kind == PLAN_PROGRAM_PREFILL &&
                           lower->module->options.target->warpgroups &&
                           cuda_dense_quantises(lower, op);
    if (!products->is_rounded)
        return cuda_float_epilogue(lower, op);
    products->rows = lower_temporary(lower, "qkv_products",
                                     (uint64_t)lower->rows * (uint64_t)width * sizeof(uint16_t));
    return (product_epilogue){{EPILOGUE_ROUNDED, width}, {.rounded = products->rows}};
}

static product_epilogue epilogue_of(lowering *lower, const ir_op *op)
{
    switch (op->code) {
    case IR_QKV:
        return qkv_epilogue(lower, op);
    case IR_QKV_PRODUCTS:
        return head_products_epilogue(lower, op);
    case IR_LINEARS:
        cuda_place_joined_results(lower, op, 1);
        return cuda_float_epilogue(lower, op);
    case IR_LINEAR_GLU:
        return cuda_glu_epilogue(op->as.glu, op->matrices[0], lower_output(lower, op->outputs[0]));
    default:
        return cuda_float_epilogue(lower, op);
    }
}

static const char *role_in_model(const lowering *lower, const ir_op *op)
{
    if (op->code == IR_QKV || op->code == IR_QKV_PRODUCTS)
        return "qkv";
    if (op->code == IR_LINEAR_GLU)
        return "up";
    const ir_op *reader = ir_only_reader(lower->function, op->outputs[0]);
    if (reader && reader->code == IR_RECUR)
        return reader->inputs[RECUR_ROWS] == op->outputs[0] ? "in" : "decay";
    if (reader && reader->code == IR_PICK)
        return "logits";
    if (cuda_makes_logits(lower, op))
        return lower->function->role == IR_HEAD ? "logits" : "router";
    ir_opcode source = ir_writer(lower->function, op->inputs[0])->code;
    if (source == IR_ATTEND || source == IR_FINISH_AND_ATTEND || source == IR_RECUR ||
        source == IR_HEAD_LINEAR || source == IR_ATTEND_CHOSEN)
        return "out";
    if (source != IR_LINEAR_GLU && source != IR_GLU)
        return "linear";
    return reader && reader->code == IR_EXPERTS ? "shared_down" : "down";
}

/* A kernel's name says what it does, for profiles and for --tune. Nothing else depends on it. */
static const char *role_of(const lowering *lower, const ir_op *op)
{
    const char *role = role_in_model(lower, op);
    if (!ir_is_draft_role(lower->function->role))
        return role;
    const char *joined = arena_format(&lower->module->graph.arena, "draft_%s", role);
    return joined ? joined : role;
}

/* Split-K suits the narrow matrix at a branch's end, whose sum a row kernel finishes anyway. */
static bool ends_a_branch(const lowering *lower, const ir_op *op)
{
    const ir_op *reader = ir_only_reader(lower->function, op->outputs[0]);
    return op->code == IR_LINEAR &&
           (op->outputs[IR_EPILOGUE] != IR_NONE || (reader && reader->code == IR_ALL_REDUCE));
}

static dense_product describe(lowering *lower, const ir_op *op)
{
    dense_product product = {
        .role = role_of(lower, op),
        .weight = op->stored_matrices[0],
        .parts = 1,
        .source = SOURCE_STEP_ROWS,
        .step = lower->step,
        .may_split = ends_a_branch(lower, op),
        .input = cuda_value_as_input(lower, op->inputs[0]),
        .output = epilogue_of(lower, op),
    };
    if (op->code == IR_QKV_PRODUCTS && !op->matrices[3] &&
        ir_only_reader(lower->function, op->outputs[0])->code == IR_FINISH_AND_ATTEND)
        product.heads_to_finish = &lower->values[op->outputs[0]];
    if (op->code == IR_SELECT_LINEAR) {
        product.source = SOURCE_HEAD_ROWS;
        product.step = lower_buffer(PLAN_BUFFER_STEP);
        product.input =
            cuda_matrix_input(lower_state_place(lower, op), lower_state(lower, op)->type);
    }
    return product;
}

static launch_shape shape_of(const dense_product *product, uint64_t x, uint64_t y)
{
    uint64_t bytes = needed_bytes(product->weight) * (uint64_t)product->parts;
    return (launch_shape){product->role, {x, y}, {.weight_bytes = bytes}};
}

static matvec_constants choose_matvec(lowering *lower, const dense_product *product,
                                      const matrix_shape *shape)
{
    stream_tiling tiling = tile_matvec(shape);
    matvec_constants constants = {
        .epilogue = product->output.constants,
        .weight_stream = tiling.stream,
        .tokens = shape->tokens,
        .source = product->source,
        .normed = product->input.squares.kind != OPERAND_NONE,
        .strips = shape->strips,
        .row_warps = tiling.row_warps,
        .parts = product->parts,
    };
    cuda_override(lower, &matvec_template, product->role, &constants);
    return constants;
}

static void lower_as_matvec(lowering *lower, const ir_op *op, const dense_product *product,
                            const matrix_shape *shape)
{
    matvec_constants constants = choose_matvec(lower, product, shape);
    uint64_t blocks = divide_up((uint64_t)constants.strips, (uint64_t)constants.row_warps);
    launch_shape launch = shape_of(product, blocks, (uint64_t)product->parts);
    matvec_arguments arguments = {
        .step = product->step,
        .weights = lower_weight(product->weight),
        .input = product->input,
        .output = product->output.arguments,
    };
    cuda_add_router_work(lower, op, &constants, &arguments, &launch.traffic);
    launch_matvec(lower, launch, constants, arguments);
}

static gemm_arguments gemm_arguments_of(const dense_product *product)
{
    return (gemm_arguments){
        .step = product->step,
        .weights = lower_weight(product->weight),
        .input = product->input,
        .output = product->output.arguments,
        .given_scale = product->quantised.scale,
    };
}

static void launch_dense_gemm(lowering *lower, const dense_product *product,
                              gemm_constants constants)
{
    uint64_t token_blocks =
        divide_up((uint64_t)lower->rows, (uint64_t)gemm_block_tokens(&constants));
    launch_shape shape = shape_of(product, token_blocks, gemm_strip_blocks(&constants));
    shape.grid[2] = (uint64_t)constants.splits * (uint64_t)product->parts;
    constants.parts = product->parts;
    constants.epilogue = product->output.constants;
    launch_gemm(lower, shape, constants, gemm_arguments_of(product));
}

static bool may_split(const dense_product *product)
{
    return product->may_split && product->quantised.format == INPUT_16_BITS;
}

/* Says whether combine.cu can write what the product would, even if it ends no branch. */
static bool has_addable_results(const dense_product *product)
{
    epilogue_constants output = product->output.constants;
    bool is_plain = output.kind == EPILOGUE_FLOATS && product->source == SOURCE_STEP_ROWS &&
                    product->parts == 1 && output.width == padded_width(output.width);
    return may_split(product) || (is_plain && product->quantised.format == INPUT_16_BITS);
}

/* Gives the product that writes each split's results to a row of its own. */
static dense_product in_splits(lowering *lower, const kernel_template *template,
                               const dense_product *product, int splits)
{
    dense_product split = *product;
    if (splits <= 1)
        return split;
    if (!has_addable_results(product))
        lower_fail(lower, MOEC_BAD_ARGUMENT,
                   "%s_%s cannot be split: that takes a 16-bit input and a result that is summed",
                   template->name, product->role);
    int width = product->output.constants.width;
    uint64_t floats = (uint64_t)lower->rows * (uint64_t)splits * (uint64_t)width;
    split.output =
        (product_epilogue){{EPILOGUE_FLOATS, width},
                           {.floats = lower_temporary(lower, "splits", floats * sizeof(float))}};
    return split;
}

static void add_up_splits(lowering *lower, const dense_product *product, const dense_product *split,
                          int splits, bool hands_over_early)
{
    operand results = split->output.arguments.floats;
    if (splits > 1 && product->heads_to_finish)
        *product->heads_to_finish = (placed_value){.rows = results, .splits = splits};
    else if (splits > 1)
        cuda_launch_combine(lower, (launch_shape){"splits", .hands_over_early = hands_over_early},
                            (combine_constants){.top_k = splits}, results, (operand){0},
                            &product->output);
}

static void lower_as_gemm(lowering *lower, const dense_product *product, const matrix_shape *shape)
{
    gemm_constants constants = tile_dense_gemm(shape, may_split(product));
    constants.source = product->source;
    constants.normed = product->input.squares.kind != OPERAND_NONE;
    constants.quantised = product->quantised.format != INPUT_16_BITS;
    cuda_override(lower, &gemm_template, product->role, &constants);
    dense_product split = in_splits(lower, &gemm_template, product, constants.splits);
    launch_dense_gemm(lower, &split, constants);
    add_up_splits(lower, product, &split, constants.splits, false);
}

static bool has_whole_strips(const dense_product *product)
{
    return product->output.constants.width % STRIP_ROWS == 0;
}

static void lower_as_persistent(lowering *lower, const dense_product *product,
                                const matrix_shape *shape)
{
    gemm_persistent_constants constants = tile_dense_persistent(
        shape, product->quantised.format != INPUT_16_BITS, has_addable_results(product));
    constants.jobs.source = product->source;
    constants.jobs.normed = product->input.squares.kind != OPERAND_NONE;
    constants.jobs.quantised = cuda_quantise_mode(product->quantised.format);
    cuda_override(lower, &gemm_persistent_template, product->role, &constants);
    dense_product split =
        in_splits(lower, &gemm_persistent_template, product, constants.jobs.splits);
    constants.epilogue = split.output.constants;
    gemm_arguments arguments = gemm_arguments_of(&split);
    cuda_launch_persistent(lower, shape_of(product, 0, 0), constants, &arguments,
                           parts_of(shape->tokens, persistent_job_tokens(&constants)),
                           (operand){0});
    add_up_splits(lower, product, &split, constants.jobs.splits, true);
}

static void quantise_input(lowering *lower, dense_product *product)
{
    const ir_matrix *const *matrices = product->weight->matrices;
    product->quantised = shared_input(matrices, IR_MAX_MATRICES);
    if (lower->module->options.target->warpgroups)
        product->quantised = cuda_persistent_input(product->quantised);
    quantisation work = {product->quantised, product->input, matrices[0]->columns, 1};
    product->input = cuda_quantise(lower, product->role, &work);
    product->role = cuda_quantised_role(lower, product->quantised.format, product->role);
}

/* Whoever tunes gemm.cu for this product by hand keeps that kernel. */
static bool takes_narrow_jobs(const lowering *lower, const dense_product *product,
                              const matrix_shape *shape)
{
    return product->quantised.format == INPUT_16_BITS && prefers_narrow_persistent(shape) &&
           !cuda_is_tuned(lower, &gemm_template, product->role);
}

static bool takes_persistent(const lowering *lower, const dense_product *product,
                             const matrix_shape *shape, bool varies)
{
    bool is_preferred =
        takes_narrow_jobs(lower, product, shape) ||
        (prefers_persistent(shape) && !(may_split(product) && prefers_splits(shape)));
    bool is_possible =
        has_whole_strips(product) && suits_persistent(shape) && shape->tokens > MATVEC_MAX_TOKENS;
    return is_possible && is_preferred != varies;
}

void cuda_lower_dense(lowering *lower, const ir_op *op)
{
    if (cuda_router_is_summed(lower, op))
        return;
    dense_product product = describe(lower, op);
    matrix_shape shape = matrix_shape_of(lower, product.weight, lower->rows);
    bool quantises = cuda_dense_quantises(lower, op);
    if (quantises)
        quantise_input(lower, &product);
    bool streams = !quantises && matvec_takes(shape.target, shape.tokens, shape.tiles);
    bool has_sketch = streams && op->code == IR_SELECT_LINEAR && module_has_sketch(lower->module);
    /* A sketched head follows the full one's tiles to give its bits, and tuning does not time it.
     */
    if (has_sketch)
        shape.variant = 0;
    bool varies = shape.variant == VARIANT_OTHER_KERNEL && !quantises;
    if (has_sketch && lower->program->kind == PLAN_PROGRAM_SKETCHED_HEAD)
        cuda_lower_sketched(lower, op, choose_matvec(lower, &product, &shape), product.input,
                            product.output.arguments);
    else if (has_sketch || (streams && !varies))
        lower_as_matvec(lower, op, &product, &shape);
    else if (takes_persistent(lower, &product, &shape, varies))
        lower_as_persistent(lower, &product, &shape);
    else
        lower_as_gemm(lower, &product, &shape);
}

void cuda_lower_group_linear(lowering *lower, const ir_op *op)
{
    const ir_matrix *matrix = op->matrices[0];
    if (matrix->columns % TILE_COLUMNS != 0 || matrix->rows % STRIP_ROWS != 0)
        lower_fail(lower, MOEC_UNSUPPORTED,
                   "%s takes groups of %d to %d: CUDA targets need multiples of %d and %d; "
                   "--target cpu takes any",
                   matrix->name, matrix->columns, matrix->rows, TILE_COLUMNS, STRIP_ROWS);
    dense_product product = {
        .role = "groups",
        .weight = op->stored_matrices[0],
        .parts = matrix->experts,
        .source = SOURCE_STEP_ROWS,
        .step = lower->step,
        .input = cuda_value_as_input(lower, op->inputs[0]),
        .output = {{EPILOGUE_FLOATS, matrix->rows},
                   {.floats = lower_output(lower, op->outputs[0])}},
    };
    /* Each product is tiled for its share of the card. */
    moec_target share = *lower->module->options.target;
    share.multiprocessors = MOEC_MAX(share.multiprocessors / product.parts, 1);
    matrix_shape shape = matrix_shape_of(lower, product.weight, lower->rows);
    shape.target = &share;
    if (matvec_takes(shape.target, shape.tokens, shape.tiles))
        lower_as_matvec(lower, op, &product, &shape);
    else
        lower_as_gemm(lower, &product, &shape);
}
