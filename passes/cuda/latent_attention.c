/* The attentions of latent_tiles.cuh: to all latents, and to some keys of any cache. */
#include "passes/cuda/parts.h"
#include "passes/cuda/tiling/tiles.h"
#include "templates/common/modes.h"

enum {
    MAX_VALUE_SIZE = 512, /* A warp has registers for its part of such a value. */
    MAX_SPLITS = 272,     /* merge_latent.cu has registers for so many. */
    MAX_STAGES = 4,
    ROW_PADDING_BYTES = 16,
    THREE_TILES_BYTES = 144 << 10,
};

/* What both kernels and the merge of their splits are told. */
typedef struct {
    seen_keys_constants seen;
    latent_splits_constants splitting;
    latent_tiles_constants tiles;
    int kv_heads;
    bool decodes;
    bool takes_one_row; /* A block's queries are all of one row. */
} tiled_attention;

static uint64_t query_blocks(const lowering *lower, const tiled_attention *attention)
{
    uint64_t rows = (uint64_t)lower->rows;
    uint64_t kv_heads = (uint64_t)attention->kv_heads;
    uint64_t heads = (uint64_t)attention->splitting.heads;
    uint64_t queries = (uint64_t)attention->tiles.tiles * QUERY_TILE;
    /* In dense prefill, each sequence may end in a block that is not full. */
    return attention->takes_one_row ? rows * kv_heads * divide_up(heads / kv_heads, queries)
                                    : rows * heads / queries + MOEC_MIN(rows, STEP_MAX_SEQUENCES);
}

/* More tiles read the keys less often, but each needs shared memory for its scores. */
static int choose_tiles(const moec_target *target, const tiled_attention *attention)
{
    if (attention->takes_one_row)
        return attention->splitting.heads / attention->kv_heads <= QUERY_TILE ? 1 : 2;
    return target->shared_bytes >= THREE_TILES_BYTES ? 3 : 2;
}

static int listed_keys(seen_keys_constants seen)
{
    if (seen.chosen == 0)
        return 0;
    return seen.window > 0 ? seen.chosen + seen.window
                           : (seen.chosen + 1) * seen.block_tokens + seen.least_tail;
}

static int stages_that_fit(const moec_target *target, const tiled_attention *attention, int blocks)
{
    latent_tiles_constants tiles = attention->tiles;
    int stage_bytes = LATENT_KEYS * (2 * (tiles.value_start + tiles.key_size) + ROW_PADDING_BYTES);
    int score_bytes = tiles.tiles * LATENT_PARTS * QUERY_TILE * LATENT_KEYS * (int)sizeof(float);
    int list_bytes = (listed_keys(attention->seen) + 4) * (int)sizeof(int);
    return ((int)target->shared_bytes / blocks - score_bytes - list_bytes) / stage_bytes;
}

static int most_splits(const tiled_attention *attention)
{
    seen_keys_constants seen = attention->seen;
    int keys = seen.block_tokens == 0 ? seen.window : listed_keys(seen);
    int split_keys = LATENT_KEYS * attention->splitting.split_steps;
    return keys > 0 ? MOEC_MIN(parts_of(keys, split_keys), MAX_SPLITS) : MAX_SPLITS;
}

static void tile_attention(lowering *lower, tiled_attention *attention)
{
    const moec_target *target = lower->module->options.target;
    attention->tiles.tiles = choose_tiles(target, attention);
    /* Four warps cannot hide their own latency, so two such blocks share a multiprocessor. */
    int blocks = attention->tiles.tiles == 1 && stages_that_fit(target, attention, 2) >= 2 ? 2 : 1;
    attention->tiles.stages = MOEC_MIN(stages_that_fit(target, attention, blocks), MAX_STAGES);
    if (attention->tiles.stages < 2)
        lower_fail(lower, MOEC_UNSUPPORTED,
                   "a list of %d keys leaves the attention too little of %s's shared memory; "
                   "--target cpu takes any",
                   listed_keys(attention->seen), target->name);
    if (attention->decodes)
        attention->splitting.splits =
            clamp(blocks * target->multiprocessors / (int)query_blocks(lower, attention), 1,
                  most_splits(attention));
}

static tiled_attention describe(lowering *lower, const ir_op *op, seen_keys_constants seen)
{
    const ir_state *cache = lower_state(lower, op);
    bool has_values = cache->kind == IR_KEYS_AND_VALUES;
    int key_size = cache->type.width;
    int heads = lower_width(lower, op->inputs[0]) / key_size;
    int value_size = lower_width(lower, op->outputs[0]) / heads;
    if (value_size % MERGE_COLUMNS != 0 || value_size > MAX_VALUE_SIZE)
        lower_fail(
            lower, MOEC_UNSUPPORTED,
            "sparse attention with heads of %d: CUDA targets need a multiple of %d up to %d; "
            "--target cpu takes any",
            value_size, MERGE_COLUMNS, MAX_VALUE_SIZE);
    seen.skips_first = cache->skips_first;
    tiled_attention attention = {
        .seen = seen,
        .splitting = {heads, value_size, .splits = 1, .split_steps = lower->rows <= 2 ? 1 : 2},
        .tiles = {key_size, .value_start = has_values ? key_size : 0},
        .kv_heads = has_values ? cache->heads : 1,
        .decodes = kind_decodes(lower->program->kind),
    };
    attention.takes_one_row = attention.decodes || op->code != IR_ATTEND_LATENT;
    tile_attention(lower, &attention);
    return attention;
}

