/* GLM-5.3-Flash. Its residual has several streams. Most layers are Kimi Delta Attention (KDA), and
 * the others latent attention without rotation, to the blocks of tokens that an indexer chooses. */
#include "compiler/families/experts.h"
#include "compiler/families/latent.h"
#include "compiler/families/recurrent.h"
#include "compiler/families/streams.h"

static float read_decay_floor(decoder *model, config_view section)
{
    config_view config = model->config;
    decoder_require_flag(model, section, "safe_gate", true);
    if (!section.object && config_is_null(config, "linear_lower_bound"))
        config_refuse(config, "linear_lower_bound", MOEC_UNSUPPORTED, "the decays need a bound");
    double floor = config_number(config, "linear_lower_bound", -5, -1000, -1e-6);
    return (float)config_number(section, "gate_lower_bound", floor, -1000, -1e-6);
}

/* The published configs have a section, which wins over the keys that transformers writes. */
static ir_recurrence read_recurrence(decoder *model)
{
    config_view config = model->config;
    config_view section = config_section(config, "linear_attn_config");
    int heads = config_integer(config, "linear_num_heads", 64, 1, DECODER_MAX_HEADS);
    int size = config_integer(config, "linear_head_dim", 128, 2, RECURRENT_MAX_SIZE);
    int taps = config_integer(config, "linear_conv_kernel_dim", 4, 1, RECURRENT_MAX_TAPS);
    heads = config_integer(section, "num_heads", heads, 1, DECODER_MAX_HEADS);
    size = config_integer(section, "head_dim", size, 2, RECURRENT_MAX_SIZE);
    ir_recurrence shape = {
        RECUR_DELTA,
        heads,
        heads,
        size,
        size,
        .taps = config_integer(section, "short_conv_kernel_size", taps, 1, RECURRENT_MAX_TAPS),
        .grouped = model->has_tensor_shares,
        .decay_floor = read_decay_floor(model, section),
    };
    recurrent_check_heads(model, &shape, "linear_num_heads");
    return shape;
}

static recurrent_rows load_projection(decoder *model, const char *module, int rows)
{
    matrix_request request = {.rows = rows, .columns = model->shape.hidden, .random_gain = 1};
    return (recurrent_rows){decoder_module(model, module, false, request)};
}

static ir_id delta_attention(decoder *model, ir_id normed, ir_recurrence shape)
{
    int size = shape.key_size;
    int width = shape.key_heads * size;
    recurrent_rows queries = load_projection(model, "self_attn.q_proj", width);
    recurrent_rows keys = load_projection(model, "self_attn.k_proj", width);
    recurrent_rows values = load_projection(model, "self_attn.v_proj", width);
    ir_op op = {.as.recur = shape};
    op.inputs[RECUR_ROWS] = recurrent_project(model, normed, &shape, queries, keys, values);
    op.inputs[RECUR_STRENGTH] =
        decoder_router(model, normed, "self_attn.b_proj", shape.key_heads, false);
    op.inputs[RECUR_DECAY] = decoder_from_low_rank(
        model, decoder_router(model, normed, "self_attn.f_a_proj", size, false),
        (matrix_request){"self_attn.f_b_proj.weight", "self_attn.dt_bias", .rows = width,
                         .random_gain = 1, .role = MATRIX_ROUTER});
    ir_id gate = decoder_from_low_rank(
        model, decoder_router(model, normed, "self_attn.g_a_proj", size, false),
        (matrix_request){"self_attn.g_b_proj.weight", .rows = width, .random_gain = 1,
                         .role = MATRIX_ROUTER});
    ir_id mixed = decoder_head_norm(model, recurrent_add(model, op, "self_attn", false),
                                    "self_attn.o_norm", size, 1);
    return decoder_linear(model, decoder_apply(model, (ir_op){IR_GATE, {mixed, gate}}),
                          "self_attn.o_proj", model->shape.hidden, false,
                          decoder_branch_gain(model));
}

