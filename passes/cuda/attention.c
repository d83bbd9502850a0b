/* Attention: split over keys for decode, tiled over queries for prefill. */
#include "passes/cuda/parts.h"
#include "passes/cuda/tiling/strips.h"
#include "passes/cuda/tiling/tiles.h"
#include "passes/cuda/values.h"
#include "templates/common/modes.h"

enum {
    /* A warp has the registers for the sums of this many columns. A wider head is twice or four
     * times as wide, and so many blocks each work out its scores for a part of its values. */
    MAX_VALUE_SIZE = 128,
    ROW_PADDING_BYTES = 16, /* Of a key or a value in shared memory. */
    MAX_SPLITS = 16,
    LONG_WINDOW = 512,
    /* A warp of attend_short.cu has registers for the scores of such a window, with such heads. */
    SHORT_WINDOW = 128,
    SHORT_HEAD_SIZE = 64,
    SHORT_BLOCK_ROWS = 48,     /* With more, three of its blocks would not fit in shared memory. */
    SHORT_GRID_SEQUENCES = 16, /* In a step with more, some of its blocks go round again. */
    /* A thread of heads.cu keeps its part of so many heads in registers. More would spill. */
    MAX_HEAD_PASSES = 5,
    WIDE_RINGS_BYTES = 144 << 10,
};

static int value_parts(attention_constants attention)
{
    return attention.head_size / attention.value_size;
}

/* As many warps, of four, and then stages, of two, as fit beside the finished heads. */
static void fit_wide_rings(const moec_target *target, attend_decode_constants *constants)
{
    const attention_constants *attention = &constants->attention;
    int element_bytes = attention->fp8_cache ? 1 : 2;
    int row_bytes =
        element_bytes * (attention->head_size + attention->value_size) + 2 * ROW_PADDING_BYTES;
    int finished =
        MOEC_MIN(attention->group, QUERY_TILE) + 3 + constants->chains * 2 * CHAIN_MAX_DRAFTS;
    int room = (int)target->shared_bytes - finished * 2 * attention->head_size;
    constants->warps = MOEC_MIN(4, room / (KEY_CHUNK * row_bytes));
    constants->stages = 2 * constants->warps * KEY_CHUNK * row_bytes <= room ? 2 : 1;
}

static attend_decode_constants vary_decode(attend_decode_constants constants, int variant)
{
    enum {
        FEWER_SPLITS = 1,
        MORE_SPLITS,
        LONGER_SPLITS,
        SHORTER_SPLITS,
        FOUR_WARPS
    };
    if (variant == FEWER_SPLITS)
        constants.splits = (constants.splits + 1) / 2;
    if (variant == MORE_SPLITS)
        constants.splits = MOEC_MIN(2 * constants.splits, MAX_SPLITS);
    if (variant == LONGER_SPLITS)
        constants.split_chunks *= 2;
    if (variant == SHORTER_SPLITS)
        constants.split_chunks = (constants.split_chunks + 1) / 2;
    if (variant == FOUR_WARPS)
        constants.warps = MOEC_MIN(constants.warps, 4);
    return constants;
}

static attend_decode_constants tile_decode(const lowering *lower, attention_constants attention,
                                           int teams)
{
    const moec_target *target = lower->module->options.target;
    int processors = target->multiprocessors;
    bool is_wide = attention.head_size > 64;
    /* The rings of eight warps then leave no room for a second block. */
    bool is_alone =
        is_wide && teams * MAX_SPLITS <= processors && target->shared_bytes >= WIDE_RINGS_BYTES;
    /* Rings of FP8 are half the size, so twice as many blocks can run. */
    uint64_t wanted_blocks = (attention.fp8_cache ? 8 : 4) * (uint64_t)processors;
    attend_decode_constants constants = {
        .attention = attention,
        .warps = is_alone || (!is_wide && teams < processors) ? 8 : 4,
        .stages = 2,
        .splits = MOEC_MIN(MAX_SPLITS, (int)divide_up(wanted_blocks, (uint64_t)teams)),
        /* Merging splits costs about as much as a few more chunks do. */
        .split_chunks = is_alone                               ? 1
                        : teams * MAX_SPLITS <= 2 * processors ? 2
                                                               : 4,
        .read_once = teams >= processors,
        .chains = program_has_chains(lower->module, lower->program),
    };
    int warp_chunks = 4; /* A window is cut no finer. */
    if (value_parts(attention) > 1) {
        fit_wide_rings(target, &constants);
        constants.splits = MOEC_MIN(constants.splits, MOEC_MAX(processors / teams, 2));
        constants.split_chunks = warp_chunks = teams * MAX_SPLITS <= processors ? 1 : 2;
    }
    int window_chunks = attention.window / KEY_CHUNK + 2;
    if (attention.window > 0)
        constants.splits =
            MOEC_MIN(constants.splits, (int)divide_up((uint64_t)window_chunks,
                                                      (uint64_t)warp_chunks * constants.warps));
    return vary_decode(constants, lower->tile_variant);
}

