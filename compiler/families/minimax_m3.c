/* MiniMax M3. After a few dense layers, each KV head sees only the blocks of tokens that its own
 * head of an indexer chooses. The activation is that of gpt-oss. */
#include "compiler/families/experts.h"

typedef struct {
    int size;
    int block;
    int local_blocks; /* The row's own and those just before it are always seen. */
    int all_blocks;
    bool is_used;
} indexer_shape;

static void check_section(decoder *model, config_view section)
{
    decoder_require_flag(model, section, "use_sparse_attention", true);
    config_integer(section, "sparse_init_block", 0, 0, 0);
    config_require(section, "sparse_score_type", "max");
}

/* The published configs have a section, which wins over the keys that transformers writes. */
static int read_size(config_view config, const char *key, const char *published_key, int usually,
                     int highest)
{
    return config_integer(config_section(config, "sparse_attention_config"), published_key,
                          config_integer(config, key, usually, 1, highest), 1, highest);
}

static indexer_shape read_indexer(decoder *model)
{
    static const char *const types[] = {"full_attention", "minimax_m3_sparse", NULL};
    config_view config = model->config;
    config_view section = config_section(config, "sparse_attention_config");
    check_section(model, section);
    bool is_listed = decoder_layer_number(model, section, "sparse_attention_freq", 0) != 0;
    indexer_shape shape = {
        read_size(config, "index_head_dim", "sparse_index_dim", 128, DECODER_MAX_HEAD_SIZE),
        read_size(config, "index_block_size", "sparse_block_size", 128, DECODER_MAX_BLOCK),
        read_size(config, "index_local_blocks", "sparse_local_block", 1, DECODER_MAX_BLOCK),
        read_size(config, "index_topk_blocks", "sparse_topk_blocks", 16, DECODER_MAX_BLOCK),
        decoder_layer_choice(model, "layer_types", types, is_listed) == 1,
    };
    int heads = read_size(config, "index_n_heads", "sparse_num_index_heads", 4, DECODER_MAX_HEADS);
    if (!shape.is_used)
        return shape;
    if (heads != model->shape.kv_heads)
        config_refuse(config, "num_key_value_heads", MOEC_UNSUPPORTED,
                      "the indexer has %d heads, and each KV head needs one", heads);
    if (shape.all_blocks <= shape.local_blocks)
        config_refuse(config, section.object ? "sparse_attention_config" : "index_topk_blocks",
                      MOEC_UNSUPPORTED, "a row must see more blocks than its %d local ones",
                      shape.local_blocks);
    if (shape.size < decoder_rotated_size(model, model->angles))
        config_refuse(config, "rotary_dim", MOEC_UNSUPPORTED,
                      "the indexer's heads have only %d elements", shape.size);
    return shape;
}

static ir_id choose_blocks(decoder *model, ir_id normed, indexer_shape shape)
{
    ir_entry_cache keys = {
        .angles = model->angles, .settings.epsilon = (float)model->shape.epsilon, .stride = 1};
    keys.x = decoder_linear(model, normed, "self_attn.index_k_proj", shape.size, false, 1);
    keys.norm = decoder_norm_weight(model, "self_attn.index_k_norm", shape.size, USUAL_NORM);
    ir_id queries = decoder_linear(model, normed, "self_attn.index_q_proj",
                                   model->shape.kv_heads * shape.size, false, 1);
    queries = decoder_head_norm(model, queries, "self_attn.index_q_norm", shape.size, 1);
    if (decoder_failed(model))
        return IR_NONE;
    ir_blocks blocks = {shape.block, .least_tail = 1 + (shape.local_blocks - 1) * shape.block};
    return ir_choose_keys(model->graph,
                          (ir_indexer){.queries = queries,
                                       .angles = model->angles,
                                       .cache = ir_append_entry(model->graph, keys),
                                       .choice = {.blocks = blocks, .by_head = true},
                                       .count = shape.all_blocks - shape.local_blocks});
}

