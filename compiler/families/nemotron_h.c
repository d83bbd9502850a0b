/* Nemotron 3. A layer is one block: Mamba-2, attention without rotation, experts, or a dense block.
 * The last two have a squared ReLU and no gate. */
#include <math.h>
#include <string.h>

#include "compiler/families/experts.h"
#include "compiler/families/recurrent.h"

static const expert_names hub_names = {
    .up = "mixer.experts.*.up_proj.weight",
    .down = "mixer.experts.*.down_proj.weight",
};

static const expert_names stacked_names = {
    .up = "mixer.experts.up_proj",
    .down = "mixer.experts.down_proj",
};

static const mixture_shape USUAL_MIXTURE = {8, 7688, {2, .scale = 1, .groups = 1, .top_groups = 1}};
static const ir_glu SQUARED_RELU = {.activation = ACTIVATION_SQUARED_RELU};

/* Every layer reads all of these, so that no key is left over where a kind of layer is missing. */
typedef struct {
    ir_recurrence mamba;
    bool convolution_has_bias;
    bool mamba_has_bias;
    bool dense_has_bias;
    mixture_shape mixture;
    int shared_width;
    int latent_width; /* 0 if the experts work on the hidden size. */
} block_settings;

static ir_recurrence read_mamba(decoder *model)
{
    config_view config = model->config;
    ir_recurrence shape = {
        .rule = RECUR_STATE_SPACE,
        .key_heads = config_integer(config, "n_groups", 8, 1, DECODER_MAX_HEADS),
        .value_heads = config_integer(config, "mamba_num_heads", 128, 1, DECODER_MAX_HEADS),
        .key_size = config_integer(config, "ssm_state_size", 128, 1, RECURRENT_MAX_SIZE),
        .value_size = config_integer(config, "mamba_head_dim", 64, 1, RECURRENT_MAX_SIZE),
        .taps = config_integer(config, "conv_kernel", 4, 1, RECURRENT_MAX_TAPS),
        .grouped = model->has_tensor_shares,
    };
    /* These are older names, which win in transformers. */
    shape.key_heads =
        config_integer(config, "mamba_n_groups", shape.key_heads, 1, DECODER_MAX_HEADS);
    shape.taps = config_integer(config, "mamba_d_conv", shape.taps, 1, RECURRENT_MAX_TAPS);
    recurrent_check_heads(model, &shape, "mamba_num_heads");
    return shape;
}

static block_settings read_blocks(decoder *model)
{
    config_view config = model->config;
    block_settings settings = {.mamba = read_mamba(model)};
    settings.mixture = experts_read_grouped_shape(model, USUAL_MIXTURE);
    settings.convolution_has_bias =
        config_flag(config, "mamba_conv_bias", config_flag(config, "use_conv_bias", true));
    settings.mamba_has_bias = config_flag(config, "use_bias", false);
    settings.dense_has_bias = config_flag(config, "mlp_bias", false);
    settings.shared_width =
        config_integer(config, "moe_shared_expert_intermediate_size", 7688, 1, DECODER_MAX_WIDTH);
    settings.latent_width = config_integer(config, "moe_latent_size", 0, 1, DECODER_MAX_WIDTH);
    return settings;
}

static ir_id mamba(decoder *model, ir_id normed, const block_settings *settings)
{
    const ir_recurrence *shape = &settings->mamba;
    ir_graph *graph = model->graph;
    int width = shape->value_heads * shape->value_size;
    int columns = ir_recurrence_columns(shape);
    matrix_request request = {.rows = width + columns + shape->value_heads,
                              .columns = model->shape.hidden,
                              .random_gain = 1};
    const ir_matrix *all =
        decoder_module(model, "mixer.in_proj", settings->mamba_has_bias, request);
    ir_op op = {.as.recur = *shape};
    int first_key = 2 * width;
    int first_query = first_key + shape->key_heads * shape->key_size;
    op.inputs[RECUR_ROWS] =
        shape->grouped
            ? recurrent_project(model, normed, shape, (recurrent_rows){all, first_query},
                                (recurrent_rows){all, first_key}, (recurrent_rows){all, width})
            : decoder_linear_of_rows(model, normed, all, (row_runs){width, columns, 1}, "xBC");
    ir_id gate = decoder_linear_of_rows(model, normed, all, (row_runs){0, width, 1}, "z");
    op.inputs[RECUR_DECAY] = decoder_linear_of_rows(
        model, normed, all, (row_runs){width + columns, shape->value_heads, 1}, "dt");
    ir_id mixed = recurrent_add(model, op, "mixer", settings->convolution_has_bias);
    const ir_vector *weight = decoder_vector(model, "mixer.norm.weight", width, 0.9F, 1.1F);
    if (decoder_failed(model))
        return IR_NONE;
    ir_op norm = {IR_GROUP_NORM,
                  {ir_activate(graph, gate, mixed, IR_SILU_GLU)},
                  .vectors = {weight},
                  .as.head_norm = {width / shape->key_heads, (float)model->shape.epsilon}};
    return decoder_linear(model, ir_apply(graph, norm), "mixer.out_proj", model->shape.hidden,
                          settings->mamba_has_bias, decoder_branch_gain(model));
}

