/* Llama 1 to 3, and the models that share their architecture. */
#include <limits.h>

#include "compiler/families/decoder.h"

/* transformers' Llama masks nothing by a window, yet its cache drops keys by it, so a config with
 * one has no single meaning. */
static void refuse_windows(decoder *model)
{
    config_view config = model->config;
    int window = config_integer(config, "sliding_window", INT_MAX, 1, INT_MAX);
    if (config_flag(config, "use_sliding_window", true) && window < model->shape.max_context)
        config_refuse(config, "sliding_window", MOEC_UNSUPPORTED, "Llama has no sliding window");
    if (decoder_layer_slides(model, false))
        config_refuse(config, "layer_types", MOEC_UNSUPPORTED, "Llama has no sliding_attention");
}

static ir_id llama_layer(decoder *model, ir_id x)
{
    refuse_windows(model);
    decoder_require_silu(model);
    attention_settings attention = {.has_bias =
                                        config_flag(model->config, "attention_bias", false)};
    x = decoder_attention(model, x, attention);
    return decoder_feed_forward(model, x, config_flag(model->config, "mlp_bias", false));
}

const model_family llama_family = {
    .model_type = "llama",
    .architecture = "LlamaForCausalLM",
    .defaults = {.layers = 32,
                 .vocabulary = 32000,
                 .hidden = 4096,
                 .intermediate = 11008,
                 .heads = 32,
                 .max_context = 2048,
                 .epsilon = 1e-6},
    .rope = {.theta = 10000},
    .layer = llama_layer,
};