static ir_id add_attention(decoder *model, ir_id x)
{
    indexer_shape indexer = read_indexer(model);
    attention_settings settings = {.has_head_norms = true};
    ir_id normed = decoder_norm(model, x, "input_layernorm");
    if (indexer.is_used)
        settings.chosen = choose_blocks(model, normed, indexer);
    attention_inputs inputs = decoder_project_normed(model, normed, settings);
    if (decoder_failed(model))
        return IR_NONE;
    inputs.q = ir_rotate_first(model->graph, inputs.q, model->angles, model->shape.head_size);
    inputs.k = ir_rotate_first(model->graph, inputs.k, model->angles, model->shape.head_size);
    return decoder_attend(model, x, inputs, settings);
}

static ir_id add_feed_forward(decoder *model, ir_id x)
{
    config_view config = model->config;
    ir_glu glu = {(float)config_number(config, "swiglu_alpha", 1.702, 1e-6, 1e6),
                  (float)config_number(config, "swiglu_limit", 7, 1e-6, 1e30), .up_offset = 1};
    float scale = (float)config_number(config, "routed_scaling_factor", 2, 1e-4, 1e4);
    mixture_shape mixture = experts_read_shape(
        model, (mixture_shape){128, model->shape.intermediate, {4, SCORE_SIGMOID, true, scale}});
    int dense_width =
        config_integer(config, "dense_intermediate_size", 12288, 1, DECODER_MAX_WIDTH);
    int shared_width =
        config_integer(config, "shared_intermediate_size", 3072, 1, DECODER_MAX_WIDTH);
    bool is_listed = decoder_layer_number(model, config, "moe_layer_freq", 1) != 0;
    ir_id normed = decoder_norm(model, x, "post_attention_layernorm");
    if (decoder_layer_is_dense(model, !is_listed))
        return decoder_add(model, x, decoder_gated(model, normed, "mlp", dense_width, false, glu));
    x = decoder_add(
        model, x,
        decoder_gated(model, normed, "block_sparse_moe.shared_experts", shared_width, false, glu));
    return decoder_add(model, x,
                       experts_route(model, normed, mixture, &numbered_expert_names,
                                     "block_sparse_moe.e_score_correction_bias", glu));
}

static ir_id minimax_layer(decoder *model, ir_id x)
{
    if (model->angles == IR_NONE)
        model->angles =
            decoder_partial_angles(model, (rope_defaults){.theta = 5000000}, "rotary_dim", 64);
    return add_feed_forward(model, add_attention(model, x));
}

static void read_settings(decoder *model)
{
    config_view config = model->config;
    decoder_require_flag(model, config, "use_gemma_norm", true);
    decoder_require_flag(model, config, "use_qk_norm", true);
    decoder_require_flag(model, config, "use_routing_bias", true);
    decoder_require_flag(model, config, "attention_output_gate", false);
    decoder_require(model, "qk_norm_type", "per_head");
    decoder_require(model, "scoring_func", "sigmoid");
    config_integer(config, "n_shared_experts", 1, 1, 1);
    decoder_refuse_fp8_cache(model, "have sparse attention");
}

const model_family minimax_m3_family = {
    .model_type = "minimax_m3_vl",
    .architecture = "MiniMaxM3SparseForConditionalGeneration",
    .defaults = {.layers = 60,
                 .vocabulary = 200064,
                 .hidden = 6144,
                 .intermediate = 3072,
                 .heads = 64,
                 .kv_heads = 4,
                 .head_size = 128,
                 .max_context = 524288,
                 .epsilon = 1e-6},
    .layer = minimax_layer,
    .read_settings = read_settings,
    .section = "text_config",
    .names = {.body = "language_model.model.", .head = "language_model.lm_head.weight"},
    .norm_offset = 1,
    /* transformers too ignores hidden_act, which the published configs give as swigluoai. */
    .ignored_keys = "auto_map architectures hidden_act num_mtp_modules num_reward_heads im[ag]* "
                    "*_image_* *projector_* vision_* merged_hidden_size ",
};
