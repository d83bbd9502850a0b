/* Qwen3: Llama with a norm on each head of q and k, and with a window as in Qwen2. */
#include "compiler/families/decoder.h"

static ir_id qwen3_layer(decoder *model, ir_id x)
{
    decoder_require_silu(model);
    attention_settings attention = {.has_head_norms = true};
    attention.has_bias = config_flag(model->config, "attention_bias", false);
    attention.window = decoder_qwen_window(model, false);
    return decoder_feed_forward(model, decoder_attention(model, x, attention), false);
}

const model_family qwen3_family = {
    .model_type = "qwen3",
    .architecture = "Qwen3ForCausalLM",
    .defaults = {.layers = 32,
                 .vocabulary = 151936,
                 .hidden = 4096,
                 .intermediate = 22016,
                 .heads = 32,
                 .kv_heads = 32,
                 .head_size = 128,
                 .max_context = 32768,
                 .epsilon = 1e-6},
    .rope = {.theta = 10000},
    .layer = qwen3_layer,
};
