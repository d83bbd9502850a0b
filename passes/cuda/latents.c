/* Latent attention, and the matrices that take each head to the latents and back. */
#include "passes/cuda/parts.h"
#include "passes/cuda/tiling/strips.h"
#include "templates/common/modes.h"

enum {
    /* A warp has registers for a strip of so many columns, or for its part of such a latent. */
    MAX_COLUMNS = 512,
    MAX_ROTATED = 128,
    MAX_STAGED_TOKENS = 64,
    MAX_STAGES = 4,
    ROW_PADDING_BYTES = 16,
    THREE_TILES_BYTES = 144 << 10,
};

static rotated_end_constants rotated_end_of(const ir_op *op)
{
    return (rotated_end_constants){op->as.latent.rotated, op->as.latent.adjacent};
}

void cuda_lower_head_linear(lowering *lower, const ir_op *op)
{
    const ir_matrix *matrix = op->matrices[0];
    const stored_weight *weight = op->stored_matrices[0];
    if (matrix->columns % TILE_COLUMNS != 0 || matrix->columns > MAX_COLUMNS ||
        matrix->rows % TILE_COLUMNS != 0)
        lower_fail(lower, MOEC_UNSUPPORTED,
                   "%s takes heads of %d to %d: CUDA targets need multiples of %d, from at most "
                   "%d; --target cpu takes any",
                   matrix->name, matrix->columns, matrix->rows, TILE_COLUMNS, MAX_COLUMNS);
    bool is_few = lower->rows <= MAX_STAGED_TOKENS;
    head_linear_constants constants = {
        .rotated_end = rotated_end_of(op),
        .heads = matrix->experts,
        .rows = matrix->rows,
        .tiles = tile_count(matrix->columns),
        .input_pitch = cuda_pitch(lower, op->inputs[0]),
        .float_input = lower_type(lower, op->inputs[0]).element == IR_F32,
        .warps = is_few ? 4 : 8,
        .tokens = is_few ? QUERY_TILE : MAX_STAGED_TOKENS,
    };
    const char *role = op->inputs[1] != IR_NONE ? "queries" : "values";
    cuda_override(lower, &head_linear_template, role, &constants);
    launch_shape shape = {role,
                          {divide_up((uint64_t)lower->rows, (uint64_t)constants.tokens),
                           divide_up(weight->units, (uint64_t)constants.warps),
                           (uint64_t)matrix->experts},
                          {.weight_bytes = needed_bytes(weight) * (uint64_t)matrix->experts}};
    launch_head_linear(lower, shape, constants,
                       (head_linear_arguments){
                           .step = lower->step,
                           .weights = lower_weight(weight),
                           .input = lower_input(lower, op->inputs[0]),
                           .angles = lower_input(lower, op->inputs[1]),
                           .output = lower_output(lower, op->outputs[0]),
                       });
}

void cuda_lower_append_latent(lowering *lower, const ir_op *op)
{
    int size = op->vectors[0]->size;
    int rotated = op->as.latent.rotated;
    if (size % MERGE_COLUMNS != 0 || size > MAX_COLUMNS || rotated % TILE_COLUMNS != 0 ||
        rotated > MAX_ROTATED)
        lower_fail(lower, MOEC_UNSUPPORTED,
                   "latents of %d and a rotated part of %d: CUDA targets need a multiple of %d up "
                   "to %d, and of %d up to %d; --target cpu takes any",
                   size, rotated, MERGE_COLUMNS, MAX_COLUMNS, TILE_COLUMNS, MAX_ROTATED);
    bool has_further = op->outputs[0] != IR_NONE;
    append_latent_constants constants = {
        .rotated_end = rotated_end_of(op),
        .latent_size = size,
        .pitch = cuda_pitch(lower, op->inputs[0]),
        .further_width = lower_width(lower, op->inputs[2]),
        .further_pitch = cuda_pitch(lower, op->inputs[2]),
        .cache_kind = lower_cache_kind(lower, op),
    };
    launch_append_latent(
        lower, (launch_shape){.grid = {(uint64_t)lower->rows, 1 + (uint64_t)has_further}},
        constants,
        (append_latent_arguments){
            .step = lower->step,
            .x = lower_input(lower, op->inputs[0]),
            .weight = lower_weight(op->stored_vectors[0]),
            .angles = lower_input(lower, op->inputs[1]),
            .cache = lower_state_place(lower, op).rows,
            .further = lower_input(lower, op->inputs[2]),
            .further_weight = lower_weight(op->stored_vectors[1]),
            .further_norm = has_further ? lower_output(lower, op->outputs[0]) : (operand){0},
            .epsilon = op->as.latent.epsilon,
        });
}