static head_part_constants finishing_constants(const lowering *lower, const ir_op *op)
{
    return (head_part_constants){
        .normed = op->vectors[ATTENTION_QUERY_NORM] != NULL,
        .values_normed = op->vectors[ATTENTION_VALUE_NORM] != NULL,
        .turned_pairs = lower_width(lower, op->inputs[1]),
        .product_pitch = cuda_pitch(lower, op->inputs[0]),
        .product_splits = MOEC_MAX(lower->values[op->inputs[0]].splits, 1),
        .adjacent = op->as.attend.adjacent,
        .temper_period = op->as.attend.temper.period,
        .hadamard = op->as.attend.hadamard,
    };
}

/* What turns a key or a value into its code. A BF16 cache has no scales. */
static float code_factor(float scale)
{
    return scale > 0 ? 1 / scale : 0;
}

static heads_data finishing_data(const lowering *lower, const ir_op *op)
{
    const ir_state *cache = lower_state(lower, op);
    return (heads_data){
        .products = lower_input(lower, op->inputs[0]),
        .query_norm = lower_weight(op->stored_vectors[ATTENTION_QUERY_NORM]),
        .key_norm = lower_weight(op->stored_vectors[ATTENTION_KEY_NORM]),
        .value_norm = lower_weight(op->stored_vectors[ATTENTION_VALUE_NORM]),
        .angles = lower_input(lower, op->inputs[1]),
        .cache = lower_state_place(lower, op).rows,
        .epsilon = op->as.attend.epsilon,
        .temper_factor = op->as.attend.temper.factor,
        .key_factor = code_factor(cache->key_scale),
        .value_factor = code_factor(cache->value_scale),
    };
}

static void lower_decode(lowering *lower, attention_constants attention, attention_data data,
                         launch_shape shape, const ir_op *op)
{
    uint64_t rows = (uint64_t)lower->rows;
    uint64_t head_tiles = (uint64_t)attention.kv_heads * value_parts(attention) *
                          divide_up((uint64_t)attention.group, QUERY_TILE);
    attend_decode_constants constants = tile_decode(lower, attention, (int)(rows * head_tiles));
    attend_decode_arguments arguments = {.data = data};
    if (op->code == IR_FINISH_AND_ATTEND) {
        constants.finishes_heads = true;
        constants.head_part = finishing_constants(lower, op);
        arguments.heads = finishing_data(lower, op);
    }
    cuda_override(lower, &attend_decode_template, shape.role, &constants);
    if (constants.splits > 1) {
        uint64_t partials = rows * head_tiles * (uint64_t)constants.splits *
                            MOEC_MIN((uint64_t)attention.group, QUERY_TILE);
        arguments.partials = lower_temporary(
            lower, "partials", partials * ((uint64_t)attention.value_size + 2) * sizeof(float));
        arguments.counters = lower_counters(lower, rows * head_tiles);
    }
    shape.grid[0] = (uint64_t)constants.splits;
    shape.grid[1] = head_tiles;
    shape.grid[2] = rows;
    launch_attend_decode(lower, shape, constants, arguments);
}

