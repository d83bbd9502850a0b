#include "compiler/families/compressed_attention.h"

#include <math.h>

typedef enum {
    WINDOW_ONLY,
    CHOSEN_ENTRIES,
    ALL_ENTRIES,
} layer_kind;

enum {
    CHOSEN_STRIDE = 4,
    ALL_STRIDE = 128,
};

typedef struct {
    layer_kind kind;
    int stride;
    int window;
    int query_rank;
    int groups;
    int group_rank;
    int index_heads;
    int index_size;
    int index_count;
    ir_id angles;
} attention_shape;

void compressed_attention_make_angles(decoder *model)
{
    rope_defaults plain = {.theta = 10000, .ignores_scaling = true};
    rope_defaults compressed = {
        .theta = 160000, .theta_key = "compress_rope_theta", .yarn_keeps_lengths = true};
    /* transformers writes a section for each, and leaves the older key beside them. */
    if (config_value(config_section(model->config, "rope_parameters"), "main")) {
        config_value(model->config, compressed.theta_key);
        plain = (rope_defaults){plain.theta, .section = "main"};
        compressed = (rope_defaults){compressed.theta, .section = "compress"};
    }
    int usually = model->shape.head_size / 8;
    model->angles = decoder_partial_angles(model, plain, "qk_rope_head_dim", usually);
    model->other_angles = decoder_partial_angles(model, compressed, "qk_rope_head_dim", usually);
}

/* The published configs tell the kinds by their usual strides. */
static layer_kind read_kind(decoder *model)
{
    static const char *const types[] = {"sliding_attention", "compressed_sparse_attention",
                                        "heavily_compressed_attention", NULL};
    int usually = model->layer >= 2 && model->layer % 2 == 1 ? CHOSEN_STRIDE : ALL_STRIDE;
    int ratio = decoder_layer_number(model, model->config, "compress_ratios", usually);
    if (ratio != 0 && ratio != CHOSEN_STRIDE && ratio != ALL_STRIDE)
        config_refuse(model->config, "compress_ratios", MOEC_UNSUPPORTED,
                      "entry %d must be 0, %d or %d", model->layer, CHOSEN_STRIDE, ALL_STRIDE);
    layer_kind kind = ratio == 0               ? WINDOW_ONLY
                      : ratio == CHOSEN_STRIDE ? CHOSEN_ENTRIES
                                               : ALL_ENTRIES;
    return (layer_kind)decoder_layer_choice(model, "layer_types", types, (int)kind);
}

static int read_stride(config_view config, const char *type, const char *older_key, int usually)
{
    int stride = config_integer(config_section(config, "compress_rates"), type, usually, 1,
                                DECODER_MAX_BLOCK);
    return config_integer(config, older_key, stride, 1, DECODER_MAX_BLOCK);
}

static attention_shape read_shape(decoder *model)
{
    config_view config = model->config;
    int chosen_stride =
        read_stride(config, "compressed_sparse_attention", "compress_rate_csa", CHOSEN_STRIDE);
    int all_stride =
        read_stride(config, "heavily_compressed_attention", "compress_rate_hca", ALL_STRIDE);
    int rotated = decoder_rotated_size(model, model->other_angles);
    attention_shape shape = {
        .kind = read_kind(model),
        .window = config_integer(config, "sliding_window", 128, 1, DECODER_MAX_CONTEXT),
        .query_rank = config_integer(config, "q_lora_rank", 1024, 1, DECODER_MAX_WIDTH),
        .groups = config_integer(config, "o_groups", 8, 1, DECODER_MAX_HEADS),
        .group_rank = config_integer(config, "o_lora_rank", 1024, 1, DECODER_MAX_WIDTH),
        .index_heads = config_integer(config, "index_n_heads", 64, 1, DECODER_MAX_HEADS),
        .index_size = config_integer(config, "index_head_dim", 128, 1, DECODER_MAX_HEAD_SIZE),
        .index_count = config_integer(config, "index_topk", 512, 1, DECODER_MAX_WIDTH),
    };
    if (model->shape.heads % shape.groups != 0)
        config_refuse(config, "o_groups", MOEC_UNSUPPORTED, "the %d heads must make equal groups",
                      model->shape.heads);
    if (shape.index_size < rotated)
        config_refuse(config, "index_head_dim", MOEC_BAD_INPUT,
                      "it must hold the %d elements that turn", rotated);
    shape.stride = shape.kind == CHOSEN_ENTRIES ? chosen_stride : all_stride;
    shape.angles = shape.kind == WINDOW_ONLY ? model->angles : model->other_angles;
    return shape;
}

static ir_turn last_elements(const decoder *model, ir_id angles, int size)
{
    int rotated = decoder_rotated_size(model, angles);
    return (ir_turn){size - rotated, rotated, .adjacent = true};
}

/* Norms and turns what `cache` has, and yields its state. */
static ir_id append(decoder *model, ir_entry_cache cache, const char *norm, int size)
{
    cache.norm = decoder_norm_weight(model, norm, size, USUAL_NORM);
    if (decoder_failed(model))
        return IR_NONE;
    cache.settings.turn = last_elements(model, cache.angles, size);
    cache.settings.epsilon = (float)model->shape.epsilon;
    return ir_append_entry(model->graph, cache);
}