static uint64_t query_blocks(const lowering *lower, const attend_latent_constants *constants)
{
    uint64_t rows = (uint64_t)lower->rows;
    uint64_t heads = (uint64_t)constants->latent_splits.heads;
    uint64_t queries = (uint64_t)constants->tiles * QUERY_TILE;
    /* In dense prefill, each sequence may end in a block that is not full. */
    return constants->decodes || constants->latent_splits.chosen > 0
               ? rows * divide_up(heads, queries)
               : rows * heads / queries + MOEC_MIN(rows, STEP_MAX_SEQUENCES);
}

/* More tiles read the latents less often, but each needs shared memory for its scores. */
static int choose_tiles(const moec_target *target, int heads, bool takes_one_row)
{
    if (takes_one_row)
        return heads <= QUERY_TILE ? 1 : 2;
    return target->shared_bytes >= THREE_TILES_BYTES ? 3 : 2;
}

static attend_latent_constants tile_attention(const lowering *lower, const ir_op *op)
{
    const moec_target *target = lower->module->options.target;
    const ir_state *cache = lower_state(lower, op);
    int heads = lower_width(lower, op->inputs[0]) / cache->type.width;
    int chosen = lower_width(lower, op->inputs[1]);
    bool decodes = kind_decodes(lower->program->kind);
    attend_latent_constants constants = {
        .latent_splits = {.heads = heads,
                          .latent_size = cache->type.width - op->as.latent.rotated,
                          .chosen = chosen,
                          .skips_first = cache->skips_first,
                          .splits = 1,
                          .split_steps = lower->rows <= 2 ? 1 : 2},
        .key_size = cache->type.width,
        .cache_kind = lower_cache_kind(lower, op),
        .decodes = decodes,
        .tiles = choose_tiles(target, heads, decodes || chosen > 0),
    };
    int stage_bytes = LATENT_KEYS * (2 * cache->type.width + ROW_PADDING_BYTES);
    int score_bytes =
        constants.tiles * LATENT_PARTS * QUERY_TILE * LATENT_KEYS * (int)sizeof(float);
    int list_bytes = (chosen + 4) * (int)sizeof(int);
    int stages =
        MOEC_MIN(((int)target->shared_bytes - score_bytes - list_bytes) / stage_bytes, MAX_STAGES);
    /* Four warps cannot hide their own latency, so two such blocks share a multiprocessor. */
    int blocks = constants.tiles == 1 && stages == MAX_STAGES ? 2 : 1;
    constants.stages = stages / blocks;
    if (decodes)
        constants.latent_splits.splits =
            MOEC_MAX(blocks * target->multiprocessors / (int)query_blocks(lower, &constants), 1);
    return constants;
}

void cuda_lower_attend_latent(lowering *lower, const ir_op *op)
{
    attend_latent_constants constants = tile_attention(lower, op);
    cuda_override(lower, &attend_latent_template, NULL, &constants);
    latent_splits_constants splitting = constants.latent_splits;
    uint64_t queries = (uint64_t)lower->rows * (uint64_t)splitting.heads;
    uint64_t partials = queries * (uint64_t)splitting.splits;
    operand output = lower_output(lower, op->outputs[0]);
    attend_latent_arguments arguments = {
        .step = lower->step,
        .page_tables = lower_buffer(PLAN_BUFFER_PAGE_TABLES),
        .cache = lower_state_place(lower, op).rows,
        .chosen = lower_input(lower, op->inputs[1]),
        .queries = lower_input(lower, op->inputs[0]),
        .scale = op->as.latent.scale,
    };
    if (splitting.splits == 1) {
        arguments.output = output;
    } else {
        arguments.sums = lower_temporary(
            lower, "partials", partials * (uint64_t)splitting.latent_size * sizeof(float));
        arguments.statistics = lower_temporary(lower, "statistics", partials * 2 * sizeof(float));
    }
    launch_shape shape = {.grid = {query_blocks(lower, &constants), (uint64_t)splitting.splits},
                          .traffic = lower_cache_traffic(lower, op),
                          .most_keys = (uint32_t)splitting.chosen};
    launch_attend_latent(lower, shape, constants, arguments);
    if (splitting.splits > 1)
        launch_merge_latent(
            lower,
            (launch_shape){.grid = {queries, (uint64_t)splitting.latent_size / MERGE_COLUMNS}},
            (merge_latent_constants){splitting},
            (merge_latent_arguments){lower->step, arguments.sums, arguments.statistics, output});
}