/* A short window is mostly loading queries and storing results, and gains nothing. */
static bool suits_wgmma(const lowering *lower, attention_constants attention)
{
    return lower->module->options.target->warpgroups && attention.head_size % TILE_COLUMNS == 0 &&
           value_parts(attention) <= 2 && !attention.skips_first &&
           (attention.window == 0 || attention.window >= LONG_WINDOW);
}

static void lower_wgmma(lowering *lower, attention_constants attention, attention_data data,
                        launch_shape shape)
{
    /* The warps that widen FP8 codes have no registers for that test. */
    attention.skips_cache_only &= !attention.fp8_cache;
    attend_wgmma_constants constants = {
        .attention = attention,
        .warpgroups = attention.head_size == 64 ? 3 : 2,
        .keys = 2 * PAGE_TOKENS / value_parts(attention),
        .stages = 3,
        /* With a window's bounds as well, it would run out of registers. */
        .overlap = attention.head_size != 64 && attention.window == 0,
    };
    cuda_override(lower, &attend_wgmma_template, shape.role, &constants);
    shape.most_blocks = UINT32_MAX;
    launch_attend_wgmma(lower, shape, constants, (attend_wgmma_arguments){data});
}

/* Each sequence may end in a block that is not full. */
static uint64_t query_blocks(const lowering *lower, attention_constants attention, int queries,
                             int sequences)
{
    return (uint64_t)(lower->rows * attention.group / queries) +
           (uint64_t)MOEC_MIN(lower->rows, sequences);
}

static bool has_short_window(attention_constants attention)
{
    return attention.window > 0 && attention.window <= SHORT_WINDOW && !attention.chunked &&
           !attention.skips_first && attention.gate_pitch == 0 &&
           attention.head_size <= SHORT_HEAD_SIZE;
}

/* A short prompt gets smaller blocks, so that they fill the card once. */
static void lower_short(lowering *lower, attention_constants attention, attention_data data,
                        launch_shape shape)
{
    attend_short_constants constants = {attention, .warps = 4, .blocks = 3};
    int round_queries = constants.warps * QUERY_TILE;
    int resident = constants.blocks * lower->module->options.target->multiprocessors;
    int queries = lower->rows * attention.kv_heads * attention.group;
    constants.rounds = clamp(SHORT_BLOCK_ROWS * attention.group / round_queries, 1,
                             parts_of(queries, resident * round_queries));
    cuda_override(lower, &attend_short_template, shape.role, &constants);
    shape.grid[0] = (uint64_t)attention.kv_heads;
    shape.grid[1] = query_blocks(lower, attention, constants.rounds * constants.warps * QUERY_TILE,
                                 SHORT_GRID_SEQUENCES);
    launch_attend_short(lower, shape, constants, (attend_short_arguments){data});
}

static void lower_prefill(lowering *lower, attention_constants attention, attention_data data,
                          launch_shape shape)
{
    attend_prefill_constants constants = {
        .attention = attention,
        .warps = 4,
        .warp_tiles = attention.head_size <= 64 ? 2 : 1,
        .keys = PAGE_TOKENS / value_parts(attention),
    };
    cuda_override(lower, &attend_prefill_template, shape.role, &constants);
    shape.grid[0] = (uint64_t)attention.kv_heads * value_parts(attention);
    shape.grid[1] = query_blocks(
        lower, attention, constants.warps * constants.warp_tiles * QUERY_TILE, STEP_MAX_SEQUENCES);
    launch_attend_prefill(lower, shape, constants, (attend_prefill_arguments){data});
}

