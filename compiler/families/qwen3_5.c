/* Qwen3.5 and 3.6, with and without experts, and Qwen3-Next. Most layers are Gated DeltaNet, and
 * the others attention with a gate on its result. Experts have a gated shared one beside them. */
#include <math.h>
#include <string.h>

#include "compiler/families/experts.h"
#include "compiler/families/recurrent.h"

static ir_id norm_and_turn(decoder *model, ir_id x, const char *module)
{
    int head_size = model->shape.head_size;
    x = decoder_head_norm(model, x, module, head_size, 1);
    return decoder_failed(model) ? IR_NONE
                                 : ir_rotate_first(model->graph, x, model->angles, head_size);
}

/* For each head, q_proj has the rows of its query and then those of its gate. */
static ir_id gated_attention(decoder *model, ir_id normed, bool has_bias)
{
    const decoder_shape *shape = &model->shape;
    int size = shape->head_size;
    int kv_width = shape->kv_heads * size;
    matrix_request request = {
        .rows = 2 * shape->heads * size, .columns = shape->hidden, .random_gain = 1};
    const ir_matrix *both = decoder_module(model, "self_attn.q_proj", has_bias, request);
    ir_id q = decoder_linear_of_rows(model, normed, both,
                                     (row_runs){0, size, shape->heads, 2 * size}, "query");
    ir_id k = decoder_linear(model, normed, "self_attn.k_proj", kv_width, has_bias, 1);
    ir_id v = decoder_linear(model, normed, "self_attn.v_proj", kv_width, has_bias, 1);
    ir_id gate = decoder_linear_of_rows(model, normed, both,
                                        (row_runs){size, size, shape->heads, 2 * size}, "gate");
    q = norm_and_turn(model, q, "self_attn.q_norm");
    k = norm_and_turn(model, k, "self_attn.k_norm");
    if (decoder_failed(model))
        return IR_NONE;
    ir_id mixed = decoder_attend_to_cache(model, (attention_inputs){q, k, v},
                                          (ir_attention){size, (float)(1 / sqrt(size))});
    ir_id gated = ir_apply(model->graph, (ir_op){IR_GATE, {mixed, gate}});
    return decoder_linear(model, gated, "self_attn.o_proj", shape->hidden, has_bias,
                          decoder_branch_gain(model));
}

static ir_recurrence read_delta_net(decoder *model)
{
    config_view config = model->config;
    ir_recurrence shape = {
        .rule = RECUR_DELTA,
        .key_heads = config_integer(config, "linear_num_key_heads", 16, 1, DECODER_MAX_HEADS),
        .value_heads = config_integer(config, "linear_num_value_heads", 32, 1, DECODER_MAX_HEADS),
        .key_size = config_integer(config, "linear_key_head_dim", 128, 1, RECURRENT_MAX_SIZE),
        .value_size = config_integer(config, "linear_value_head_dim", 128, 1, RECURRENT_MAX_SIZE),
        .taps = config_integer(config, "linear_conv_kernel_dim", 4, 1, RECURRENT_MAX_TAPS),
        .grouped = model->family == &qwen3_next_family,
    };
    recurrent_check_heads(model, &shape, "linear_num_value_heads");
    return shape;
}

/* Each of these two gives `op` its inputs, and yields the gate z. */
static ir_id project_apart(decoder *model, ir_id normed, ir_op *op)
{
    const ir_recurrence *shape = &op->as.recur;
    int heads = shape->value_heads;
    op->inputs[RECUR_ROWS] = decoder_linear(model, normed, "linear_attn.in_proj_qkv",
                                            ir_recurrence_columns(shape), false, 1);
    ir_id gate =
        decoder_linear(model, normed, "linear_attn.in_proj_z", heads * shape->value_size, false, 1);
    op->inputs[RECUR_DECAY] = decoder_router(model, normed, "linear_attn.in_proj_a", heads, false);
    op->inputs[RECUR_STRENGTH] =
        decoder_router(model, normed, "linear_attn.in_proj_b", heads, false);
    return gate;
}