static ir_id append_to_window(decoder *model, ir_id normed, const attention_shape *shape)
{
    int size = model->shape.head_size;
    ir_entry_cache cache = {.angles = shape->angles, .stride = 1, .window = shape->window};
    cache.x = decoder_linear(model, normed, "attn.wkv", size, false, 1);
    /* transformers saves it under the first name. */
    bool is_renamed = decoder_has_tensor(model, "attn.norm.weight");
    return append(model, cache, is_renamed ? "attn.norm" : "attn.kv_norm", size);
}

static ir_id compress(decoder *model, ir_id normed, const attention_shape *shape,
                      const char *module, int size)
{
    bool overlaps = shape->kind == CHOSEN_ENTRIES;
    int width = (1 + overlaps) * size;
    ir_entry_cache cache = {
        .angles = shape->angles, .settings.overlaps = overlaps, .stride = shape->stride};
    cache.x = decoder_router(model, normed, decoder_join(model, module, "wkv"), width, false);
    cache.logits =
        decoder_router(model, normed, decoder_join(model, module, "wgate"), width, false);
    cache.position_bias =
        decoder_flattened(model, (tensor_request){decoder_join(model, module, "ape"),
                                                  .shape = {shape->stride, width}, -0.5F, 0.5F});
    return append(model, cache, decoder_join(model, module, "norm"), size);
}

/* The model also scales the scores by two positive constants, which change no choice. */
static ir_id choose_entries(decoder *model, ir_id normed, ir_id low_rank,
                            const attention_shape *shape)
{
    int size = shape->index_size;
    ir_indexer indexer = {.angles = shape->angles,
                          .choice = {last_elements(model, shape->angles, size), {shape->stride}},
                          .count = shape->index_count};
    indexer.cache = compress(model, normed, shape, "attn.indexer.compressor", size);
    indexer.head_weights =
        decoder_router(model, normed, "attn.indexer.weights_proj", shape->index_heads, false);
    indexer.queries =
        decoder_linear(model, low_rank, "attn.indexer.wq_b", shape->index_heads * size, false, 1);
    return decoder_failed(model) ? IR_NONE : ir_choose_keys(model->graph, indexer);
}

static ir_id turn(decoder *model, ir_id x, const attention_shape *shape, bool backwards)
{
    int size = model->shape.head_size;
    int rotated = decoder_rotated_size(model, shape->angles);
    return decoder_apply(
        model,
        (ir_op){IR_ROTATE_LAST, {x, shape->angles}, .as.rotate = {size, rotated, backwards}});
}

static ir_id make_queries(decoder *model, ir_id low_rank, const attention_shape *shape)
{
    int size = model->shape.head_size;
    ir_id queries =
        decoder_linear(model, low_rank, "attn.wq_b", model->shape.heads * size, false, 1);
    const ir_vector *ones = decoder_constant_vector(model, "attn.head_norm", size, 1);
    if (decoder_failed(model))
        return IR_NONE;
    return turn(model, ir_head_norm(model->graph, queries, ones, (float)model->shape.epsilon),
                shape, false);
}

/* Each group of heads has a matrix of its own, and one more joins their results. */
static ir_id project_out(decoder *model, ir_id mixed, const attention_shape *shape)
{
    matrix_request request = {.rows = shape->groups * shape->group_rank,
                              .columns =
                                  model->shape.heads / shape->groups * model->shape.head_size,
                              .random_gain = 1};
    const ir_matrix *matrix = decoder_module(model, "attn.wo_a", false, request);
    if (!decoder_failed(model))
        decoder_keep(model, matrix_cut_into_groups(&model->loader, matrix, shape->groups, &matrix,
                                                   decoder_error(model)));
    if (decoder_failed(model))
        return IR_NONE;
    return decoder_linear(model, ir_group_linear(model->graph, mixed, matrix), "attn.wo_b",
                          model->shape.hidden, false, decoder_branch_gain(model));
}

ir_id compressed_attention(decoder *model, ir_id normed)
{
    attention_shape shape = read_shape(model);
    int size = model->shape.head_size;
    ir_id low_rank =
        decoder_norm(model, decoder_linear(model, normed, "attn.wq_a", shape.query_rank, false, 1),
                     "attn.q_norm");
    ir_op attend = {.as.sparse.scale = (float)(1 / sqrt(size))};
    attend.state = append_to_window(model, normed, &shape);
    if (shape.kind != WINDOW_ONLY)
        attend.other_state = compress(model, normed, &shape, "attn.compressor", size);
    if (shape.kind == CHOSEN_ENTRIES)
        attend.inputs[1] = choose_entries(model, normed, low_rank, &shape);
    attend.inputs[0] = make_queries(model, low_rank, &shape);
    attend.vectors[ATTENTION_SINKS] =
        decoder_vector(model, "attn.attn_sink", model->shape.heads, -1, 1);
    if (decoder_failed(model))
        return IR_NONE;
    /* The values were turned as the keys that they are, so the row's own turn is taken back. */
    return project_out(model, turn(model, ir_attend_entries(model->graph, attend), &shape, true),
                       &shape);
}