static uint64_t query_count(const lowering *lower, const tiled_attention *attention)
{
    return (uint64_t)lower->rows * (uint64_t)attention->splitting.heads;
}

static latent_results place_results(lowering *lower, const ir_op *op,
                                    const tiled_attention *attention)
{
    operand output = lower_output(lower, op->outputs[0]);
    if (attention->splitting.splits == 1)
        return (latent_results){.output = output};
    uint64_t partials = query_count(lower, attention) * (uint64_t)attention->splitting.splits;
    uint64_t sum_bytes = (uint64_t)attention->splitting.value_size * sizeof(float);
    latent_results results = {.sums = lower_temporary(lower, "partials", partials * sum_bytes)};
    results.statistics = lower_temporary(lower, "statistics", partials * 2 * sizeof(float));
    return results;
}

static launch_shape shape_of(const lowering *lower, const tiled_attention *attention)
{
    return (launch_shape){
        .grid = {query_blocks(lower, attention), (uint64_t)attention->splitting.splits}};
}

static void merge_any_splits(lowering *lower, const ir_op *op, const tiled_attention *attention,
                             latent_results results)
{
    if (attention->splitting.splits == 1)
        return;
    launch_shape shape = {.grid = {query_count(lower, attention),
                                   (uint64_t)attention->splitting.value_size / MERGE_COLUMNS}};
    launch_merge_latent(lower, shape,
                        (merge_latent_constants){.seen_keys = attention->seen,
                                                 .latent_splits = attention->splitting},
                        (merge_latent_arguments){lower->step, results.sums, results.statistics,
                                                 lower_input(lower, op->outputs[0])});
}

void cuda_lower_attend_latent(lowering *lower, const ir_op *op)
{
    tiled_attention attention = describe(lower, op, (seen_keys_constants){0});
    attend_latent_constants constants = {
        .seen_keys = attention.seen,
        .latent_splits = attention.splitting,
        .latent_tiles = attention.tiles,
        .cache_kind = lower_cache_kind(lower, op),
        .decodes = attention.decodes,
    };
    cuda_override(lower, &attend_latent_template, NULL, &constants);
    attention.splitting = constants.latent_splits;
    attention.tiles = constants.latent_tiles;
    latent_results results = place_results(lower, op, &attention);
    launch_shape shape = shape_of(lower, &attention);
    shape.traffic = lower_cache_traffic(lower, op);
    launch_attend_latent(lower, shape, constants,
                         (attend_latent_arguments){
                             .step = lower->step,
                             .page_tables = lower_buffer(PLAN_BUFFER_PAGE_TABLES),
                             .cache = lower_state_place(lower, op).rows,
                             .queries = lower_input(lower, op->inputs[0]),
                             .results = results,
                             .scale = op->as.latent.scale,
                         });
    merge_any_splits(lower, op, &attention, results);
}

static attend_listed_arguments listed_arguments(const lowering *lower, const ir_op *op)
{
    const ir_sparse *sparse = &op->as.sparse;
    uint64_t earlier_lists = (uint64_t)sparse->first_list * (uint64_t)sparse->count;
    return (attend_listed_arguments){
        .step = lower->step,
        .page_tables = lower_buffer(PLAN_BUFFER_PAGE_TABLES),
        .cache = lower_state_place(lower, op).rows,
        .pooled = lower_other_cache(lower, op).pages,
        .chosen = lower_offset(lower_input(lower, op->inputs[1]), earlier_lists * sizeof(float)),
        .sinks = lower_weight(op->stored_vectors[ATTENTION_SINKS]),
        .queries = lower_input(lower, op->inputs[0]),
        .scale = sparse->scale,
    };
}

void cuda_lower_attend_listed(lowering *lower, const ir_op *op)
{
    const ir_sparse *sparse = &op->as.sparse;
    tiled_attention attention = describe(lower, op,
                                         (seen_keys_constants){
                                             .block_tokens = sparse->blocks.size,
                                             .least_tail = sparse->blocks.least_tail,
                                             .chosen = sparse->count,
                                             .window = lower_state(lower, op)->window,
                                         });
    attend_listed_constants constants = {
        .seen_keys = attention.seen,
        .latent_splits = attention.splitting,
        .latent_tiles = attention.tiles,
        .kv_heads = attention.kv_heads,
        .cache_kind = lower_cache_kind(lower, op),
        .pooled_kind = lower_other_cache(lower, op).kind,
        .chosen_pitch = cuda_pitch(lower, op->inputs[1]),
        .list_by_head = sparse->by_head,
        .decodes = attention.decodes,
    };
    cuda_override(lower, &attend_listed_template, NULL, &constants);
    attention.splitting = constants.latent_splits;
    attention.tiles = constants.latent_tiles;
    attend_listed_arguments arguments = listed_arguments(lower, op);
    arguments.results = place_results(lower, op, &attention);
    launch_shape shape = shape_of(lower, &attention);
    shape.traffic = lower_sparse_traffic(lower, op, &shape.most_keys);
    launch_attend_listed(lower, shape, constants, arguments);
    merge_any_splits(lower, op, &attention, arguments.results);
}