/* Both kinds of layer read all the keys, so that none is left over where one kind is missing. */
static ir_id mix_tokens(decoder *model, ir_id normed)
{
    static const char *const types[] = {"linear_attention", "deepseek_sparse_attention",
                                        "full_attention", NULL};
    latent_shape usual = {.query_rank = 1536,
                          .latent_size = 512,
                          .plain_size = 256,
                          .value_size = 256,
                          .indexer = {.heads = 32, .pool = 16},
                          .epsilon = (float)model->shape.epsilon};
    latent_shape attention = latent_read_shape(model, usual);
    ir_recurrence recurrence = read_recurrence(model);
    return decoder_layer_choice(model, "layer_types", types, model->layer % 4 == 3) == 0
               ? delta_attention(model, normed, recurrence)
               : latent_attention(model, normed, attention);
}

static ir_id feed_forward(decoder *model, ir_id normed)
{
    config_view config = model->config;
    mixture_shape mixture = experts_read_grouped_shape(
        model,
        (mixture_shape){288, 2048, {.top_k = 8, .scale = 2.5F, .groups = 1, .top_groups = 1}});
    int shared = config_integer(config, "n_shared_experts", 1, 1, DECODER_MAX_EXPERTS);
    int dense_layers = config_integer(config, "first_k_dense_replace", 3, 0, DECODER_MAX_LAYERS);
    ir_glu glu = decoder_limited_silu(model);
    if (decoder_layer_is_dense(model, model->layer < dense_layers))
        return decoder_gated(model, normed, "mlp", model->shape.intermediate, false, glu);
    ir_id always =
        decoder_gated(model, normed, "mlp.shared_experts", shared * mixture.width, false, glu);
    const expert_names *names =
        experts_choose_names(model, &separate_expert_names, &joined_expert_names);
    return decoder_add(
        model, always,
        experts_route(model, normed, mixture, names, "mlp.gate.e_score_correction_bias", glu));
}

static ir_id glm5_layer(decoder *model, ir_id streams)
{
    streams = streams_add_block(model, streams, "hc_attn_", "input_layernorm", mix_tokens);
    return streams_add_block(model, streams, "hc_ffn_", "post_attention_layernorm", feed_forward);
}

static void read_settings(decoder *model)
{
    config_view config = model->config;
    static const char *const always[] = {"mhc", "mla_use_nope", "index_kpool_compress",
                                         "index_kpool_always_select_tail"};
    for (size_t i = 0; i < MOEC_COUNT(always); i++)
        decoder_require_flag(model, config, always[i], true);
    model->shape.head_size = config_integer(config, "qk_rope_head_dim", 0, 0, 0);
    decoder_require(model, "scoring_func", "sigmoid");
    decoder_require(model, "topk_method", "noaux_tc");
    decoder_refuse_fp8_cache(model, "cache latents");
}

static ir_id spread(decoder *model, ir_id embedded)
{
    return streams_spread(model, embedded, streams_read_shape(model).count);
}

static ir_id finish(decoder *model, ir_id streams)
{
    return decoder_final_norm(model, streams_join(model, streams, NULL));
}

const model_family glm5_next_family = {
    .model_type = "glm5_next",
    .architecture = "Glm5NextForConditionalGeneration",
    .defaults = {.layers = 45,
                 .vocabulary = 154880,
                 .hidden = 4096,
                 .intermediate = 12288,
                 .heads = 64,
                 .max_context = 1048576,
                 .epsilon = 1e-5},
    .layer = glm5_layer,
    .read_settings = read_settings,
    .section = "text_config",
    .names = {.body = "model.language_model."},
    .ignored_keys = "head_dim qk_head_dim num_nextn_predict_layers index_share_for_mtp_iteration ",
    .ignores_head_dim = true,
    .spread = spread,
    .finish = finish,
};