static ir_id attention(decoder *model, ir_id normed)
{
    const decoder_shape *shape = &model->shape;
    int size = shape->head_size;
    ir_id q = decoder_linear(model, normed, "mixer.q_proj", shape->heads * size, false, 1);
    ir_id k = decoder_linear(model, normed, "mixer.k_proj", shape->kv_heads * size, false, 1);
    ir_id v = decoder_linear(model, normed, "mixer.v_proj", shape->kv_heads * size, false, 1);
    if (decoder_failed(model))
        return IR_NONE;
    ir_id mixed = decoder_attend_to_cache(model, (attention_inputs){q, k, v},
                                          (ir_attention){size, (float)(1 / sqrt(size))});
    return decoder_linear(model, mixed, "mixer.o_proj", shape->hidden, false,
                          decoder_branch_gain(model));
}

/* Latent experts work between two projections. The router and the shared expert do not. */
static ir_id add_experts(decoder *model, ir_id x, ir_id normed, const block_settings *settings)
{
    int experts = settings->mixture.experts;
    bool has_bias = settings->dense_has_bias;
    x = decoder_add(model, x,
                    decoder_gated(model, normed, "mixer.shared_experts", settings->shared_width,
                                  has_bias, SQUARED_RELU));
    ir_id logits = decoder_router(model, normed, "mixer.gate", experts, false);
    ir_mixture mixture = {
        .glu = SQUARED_RELU,
        .bias = decoder_vector(model, "mixer.gate.e_score_correction_bias", experts, -0.01F, 0.01F),
    };
    ir_id input = normed;
    if (settings->latent_width > 0)
        input = decoder_linear(model, normed, "mixer.fc1_latent_proj", settings->latent_width,
                               has_bias, 1);
    ir_id routed = experts_mix(model, input, logits, settings->mixture,
                               experts_choose_names(model, &hub_names, &stacked_names), mixture);
    if (settings->latent_width > 0)
        routed = decoder_linear(model, routed, "mixer.fc2_latent_proj", model->shape.hidden,
                                has_bias, 1);
    return decoder_add(model, x, routed);
}

static char letter_of(const char *type)
{
    static const struct {
        const char *type;
        char letter;
    } types[] = {{"mamba", 'M'},     {"linear_attention", 'M'},
                 {"attention", '*'}, {"full_attention", '*'},
                 {"moe", 'E'},       {"mlp", '-'}};
    for (size_t i = 0; type && i < MOEC_COUNT(types); i++)
        if (strcmp(type, types[i].type) == 0)
            return types[i].letter;
    return '?';
}

/* Where a config says what each layer is: in a list, or else as letters. */
typedef struct {
    const char *list_key;
    const char *pattern_key;
    const char *usual_pattern;
} layer_kinds;

static const layer_kinds MODEL_KINDS = {"layers_block_type", "hybrid_override_pattern", "ME*-"};
static const layer_kinds MTP_KINDS = {"mtp_layers_block_type", "mtp_hybrid_override_pattern", "*E"};

static const char *key_of(const decoder *model, const layer_kinds *kinds)
{
    return config_value(model->config, kinds->list_key) ? kinds->list_key : kinds->pattern_key;
}

static int count_layers(const decoder *model, const layer_kinds *kinds)
{
    const cJSON *list = config_value(model->config, kinds->list_key);
    size_t letters = strlen(config_text(model->config, kinds->pattern_key, kinds->usual_pattern));
    size_t layers = list ? (size_t)cJSON_GetArraySize(list) : letters;
    if (layers >= 1 && layers <= DECODER_MAX_LAYERS)
        return (int)layers;
    config_refuse(model->config, key_of(model, kinds), MOEC_BAD_INPUT,
                  "it must describe from 1 to %d layers", DECODER_MAX_LAYERS);
    return 1;
}