/* For an operation whose result has the shape of the queries. */
static attention_constants attention_of(lowering *lower, const ir_op *op)
{
    const ir_state *cache = lower_state(lower, op);
    int width = lower_width(lower, op->outputs[0]);
    int head_size = cache->type.width;
    bool is_wide = head_size == 2 * MAX_VALUE_SIZE || head_size == 4 * MAX_VALUE_SIZE;
    if (head_size % 16 != 0 || (head_size > MAX_VALUE_SIZE && !is_wide) ||
        width % TILE_COLUMNS != 0)
        lower_fail(lower, MOEC_UNSUPPORTED,
                   "%d attention heads of size %d: CUDA targets need a size of 256, 512 or a "
                   "multiple of 16 up to %d, and heads times size a multiple of %d; --target cpu "
                   "takes any",
                   width / head_size, head_size, MAX_VALUE_SIZE, TILE_COLUMNS);
    return (attention_constants){
        .head_size = head_size,
        .value_size = MOEC_MIN(head_size, MAX_VALUE_SIZE),
        .kv_heads = cache->heads,
        .group = width / head_size / cache->heads,
        .window = cache->window,
        .chunked = cache->chunked,
        .skips_first = cache->skips_first,
        .cache_kind = lower_cache_kind(lower, op),
        .fp8_cache = ir_is_fp8_cache(cache),
    };
}

void cuda_lower_append(lowering *lower, const ir_op *op)
{
    const ir_state *cache = lower_state(lower, op);
    launch_append(lower, cuda_row_shape(lower, lower_width(lower, op->inputs[0])),
                  (append_constants){cache->type.width, cache->heads, lower_cache_kind(lower, op),
                                     ir_is_fp8_cache(cache)},
                  (append_arguments){
                      .step = lower->step,
                      .keys = lower_input(lower, op->inputs[0]),
                      .values = lower_input(lower, op->inputs[1]),
                      .cache = lower_state_place(lower, op).rows,
                      .key_factor = code_factor(cache->key_scale),
                      .value_factor = code_factor(cache->value_scale),
                  });
}

void cuda_lower_finish_heads(lowering *lower, const ir_op *op)
{
    heads_constants constants = {.attention = attention_of(lower, op),
                                 .head_part = finishing_constants(lower, op),
                                 .rounded = lower->values[op->inputs[0]].is_rounded,
                                 .passes = 1};
    uint64_t heads = (uint64_t)(lower_width(lower, op->inputs[0]) / constants.attention.head_size);
    /* Rounded products are mostly in L2, so latency counts, and more loads in flight hide it. */
    if (constants.rounded)
        constants.passes = MOEC_MIN((int)divide_up(heads, BLOCK_HEADS), MAX_HEAD_PASSES);
    cuda_override(lower, &heads_template, NULL, &constants);
    uint64_t block_heads = (uint64_t)constants.passes * BLOCK_HEADS;
    launch_heads(lower,
                 (launch_shape){.grid = {(uint64_t)lower->rows, divide_up(heads, block_heads)}},
                 constants,
                 (heads_arguments){lower->step, finishing_data(lower, op),
                                   lower_output(lower, op->outputs[0])});
}

void cuda_lower_attention(lowering *lower, const ir_op *op)
{
    attention_constants attention = attention_of(lower, op);
    ir_id gates = op->inputs[ir_attention_gate_slot(op)];
    attention.gate_pitch = cuda_pitch(lower, gates);
    attention.skips_cache_only = lower->serves_only_the_head;
    attention_data data = {
        .gates = lower_input(lower, gates),
        .step = lower->step,
        .page_tables = lower_buffer(PLAN_BUFFER_PAGE_TABLES),
        .cache = lower_state_place(lower, op).rows,
        .queries = lower_input(lower, op->inputs[0]),
        .sinks = lower_weight(op->stored_vectors[ATTENTION_SINKS]),
        .output = lower_output(lower, op->outputs[0]),
        .scale = op->as.attend.scale,
    };
    if (attention.fp8_cache) {
        data.scale *= lower_state(lower, op)->key_scale;
        data.value_scale = lower_state(lower, op)->value_scale;
        if (lower->program->activation_bits == 0)
            lower->program->activation_bits = 8;
    }
    launch_shape shape = {attention.window ? "window" : NULL,
                          .traffic = lower_cache_traffic(lower, op)};
    if (kind_decodes(lower->program->kind))
        lower_decode(lower, attention, data, shape, op);
    else if (suits_wgmma(lower, attention))
        lower_wgmma(lower, attention, data, shape);
    else if (has_short_window(attention) &&
             !cuda_is_tuned(lower, &attend_prefill_template, shape.role))
        lower_short(lower, attention, data, shape);
    else
        lower_prefill(lower, attention, data, shape);
}
