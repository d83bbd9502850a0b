/* MiniMax M2 to M2.7. The norms of q and k span all heads, and only a head's first elements turn.
 */
#include "compiler/families/experts.h"

static void check_fixed_keys(decoder *model)
{
    config_view config = model->config;
    decoder_require_silu(model);
    decoder_require(model, "scoring_func", "sigmoid");
    decoder_require(model, "qk_norm_type", "per_layer");
    decoder_require_flag(model, config, "use_qk_norm", true);
    decoder_require_flag(model, config, "use_routing_bias", true);
    if (config_integer(config, "shared_intermediate_size", 0, 0, DECODER_MAX_WIDTH) > 0)
        config_refuse(config, "shared_intermediate_size", MOEC_UNSUPPORTED,
                      "minimax_m2 has no shared expert");
    if (config_lists(config, "attn_type_list", 0, false))
        config_refuse(config, "attn_type_list", MOEC_UNSUPPORTED,
                      "minimax_m2 has full attention in every layer");
}

static ir_id finish_heads(decoder *model, ir_id x, const char *norm_name, int heads)
{
    int head_size = model->shape.head_size;
    const ir_vector *weight = decoder_vector(model, norm_name, heads * head_size, 0.9F, 1.1F);
    if (decoder_failed(model))
        return IR_NONE;
    x = ir_norm(model->graph, x, weight, (float)model->shape.epsilon);
    return ir_rotate_first(model->graph, x, model->angles, head_size);
}

static ir_id minimax_layer(decoder *model, ir_id x)
{
    check_fixed_keys(model);
    /* transformers knows only partial_rotary_factor, but the published configs have rotary_dim. */
    if (model->angles == IR_NONE)
        model->angles = decoder_partial_angles(model, (rope_defaults){.theta = 5000000},
                                               "rotary_dim", model->shape.head_size);
    mixture_shape mixture = {.experts = 256,
                             .width = model->shape.intermediate,
                             .rule = {8, SCORE_SIGMOID, .normalised = true, .scale = 1}};
    mixture = experts_read_shape(model, mixture);
    attention_settings attention = {0};
    attention_inputs inputs = decoder_project(model, x, attention);
    inputs.q = finish_heads(model, inputs.q, "self_attn.q_norm.weight", model->shape.heads);
    inputs.k = finish_heads(model, inputs.k, "self_attn.k_norm.weight", model->shape.kv_heads);
    x = decoder_attend(model, x, inputs, attention);
    const expert_names *names =
        experts_choose_names(model, &numbered_expert_names, &joined_expert_names);
    return experts_add_biased(model, x, decoder_norm(model, x, "post_attention_layernorm"), mixture,
                              names,
                              names->gate_up ? "mlp.e_score_correction_bias"
                                             : "block_sparse_moe.e_score_correction_bias");
}

const model_family minimax_m2_family = {
    .model_type = "minimax_m2",
    .architecture = "MiniMaxM2ForCausalLM",
    .defaults = {.layers = 62,
                 .vocabulary = 200064,
                 .hidden = 3072,
                 .intermediate = 1536,
                 .heads = 48,
                 .kv_heads = 8,
                 .head_size = 128,
                 .max_context = 196608,
                 .epsilon = 1e-6},
    .layer = minimax_layer,
    /* The checkpoints do not have the MTP heads that these describe. */
    .ignored_keys = "auto_map use_mtp num_mtp_modules mtp_transformer_layers ",
};