static ir_id nemotron_layer(decoder *model, ir_id x)
{
    const layer_kinds *kinds = model->is_draft ? &MTP_KINDS : &MODEL_KINDS;
    block_settings settings = read_blocks(model);
    const cJSON *list = config_value(model->config, kinds->list_key);
    const char *pattern = config_text(model->config, kinds->pattern_key, kinds->usual_pattern);
    ir_id normed = decoder_norm(model, x, "norm");
    if (decoder_failed(model))
        return IR_NONE;
    switch (list ? letter_of(cJSON_GetStringValue(cJSON_GetArrayItem(list, model->layer)))
                 : pattern[model->layer]) {
    case 'M':
        if (model->is_draft)
            config_refuse(model->config, key_of(model, kinds), MOEC_UNSUPPORTED,
                          "a draft can have no Mamba layer");
        return decoder_add(model, x, mamba(model, normed, &settings));
    case '*':
        return decoder_add(model, x, attention(model, normed));
    case 'E':
        return add_experts(model, x, normed, &settings);
    case '-':
        return decoder_add(model, x,
                           decoder_gated(model, normed, "mixer", model->shape.intermediate,
                                         settings.dense_has_bias, SQUARED_RELU));
    default:
        config_refuse(model->config, key_of(model, kinds), MOEC_UNSUPPORTED,
                      "layer %d must be mamba (M), attention (*), moe (E) or mlp (-)",
                      model->layer);
        return IR_NONE;
    }
}

/* The first layer also has the projection before it, and the last one the norm after it. */
static ir_id predict_further(decoder *model, ir_id embedded, ir_id hidden)
{
    int layers = count_layers(model, &MTP_KINDS);
    model->layer = 0;
    ir_id x =
        decoder_mtp_input(model, embedded, hidden, (mtp_modules){"enorm", "hnorm", "eh_proj"});
    for (int layer = 0; layer < layers; layer++) {
        model->layer = layer;
        x = nemotron_layer(model, x);
    }
    return decoder_norm(model, x, "final_layernorm");
}

static const mtp_head nemotron_mtp = {
    "num_nextn_predict_layers",
    (const char *const[]){"mtp.layers.0.eh_proj.weight", "mtp.layers.1.norm.weight", NULL},
    predict_further,
};

static void check_time_step_limit(config_view config, const char *key)
{
    const cJSON *limit = config_value(config, key);
    const cJSON *highest = cJSON_GetArrayItem(limit, 1);
    /* transformers 5 writes an infinity as an object. */
    bool has_highest = cJSON_IsNumber(highest) && highest->valuedouble < 1e30;
    if (limit && (cJSON_GetNumberValue(cJSON_GetArrayItem(limit, 0)) != 0 || has_highest))
        config_refuse(config, key, MOEC_UNSUPPORTED, "only [0, Infinity] is supported");
}

static void read_settings(decoder *model)
{
    config_view config = model->config;
    model->shape.layers = count_layers(model, &MODEL_KINDS);
    model->shape.epsilon = config_number(config, "layer_norm_epsilon", 1e-5, 1e-30, 1);
    decoder_require(model, "mlp_hidden_act", "relu2");
    decoder_require(model, "mamba_hidden_act", "silu");
    config_integer(config, "n_shared_experts", 1, 1, 1);
    check_time_step_limit(config, "time_step_limit");
    check_time_step_limit(config, "mamba_dt_limit"); /* This is its older name. */
}

const model_family nemotron_h_family = {
    .model_type = "nemotron_h",
    .architecture = "NemotronHForCausalLM",
    .defaults = {.layers = 4,
                 .vocabulary = 131072,
                 .hidden = 4096,
                 .intermediate = 21504,
                 .heads = 32,
                 .kv_heads = 8,
                 .head_size = 128,
                 .max_context = 4096,
                 .epsilon = 1e-5},
    .layer = nemotron_layer,
    .read_settings = read_settings,
    .names = {"backbone.", "model.", "embeddings.weight", "norm_f"},
    /* The time steps only say how training began. The model has no use for RoPE's keys. */
    .ignored_keys = "auto_map chunk_size expand norm_eps num_logits_to_keep use_mamba_kernels "
                    "rescale_prenorm_residual residual_in_fp32 time_step_m* time_step_floor "
                    "rope_theta partial_rotary_factor moe_shared_expert_overlap mtp_* "
                    "num_nextn_predict_layers ",
    .mtp = &nemotron_mtp,
};
