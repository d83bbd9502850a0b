/* Qwen3.5 and 3.6, with and without experts, and Qwen3-Next. Most layers are Gated DeltaNet, and
 * the others attention with a gate on its result. Experts have a gated shared one beside them. */
#include <string.h>

#include "compiler/families/qwen_blocks.h"

static void check_gates(decoder *model)
{
    config_view config = model->config;
    if (!config_flag(config, "attn_output_gate", true))
        config_refuse(config, "attn_output_gate", MOEC_UNSUPPORTED, "attention must have its gate");
    if (strcmp(config_text(config, "output_gate_type", "silu"), "silu") != 0)
        decoder_require(model, "output_gate_type", "swish");
}

/* Both kinds of layer read all the keys, so that none is left over where one kind is missing. */
static ir_id add_mixer(decoder *model, ir_id x)
{
    config_view config = model->config;
    decoder_require_silu(model);
    check_gates(model);
    int interval = config_integer(config, "full_attention_interval", 4, 1, DECODER_MAX_LAYERS);
    bool has_bias = config_flag(config, "attention_bias", false);
    ir_recurrence shape = qwen_read_delta_net(model);
    bool is_recurrent =
        !model->is_draft &&
        decoder_layer_is_local(model, "linear_attention", (model->layer + 1) % interval != 0);
    ir_id normed = decoder_norm(model, x, "input_layernorm");
    if (decoder_failed(model))
        return IR_NONE;
    return decoder_add(model, x,
                       is_recurrent ? qwen_delta_net(model, normed, shape, false)
                                    : qwen_gated_attention(model, normed, has_bias, IR_NONE));
}

static ir_id dense_layer(decoder *model, ir_id x)
{
    return decoder_feed_forward(model, add_mixer(model, x), false);
}

static ir_id layer_with_experts(decoder *model, ir_id x)
{
    config_view config = model->config;
    bool is_next = model->family == &qwen3_next_family;
    qwen_mixture mixture = qwen_read_mixture(model, is_next ? 512 : 256, is_next ? 10 : 8);
    bool is_dense = decoder_qwen_layer_is_dense(model);
    bool is_listed = config_lists(config, "mlp_only_layers", model->layer, false);
    const char *cause = is_listed ? "mlp_only_layers" : "decoder_sparse_step";
    if (!is_next && (is_dense || !mixture.routed.rule.normalised))
        config_refuse(config, is_dense ? cause : "norm_topk_prob", MOEC_UNSUPPORTED,
                      "every layer of Qwen3.5 has experts, whose weights add up to 1");

    x = add_mixer(model, x);
    if (is_dense)
        return decoder_feed_forward(model, x, false);
    return qwen_add_experts(model, x, decoder_norm(model, x, "post_attention_layernorm"), mixture);
}

/* Its one layer has attention. */
static ir_id predict_further(decoder *model, ir_id embedded, ir_id hidden)
{
    ir_id x = decoder_mtp_input(model, embedded, hidden,
                                (mtp_modules){"pre_fc_norm_embedding", "pre_fc_norm_hidden", "fc"});
    model->layer = 0;
    x = model->family->layer(model, x);
    model->layer = IR_NO_LAYER;
    return decoder_norm(model, x, "norm");
}

static const mtp_head qwen_mtp = {
    "mtp_num_hidden_layers",
    (const char *const[]){"mtp.fc.weight", "mtp.pre_fc_norm_embedding.weight",
                          "mtp.pre_fc_norm_hidden.weight", "mtp.layers.0.input_layernorm.weight",
                          "mtp.norm.weight", NULL},
    predict_further,
};

#define QWEN3_5_MODEL(layer_count, tokens, width, dense_width, kv_head_count)                      \
    .defaults = {.layers = (layer_count),                                                          \
                 .vocabulary = (tokens),                                                           \
                 .hidden = (width),                                                                \
                 .intermediate = (dense_width),                                                    \
                 .heads = 16,                                                                      \
                 .kv_heads = (kv_head_count),                                                      \
                 .head_size = 256,                                                                 \
                 .max_context = 32768,                                                             \
                 .epsilon = 1e-6},                                                                 \
    .rope = {.theta = 10000, .rotated_share = 0.25}, .norm_offset = 1, .mtp = &qwen_mtp,           \
    .ignored_keys = "mtp_* language_model_only mlp_only_layers "
#define DENSE_MODEL QWEN3_5_MODEL(32, 248320, 4096, 12288, 4), .layer = dense_layer
#define MODEL_WITH_EXPERTS QWEN3_5_MODEL(40, 248320, 2048, 5632, 2), .layer = layer_with_experts
#define WITHIN_MULTIMODAL .section = "text_config", .names = {.body = "model.language_model."}
#define ALONE .names = {.other_body = "model.language_model."}

const model_family qwen3_5_family = {"qwen3_5", "Qwen3_5ForConditionalGeneration", DENSE_MODEL,
                                     WITHIN_MULTIMODAL};
const model_family qwen3_5_text_family = {"qwen3_5_text", "Qwen3_5ForCausalLM", DENSE_MODEL, ALONE};
const model_family qwen3_5_moe_family = {"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration",
                                         MODEL_WITH_EXPERTS, WITHIN_MULTIMODAL};
const model_family qwen3_5_moe_text_family = {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM",
                                              MODEL_WITH_EXPERTS, ALONE};
const model_family qwen3_next_family = {"qwen3_next", "Qwen3NextForCausalLM",
                                        QWEN3_5_MODEL(48, 151936, 2048, 5632, 2),
                                        .layer = layer_with_experts};
