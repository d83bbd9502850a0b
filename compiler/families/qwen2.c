/* Qwen2 and Qwen2.5: Llama with biases on q, k and v, and with a window in its later layers. */
#include "compiler/families/decoder.h"

static ir_id qwen2_layer(decoder *model, ir_id x)
{
    decoder_require_silu(model);
    attention_settings attention = {
        .has_bias = true, .lacks_output_bias = true, .window = decoder_qwen_window(model, false)};
    return decoder_feed_forward(model, decoder_attention(model, x, attention), false);
}

const model_family qwen2_family = {
    .model_type = "qwen2",
    .architecture = "Qwen2ForCausalLM",
    .defaults = {.layers = 32,
                 .vocabulary = 151936,
                 .hidden = 4096,
                 .intermediate = 22016,
                 .heads = 32,
                 .kv_heads = 32,
                 .max_context = 32768,
                 .epsilon = 1e-6},
    .rope = {.theta = 10000},
    .layer = qwen2_layer,
};
