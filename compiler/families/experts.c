#include "compiler/families/experts.h"

#include <string.h>

const expert_names separate_expert_names = {
    .router = "mlp.gate",
    .gate = "mlp.experts.*.gate_proj.weight",
    .up = "mlp.experts.*.up_proj.weight",
    .down = "mlp.experts.*.down_proj.weight",
};

const expert_names numbered_expert_names = {
    .router = "block_sparse_moe.gate",
    .gate = "block_sparse_moe.experts.*.w1.weight",
    .up = "block_sparse_moe.experts.*.w3.weight",
    .down = "block_sparse_moe.experts.*.w2.weight",
};

const expert_names joined_expert_names = {
    .router = "mlp.gate",
    .gate_up = "mlp.experts.gate_up_proj",
    .down = "mlp.experts.down_proj",
};

mixture_shape experts_read_shape(decoder *model, mixture_shape defaults)
{
    config_view config = model->config;
    mixture_shape shape = defaults;
    shape.experts =
        config_integer(config, "num_local_experts", shape.experts, 1, DECODER_MAX_EXPERTS);
    shape.experts = config_integer(config, "num_experts", shape.experts, 1, DECODER_MAX_EXPERTS);
    shape.rule.top_k =
        config_integer(config, "num_experts_per_tok", shape.rule.top_k, 1, DECODER_MAX_EXPERTS);
    if (shape.rule.top_k > shape.experts)
        config_refuse(config, "num_experts_per_tok", MOEC_BAD_INPUT,
                      "%d of %d experts cannot be chosen", shape.rule.top_k, shape.experts);
    return shape;
}

mixture_shape experts_read_grouped_shape(decoder *model, mixture_shape defaults)
{
    config_view config = model->config;
    mixture_shape shape = {
        .experts =
            config_integer(config, "n_routed_experts", defaults.experts, 1, DECODER_MAX_EXPERTS),
        .width =
            config_integer(config, "moe_intermediate_size", defaults.width, 1, DECODER_MAX_WIDTH),
        .rule = {.top_k = defaults.rule.top_k,
                 .score = SCORE_SIGMOID,
                 .normalised = config_flag(config, "norm_topk_prob", true),
                 .scale = (float)config_number(config, "routed_scaling_factor", defaults.rule.scale,
                                               1e-4, 1e4)},
    };
    shape = experts_read_shape(model, shape);
    int groups = config_integer(config, "n_group", defaults.rule.groups, 1, shape.experts);
    int top_groups = config_integer(config, "topk_group", defaults.rule.top_groups, 1, groups);
    if (top_groups >= groups)
        return shape;
    int group_size = shape.experts / groups;
    if (shape.experts % groups != 0 || group_size < 2 || top_groups * group_size < shape.rule.top_k)
        config_refuse(config, "n_group", MOEC_BAD_INPUT,
                      "%d experts must make equal groups of two or more, of which %d hold %d",
                      shape.experts, top_groups, shape.rule.top_k);
    shape.rule.groups = groups;
    shape.rule.top_groups = top_groups;
    return shape;
}

const expert_names *experts_choose_names(decoder *model, const expert_names *usual,
                                         const expert_names *other)
{
    return decoder_has_tensor(model, other->gate_up ? other->gate_up : other->up) ? other : usual;
}

static const ir_matrix *load(decoder *model, const expert_names *names, matrix_request request)
{
    request.transposed = names->transposed;
    request.separate = strchr(request.name, '*') != NULL;
    return decoder_matrix(model, request);
}

static void load_inward(decoder *model, const expert_names *names, matrix_request request,
                        ir_mixture *mixture)
{
    if (names->gate_up) {
        request.name = names->gate_up;
        request.rows *= 2;
        const ir_matrix *both = load(model, names, request);
        mixture->gate = decoder_half(model, both, 0, false);
        mixture->up = decoder_half(model, both, 1, false);
        return;
    }
    request.name = names->gate ? names->gate : names->up;
    mixture->gate = load(model, names, request);
    request.name = names->up;
    mixture->up = names->gate ? load(model, names, request) : mixture->gate;
    config_reader *reader = model->config.reader;
    if (!decoder_failed(model))
        reader->status =
            matrix_match_formats(&model->loader, &mixture->gate, &mixture->up, reader->err);
}

ir_id experts_mix(decoder *model, ir_id input, ir_id logits, mixture_shape shape,
                  const expert_names *names, ir_mixture mixture)
{
    if (decoder_failed(model))
        return IR_NONE;
    int width = ir_width(ir_current(model->graph), input);
    matrix_request inward = {
        .experts = shape.experts, .rows = shape.width, .columns = width, .random_gain = 1};
    load_inward(model, names, inward, &mixture);
    matrix_request outward = {.name = names->down,
                              .experts = shape.experts,
                              .rows = width,
                              .columns = shape.width,
                              .random_gain = decoder_branch_gain(model)};
    mixture.down = load(model, names, outward);
    mixture.rule = shape.rule;
    return decoder_failed(model) ? IR_NONE : ir_experts(model->graph, input, logits, mixture);
}

ir_id experts_add(decoder *model, ir_id x, ir_id normed, mixture_shape shape,
                  const expert_names *names)
{
    return experts_add_biased(model, x, normed, shape, names, NULL);
}

ir_id experts_route(decoder *model, ir_id normed, mixture_shape shape, const expert_names *names,
                    const char *bias_name, ir_glu glu)
{
    ir_id logits = decoder_router(model, normed, names->router, shape.experts, false);
    ir_mixture mixture = {.glu = glu};
    if (bias_name)
        mixture.bias = decoder_vector(model, bias_name, shape.experts, -0.01F, 0.01F);
    return experts_mix(model, normed, logits, shape, names, mixture);
}

ir_id experts_add_biased(decoder *model, ir_id x, ir_id normed, mixture_shape shape,
                         const expert_names *names, const char *bias_name)
{
    return decoder_add(model, x,
                       experts_route(model, normed, shape, names, bias_name, IR_SILU_GLU));
}
