/* DeepSeek V4. Its residual has several streams, and its attention is compressed. Every layer has
 * experts, which in the first layers follow from the token alone. */
#include <string.h>

#include "compiler/families/compressed_attention.h"
#include "compiler/families/experts.h"
#include "compiler/families/streams.h"

static const expert_names names = {
    .router = "ffn.gate",
    .gate = "ffn.experts.*.w1.weight",
    .up = "ffn.experts.*.w3.weight",
    .down = "ffn.experts.*.w2.weight",
};

static mixture_shape read_mixture(decoder *model)
{
    config_view config = model->config;
    mixture_shape shape = experts_read_grouped_shape(
        model,
        (mixture_shape){256, 2048, {.top_k = 6, .scale = 1.5F, .groups = 1, .top_groups = 1}});
    decoder_require_flag(model, config, "norm_topk_prob", true);
    if (shape.rule.groups > 0)
        config_refuse(config, "n_group", MOEC_UNSUPPORTED, "deepseek_v4 has no groups of experts");
    if (strcmp(config_text(config, "scoring_func", ""), "sigmoid") != 0) {
        decoder_require(model, "scoring_func", "sqrtsoftplus");
        shape.rule.score = SCORE_ROOT_OF_SOFTPLUS;
    }
    return shape;
}

static void check_token_experts(decoder *model, const int64_t *experts, int token,
                                mixture_shape shape)
{
    bool is_sound = true;
    for (int i = 0; i < shape.rule.top_k; i++) {
        is_sound &= experts[i] >= 0 && experts[i] < shape.experts;
        for (int earlier = 0; earlier < i; earlier++)
            is_sound &= experts[earlier] != experts[i];
    }
    if (!is_sound)
        decoder_keep(model, moec_fail(decoder_error(model), MOEC_BAD_INPUT,
                                      "tensor %s is damaged: token %d needs %d different experts "
                                      "below %d",
                                      decoder_full_name(model, "ffn.gate.tid2eid", ""), token,
                                      shape.rule.top_k, shape.experts));
}

/* Random numbers become experts that differ, one from each of `top_k` equal runs. */
static void make_distinct(int64_t *experts, mixture_shape shape)
{
    uint64_t run = (uint64_t)(shape.experts / shape.rule.top_k);
    for (int i = 0; i < shape.rule.top_k; i++)
        experts[i] = (int64_t)((uint64_t)experts[i] % run + (uint64_t)i * run);
}

static const ir_vector *load_token_experts(decoder *model, mixture_shape shape)
{
    int tokens = model->shape.vocabulary;
    int top_k = shape.rule.top_k;
    int64_t *table = decoder_integers(
        model, (tensor_request){"ffn.gate.tid2eid", .shape = {tokens, top_k}, 0, UINT8_MAX});
    float *values = NULL;
    const ir_vector *vector =
        decoder_new_vector(model, "ffn.gate.tid2eid", tokens * top_k, &values);
    for (int token = 0; token < tokens && !decoder_failed(model); token++) {
        size_t first = (size_t)token * (size_t)top_k;
        if (checkpoint_is_random(model->loader.weights))
            make_distinct(table + first, shape);
        check_token_experts(model, table + first, token, shape);
        for (size_t i = first; i < first + (size_t)top_k; i++)
            values[i] = (float)table[i];
    }
    return vector;
}

/* The router still weighs the experts that the token names. */
static ir_id route_by_token(decoder *model, ir_id normed, mixture_shape shape, ir_glu glu)
{
    ir_op pin = {IR_PIN_EXPERTS, {[1] = model->token}, .as.pin = {shape.rule.top_k}};
    pin.inputs[0] = decoder_router(model, normed, names.router, shape.experts, false);
    pin.vectors[0] = load_token_experts(model, shape);
    return experts_mix(model, normed, decoder_apply(model, pin), shape, &names,
                       (ir_mixture){.glu = glu});
}

static ir_id mix_experts(decoder *model, ir_id normed)
{
    static const char *const types[] = {"moe", "hash_moe", NULL};
    mixture_shape shape = read_mixture(model);
    ir_glu glu = decoder_limited_silu(model);
    int hash_layers = config_integer(model->config, "num_hash_layers", 3, 0, DECODER_MAX_LAYERS);
    bool follows_token =
        decoder_layer_choice(model, "mlp_layer_types", types, model->layer < hash_layers) == 1;
    ir_id shared = decoder_gated_named(model, normed, "ffn.shared_experts",
                                       (gated_names){"w1", "w3", "w2"}, shape.width, false, glu);
    return decoder_add(model, shared,
                       follows_token
                           ? route_by_token(model, normed, shape, glu)
                           : experts_route(model, normed, shape, &names, "ffn.gate.bias", glu));
}

static ir_id deepseek_layer(decoder *model, ir_id streams)
{
    streams = streams_add_block(model, streams, "hc_attn_", "attn_norm", compressed_attention);
    return streams_add_block(model, streams, "hc_ffn_", "ffn_norm", mix_experts);
}

static void read_settings(decoder *model)
{
    config_view config = model->config;
    config_integer(config, "num_key_value_heads", 1, 1, 1);
    config_integer(config, "n_shared_experts", 1, 1, 1);
    decoder_require_flag(model, config, "rope_interleave", true);
    decoder_require(model, "topk_method", "noaux_tc");
    model->loader.has_fp4_experts = strcmp(config_text(config, "expert_dtype", ""), "fp4") == 0;
    if (!model->loader.has_fp4_experts)
        decoder_require(model, "expert_dtype", "fp8");
    decoder_refuse_fp8_cache(model, "cache windows and compressed entries");
}

static ir_id spread(decoder *model, ir_id embedded)
{
    compressed_attention_make_angles(model);
    return streams_spread(model, embedded, streams_read_shape(model).count);
}

static ir_id finish(decoder *model, ir_id streams)
{
    /* transformers saves them under the first name. */
    const char *prefix = decoder_has_tensor(model, "hc_head.hc_fn") ? "hc_head.hc_" : "hc_head_";
    return decoder_final_norm(model, streams_join(model, streams, prefix));
}

const model_family deepseek_v4_family = {
    .model_type = "deepseek_v4",
    .architecture = "DeepseekV4ForCausalLM",
    .defaults = {.layers = 43,
                 .vocabulary = 129280,
                 .hidden = 4096,
                 .intermediate = 2048,
                 .heads = 64,
                 .kv_heads = 1,
                 .head_size = 512,
                 .max_context = 1048576,
                 .epsilon = 1e-6},
    .layer = deepseek_layer,
    .read_settings = read_settings,
    .names = {.body = "",
              .embedding = "embed.weight",
              .head = "head.weight",
              .other_body = "model.",
              .other_embedding = "embed_tokens.weight"},
    .ignored_keys = "auto_map num_nextn_predict_layers ",
    .spread = spread,
    .finish = finish,
};
