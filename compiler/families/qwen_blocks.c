#include "compiler/families/qwen_blocks.h"

#include <math.h>

#include "compiler/families/recurrent.h"

static ir_id norm_and_turn(decoder *model, ir_id x, const char *module)
{
    int head_size = model->shape.head_size;
    x = decoder_head_norm(model, x, module, head_size, 1);
    return decoder_failed(model) ? IR_NONE
                                 : ir_rotate_first(model->graph, x, model->angles, head_size);
}

/* For each head, q_proj has the rows of its query and then those of its gate. */
ir_id qwen_gated_attention(decoder *model, ir_id normed, bool has_bias, ir_id chosen)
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
    ir_id mixed =
        decoder_attend_to_cache(model, (attention_inputs){q, k, v},
                                (ir_attention){size, (float)(1 / sqrt(size)), .chosen = chosen});
    ir_id gated = ir_apply(model->graph, (ir_op){IR_GATE, {mixed, gate}});
    return decoder_linear(model, gated, "self_attn.o_proj", shape->hidden, has_bias,
                          decoder_branch_gain(model));
}

ir_recurrence qwen_read_delta_net(decoder *model)
{
    config_view config = model->config;
    ir_recurrence shape = {
        .rule = RECUR_DELTA,
        .key_heads = config_integer(config, "linear_num_key_heads", 16, 1, DECODER_MAX_HEADS),
        .value_heads = config_integer(config, "linear_num_value_heads", 32, 1, DECODER_MAX_HEADS),
        .key_size = config_integer(config, "linear_key_head_dim", 128, 1, RECURRENT_MAX_SIZE),
        .value_size = config_integer(config, "linear_value_head_dim", 128, 1, RECURRENT_MAX_SIZE),
        .taps = config_integer(config, "linear_conv_kernel_dim", 4, 1, RECURRENT_MAX_TAPS),
        .grouped = model->family == &qwen3_next_family || model->has_tensor_shares,
    };
    recurrent_check_heads(model, &shape, "linear_num_value_heads");
    return shape;
}

static ir_id project_and_group(decoder *model, ir_id normed, const ir_recurrence *shape)
{
    int key_width = shape->key_heads * shape->key_size;
    matrix_request request = {
        .rows = ir_recurrence_columns(shape), .columns = model->shape.hidden, .random_gain = 1};
    const ir_matrix *all = decoder_module(model, "linear_attn.in_proj_qkv", false, request);
    return recurrent_project(model, normed, shape, (recurrent_rows){all},
                             (recurrent_rows){all, key_width},
                             (recurrent_rows){all, 2 * key_width});
}

/* Each of these two gives `op` its inputs, and yields the gate z. */
static ir_id project_apart(decoder *model, ir_id normed, ir_op *op)
{
    const ir_recurrence *shape = &op->as.recur;
    int heads = shape->value_heads;
    op->inputs[RECUR_ROWS] = shape->grouped
                                 ? project_and_group(model, normed, shape)
                                 : decoder_linear(model, normed, "linear_attn.in_proj_qkv",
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

ir_id qwen_delta_net(decoder *model, ir_id normed, ir_recurrence shape, bool has_sigmoid_gate)
{
    ir_op op = {.as.recur = shape};
    bool is_next = model->family == &qwen3_next_family;
    ir_id gate = (is_next ? project_by_key_head : project_apart)(model, normed, &op);
    ir_id mixed = recurrent_add(model, op, "linear_attn", false);
    /* This is the one norm whose weight has no offset. */
    const ir_vector *weight =
        decoder_vector(model, "linear_attn.norm.weight", shape.value_size, 0.9F, 1.1F);
    if (decoder_failed(model))
        return IR_NONE;
    mixed = ir_head_norm(model->graph, mixed, weight, (float)model->shape.epsilon);
    mixed = has_sigmoid_gate ? ir_apply(model->graph, (ir_op){IR_GATE, {mixed, gate}})
                             : ir_activate(model->graph, gate, mixed, IR_SILU_GLU);
    return decoder_linear(model, mixed, "linear_attn.out_proj", model->shape.hidden, false,
                          decoder_branch_gain(model));
}

qwen_mixture qwen_read_mixture(decoder *model, int usual_experts, int usual_top_k)
{
    config_view config = model->config;
    mixture_shape routed =
        experts_read_shape(model, (mixture_shape){.experts = usual_experts,
                                                  .rule = ir_softmax_of_chosen(usual_top_k)});
    routed.width = config_integer(config, "moe_intermediate_size", 512, 1, DECODER_MAX_WIDTH);
    routed.rule.normalised = config_flag(config, "norm_topk_prob", true);
    return (qwen_mixture){routed, config_integer(config, "shared_expert_intermediate_size", 512, 1,
                                                 DECODER_MAX_WIDTH)};
}

ir_id qwen_add_experts(decoder *model, ir_id x, ir_id normed, qwen_mixture mixture)
{
    ir_id shared =
        decoder_gated(model, normed, "mlp.shared_expert", mixture.shared_width, false, IR_SILU_GLU);
    ir_id gate = decoder_router(model, normed, "mlp.shared_expert_gate", 1, false);
    shared = decoder_apply(model, (ir_op){IR_GATE_ROWS, {shared, gate}});
    return experts_add(model, x == IR_NONE ? shared : decoder_add(model, x, shared), normed,
                       mixture.routed,
                       experts_choose_names(model, &separate_expert_names, &joined_expert_names));
}