/* For each key head, one matrix has rows of q, k, v and z, and the other of b and a. */
static ir_id project_by_key_head(decoder *model, ir_id normed, ir_op *op)
{
    const ir_recurrence *shape = &op->as.recur;
    int groups = shape->key_heads;
    int heads = shape->value_heads / groups;
    int gates = heads * shape->value_size;
    int rows = 2 * shape->key_size + gates;
    matrix_request request = {
        .rows = groups * (rows + gates), .columns = model->shape.hidden, .random_gain = 1};
    const ir_matrix *wide = decoder_module(model, "linear_attn.in_proj_qkvz", false, request);
    request.rows = 2 * shape->value_heads;
    request.role = MATRIX_ROUTER;
    const ir_matrix *narrow = decoder_module(model, "linear_attn.in_proj_ba", false, request);
    op->inputs[RECUR_ROWS] = decoder_linear_of_rows(
        model, normed, wide, (row_runs){0, rows, groups, rows + gates}, "qkv");
    ir_id gate = decoder_linear_of_rows(model, normed, wide,
                                        (row_runs){rows, gates, groups, rows + gates}, "z");
    op->inputs[RECUR_DECAY] = decoder_linear_of_rows(
        model, normed, narrow, (row_runs){heads, heads, groups, 2 * heads}, "a");
    op->inputs[RECUR_STRENGTH] =
        decoder_linear_of_rows(model, normed, narrow, (row_runs){0, heads, groups, 2 * heads}, "b");
    return gate;
}

static ir_id delta_net(decoder *model, ir_id normed, ir_recurrence shape)
{
    ir_op op = {.as.recur = shape};
    ir_id gate = (shape.grouped ? project_by_key_head : project_apart)(model, normed, &op);
    ir_id mixed = recurrent_add(model, op, "linear_attn", false);
    /* This is the one norm whose weight has no offset. */
    const ir_vector *weight =
        decoder_vector(model, "linear_attn.norm.weight", shape.value_size, 0.9F, 1.1F);
    if (decoder_failed(model))
        return IR_NONE;
    mixed = ir_head_norm(model->graph, mixed, weight, (float)model->shape.epsilon);
    return decoder_linear(model, ir_activate(model->graph, gate, mixed, IR_SILU_GLU),
                          "linear_attn.out_proj", model->shape.hidden, false,
                          decoder_branch_gain(model));
}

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
    ir_recurrence shape = read_delta_net(model);
    bool is_recurrent =
        !model->is_draft &&
        decoder_layer_is_local(model, "linear_attention", (model->layer + 1) % interval != 0);
    ir_id normed = decoder_norm(model, x, "input_layernorm");
    if (decoder_failed(model))
        return IR_NONE;
    return decoder_add(model, x,
                       is_recurrent ? delta_net(model, normed, shape)
                                    : gated_attention(model, normed, has_bias));
}

static ir_id dense_layer(decoder *model, ir_id x)
{
    return decoder_feed_forward(model, add_mixer(model, x), false);
}

static ir_id add_shared_expert(decoder *model, ir_id x, ir_id normed, int width)
{
    ir_id shared = decoder_gated(model, normed, "mlp.shared_expert", width, false, IR_SILU_GLU);
    ir_id gate = decoder_router(model, normed, "mlp.shared_expert_gate", 1, false);
    if (decoder_failed(model))
        return IR_NONE;
    return ir_add(model->graph, x, ir_apply(model->graph, (ir_op){IR_GATE_ROWS, {shared, gate}}));
}

static ir_id layer_with_experts(decoder *model, ir_id x)
{
    config_view config = model->config;
    bool is_next = model->family == &qwen3_next_family;
    mixture_shape mixture =
        experts_read_shape(model, (mixture_shape){.experts = is_next ? 512 : 256,
                                                  .rule = ir_softmax_of_chosen(is_next ? 10 : 8)});
    mixture.width = config_integer(config, "moe_intermediate_size", 512, 1, DECODER_MAX_WIDTH);
    mixture.rule.normalised = config_flag(config, "norm_topk_prob", true);
    int shared_width =
        config_integer(config, "shared_expert_intermediate_size", 512, 1, DECODER_MAX_WIDTH);
    bool is_dense = decoder_qwen_layer_is_dense(model);
    bool is_listed = config_lists(config, "mlp_only_layers", model->layer, false);
    const char *cause = is_listed ? "mlp_only_layers" : "decoder_sparse_step";
    if (!is_next && (is_dense || !mixture.rule.normalised))
        config_refuse(config, is_dense ? cause : "norm_topk_prob", MOEC_UNSUPPORTED,
                      "every layer of Qwen3.5 has experts, whose weights add up to 1");

    x = add_mixer(model, x);
    if (is_dense)
        return decoder_feed_forward(model, x, false);
    ir_id normed = decoder_norm(model, x, "post_attention_layernorm");
    x = add_shared_expert(model, x, normed, shared_width);
    return experts_add(model, x, normed, mixture,
                       experts_choose_names(model, &separate_expert_names, &joined_expert_names));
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
