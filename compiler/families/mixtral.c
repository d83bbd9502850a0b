/* Mixtral: Llama's attention, with one window for all layers or none, then experts. */
#include "compiler/families/experts.h"

static ir_id mixtral_layer(decoder *model, ir_id x)
{
    decoder_require_silu(model);
    mixture_shape mixture =
        experts_read_shape(model, (mixture_shape){.experts = 8,
                                                  .rule = ir_softmax_of_chosen(2),
                                                  .width = model->shape.intermediate});
    int window = config_integer(model->config, "sliding_window", 0, 1, DECODER_MAX_CONTEXT);
    if (decoder_layer_slides(model, window > 0) != (window > 0))
        config_refuse(model->config, "layer_types", MOEC_UNSUPPORTED,
                      "mixtral has the same window in every layer");
    x = decoder_attention(model, x, (attention_settings){.window = window});
    const expert_names *names =
        experts_choose_names(model, &numbered_expert_names, &joined_expert_names);
    return experts_add(model, x, decoder_norm(model, x, "post_attention_layernorm"), mixture,
                       names);
}

const model_family mixtral_family = {
    .model_type = "mixtral",
    .architecture = "MixtralForCausalLM",
    .defaults = {.layers = 32,
                 .vocabulary = 32000,
                 .hidden = 4096,
                 .intermediate = 14336,
                 .heads = 32,
                 .kv_heads = 8,
                 .max_context = 131072,
                 .epsilon = 1e-5},
    .rope = {.theta = 1000000},
    .layer = mixtral_layer,
};
