/* DeepSeek V3 to V3.2, and the models that are built like them: Kimi K2, GLM-4.7-Flash and GLM-5.
 * Latent attention is followed by a dense block in the first layers, and then by routed and shared
 * experts. */
#include "compiler/families/experts.h"
#include "compiler/families/latent.h"

typedef struct {
    latent_shape attention;
    mixture_shape mixture;
    int dense_layers;
} layer_defaults;

static const layer_defaults DEEPSEEK = {
    {.query_rank = 1536, .latent_size = 512, .plain_size = 128, .value_size = 128},
    {256, 2048, {.top_k = 8, .scale = 2.5F, .groups = 8, .top_groups = 4}},
    .dense_layers = 3,
};

static const layer_defaults GLM = {
    {.query_rank = 768, .latent_size = 512, .plain_size = 192, .value_size = 256},
    {64, 1536, {.top_k = 4, .scale = 1.8F, .groups = 1, .top_groups = 1}},
    .dense_layers = 1,
};

static const layer_defaults SPARSE_GLM = {
    {.query_rank = 2048,
     .latent_size = 512,
     .plain_size = 192,
     .value_size = 256,
     .indexer = {32, .adjacent = true}},
    {256, 2048, {.top_k = 8, .scale = 2.5F, .groups = 1, .top_groups = 1}},
    .dense_layers = 3,
};

static void read_settings(decoder *model)
{
    latent_read_settings(model);
    decoder_require_silu(model);
    decoder_require(model, "scoring_func", "sigmoid");
    decoder_require(model, "topk_method", "noaux_tc");
    if (config_integer(model->config, "moe_layer_freq", 1, 1, DECODER_MAX_LAYERS) != 1)
        config_refuse(model->config, "moe_layer_freq", MOEC_UNSUPPORTED, "only 1 is supported");
}

static bool layer_is_dense(decoder *model, int usual_count)
{
    config_view config = model->config;
    int count = config_integer(config, "first_k_dense_replace", usual_count, 0, DECODER_MAX_LAYERS);
    return !model->is_draft && decoder_layer_is_dense(model, model->layer < count);
}

static void require_sparse_layer(decoder *model)
{
    if (!model->is_draft && !decoder_layer_is_local(model, "deepseek_sparse_attention", true))
        config_refuse(model->config, "layer_types", MOEC_UNSUPPORTED,
                      "every layer of %s has sparse attention", model->family->model_type);
}

static ir_id add_layer(decoder *model, ir_id x, const layer_defaults *defaults)
{
    mixture_shape mixture = experts_read_grouped_shape(model, defaults->mixture);
    int shared = config_integer(model->config, "n_shared_experts", 1, 0, DECODER_MAX_EXPERTS);
    latent_shape attention = latent_read_shape(model, defaults->attention);
    if (attention.indexer.heads > 0)
        require_sparse_layer(model);
    x = decoder_add(model, x,
                    latent_attention(model, decoder_norm(model, x, "input_layernorm"), attention));
    if (layer_is_dense(model, defaults->dense_layers))
        return decoder_feed_forward(model, x, false);
    ir_id normed = decoder_norm(model, x, "post_attention_layernorm");
    if (shared > 0)
        x = decoder_add_gated(model, x, normed, "mlp.shared_experts", shared * mixture.width,
                              false);
    const expert_names *names =
        experts_choose_names(model, &separate_expert_names, &joined_expert_names);
    return experts_add_biased(model, x, normed, mixture, names, "mlp.gate.e_score_correction_bias");
}

static ir_id deepseek_layer(decoder *model, ir_id x)
{
    return add_layer(model, x, &DEEPSEEK);
}

static ir_id glm_layer(decoder *model, ir_id x)
{
    return add_layer(model, x, &GLM);
}

static ir_id sparse_deepseek_layer(decoder *model, ir_id x)
{
    layer_defaults defaults = DEEPSEEK;
    defaults.attention.indexer.heads = 64;
    return add_layer(model, x, &defaults);
}

static ir_id sparse_glm_layer(decoder *model, ir_id x)
{
    return add_layer(model, x, &SPARSE_GLM);
}

static ir_id predict_further(decoder *model, ir_id embedded, ir_id hidden)
{
    ir_id x =
        decoder_mtp_input(model, embedded, hidden, (mtp_modules){"enorm", "hnorm", "eh_proj"});
    return decoder_norm(model, model->family->layer(model, x), "shared_head.norm");
}

static const mtp_head further_layer = {
    "num_nextn_predict_layers",
    (const char *const[]){"eh_proj.weight", NULL},
    predict_further,
    .is_further_layer = true,
};

#define COMMON                                                                                     \
    .rope = {.theta = 10000}, .read_settings = read_settings, .mtp = &further_layer,               \
    .ignored_keys =                                                                                \
        "auto_map ep_size qk_head_dim num_mtp_layers num_nextn_predict_layers architectures "      \
        "aux_loss_alpha seq_aux index_share_for_mtp_iteration moe_router_dtype "                   \
        "ignore_index use_unified_vision_chunk video_placeholder "
#define DEEPSEEK_SIZES(context)                                                                    \
    .defaults = {.layers = 61,                                                                     \
                 .vocabulary = 129280,                                                             \
                 .hidden = 7168,                                                                   \
                 .intermediate = 18432,                                                            \
                 .heads = 128,                                                                     \
                 .head_size = 64,                                                                  \
                 .max_context = (context),                                                         \
                 .epsilon = 1e-6},                                                                 \
    COMMON
#define DEEPSEEK_MODEL DEEPSEEK_SIZES(4096), .layer = deepseek_layer

const model_family deepseek_v3_family = {"deepseek_v3", "DeepseekV3ForCausalLM", DEEPSEEK_MODEL};
const model_family deepseek_v32_family = {"deepseek_v32", "DeepseekV32ForCausalLM",
                                          DEEPSEEK_SIZES(163840), .layer = sparse_deepseek_layer};
const model_family kimi_k2_family = {"kimi_k2", "DeepseekV3ForCausalLM", DEEPSEEK_MODEL};
const model_family kimi_k25_family = {
    "kimi_k25",
    "KimiK25ForConditionalGeneration",
    DEEPSEEK_MODEL,
    .section = "text_config",
    .names = {.body = "language_model.model.", .head = "language_model.lm_head.weight"},
};

const model_family glm4_moe_lite_family = {
    "glm4_moe_lite",
    "Glm4MoeLiteForCausalLM",
    .defaults = {.layers = 47,
                 .vocabulary = 154880,
                 .hidden = 2048,
                 .intermediate = 10240,
                 .heads = 20,
                 .head_size = 64,
                 .max_context = 202752,
                 .epsilon = 1e-5},
    .layer = glm_layer,
    COMMON,
};

const model_family glm_moe_dsa_family = {
    "glm_moe_dsa",
    "GlmMoeDsaForCausalLM",
    .defaults = {.layers = 78,
                 .vocabulary = 154880,
                 .hidden = 6144,
                 .intermediate = 12288,
                 .heads = 64,
                 .head_size = 64,
                 .max_context = 202752,
                 .epsilon = 1e-5},
    .layer = sparse_glm_layer,
    COMMON,
};
