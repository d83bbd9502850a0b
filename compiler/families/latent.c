/* A head's key is Wk c and its value Wv c, for the token's latent c. Neither is ever made: the
 * query is multiplied by the transpose of Wk, attends to the latents themselves, and Wv follows. */
#include "compiler/families/latent.h"

#include <math.h>

static const float USUAL_EPSILON = 1e-6F;

void latent_read_settings(decoder *model)
{
    config_view config = model->config;
    int rotated = config_integer(config, "qk_rope_head_dim", 64, 2, DECODER_MAX_HEAD_SIZE);
    if (rotated % 2 != 0)
        config_refuse(config, "qk_rope_head_dim", MOEC_BAD_INPUT, "it must be even");
    model->shape.head_size = rotated;
    decoder_refuse_fp8_cache(model, "cache latents");
}

latent_shape latent_read_shape(decoder *model, latent_shape defaults)
{
    config_view config = model->config;
    int usual_rank = config_is_null(config, "q_lora_rank") ? 0 : defaults.query_rank;
    latent_shape shape = {
        config_integer(config, "q_lora_rank", usual_rank, 1, DECODER_MAX_WIDTH),
        config_integer(config, "kv_lora_rank", defaults.latent_size, 1, DECODER_MAX_HEAD_SIZE),
        config_integer(config, "qk_nope_head_dim", defaults.plain_size, 1, DECODER_MAX_HEAD_SIZE),
        config_integer(config, "v_head_dim", defaults.value_size, 1, DECODER_MAX_HEAD_SIZE),
        .epsilon = defaults.epsilon > 0 ? defaults.epsilon : USUAL_EPSILON,
        .has_bias = config_flag(config, "attention_bias", false),
    };
    if (defaults.indexer.heads > 0)
        shape.indexer = indexer_read_shape(model, defaults.indexer);
    return shape;
}

typedef struct {
    const ir_matrix *keys; /* Transposed. */
    const ir_matrix *values;
} head_matrices;

static head_matrices load_head_matrices(decoder *model, latent_shape shape)
{
    int heads = model->shape.heads;
    int period = shape.plain_size + shape.value_size;
    matrix_request request = {
        .rows = heads * period, .columns = shape.latent_size, .random_gain = 1};
    const ir_matrix *whole = decoder_module(model, "self_attn.kv_b_proj", false, request);
    head_matrices cut = {0};
    config_reader *reader = model->config.reader;
    if (!decoder_failed(model))
        reader->status = matrix_cut_into_heads(
            &model->loader, &whole, (row_runs){0, shape.plain_size, heads, period}, true,
            decoder_join(model, whole->name, "keys"), &cut.keys, reader->err);
    if (!decoder_failed(model))
        reader->status = matrix_cut_into_heads(
            &model->loader, &whole, (row_runs){shape.plain_size, shape.value_size, heads, period},
            false, decoder_join(model, whole->name, "values"), &cut.values, reader->err);
    return cut;
}

static ir_id norm_low_rank(decoder *model, ir_id low_rank, latent_shape shape)
{
    if (shape.query_rank == 0)
        return IR_NONE;
    const ir_vector *weight =
        decoder_vector(model, "self_attn.q_a_layernorm.weight", shape.query_rank, 0.9F, 1.1F);
    return weight ? ir_norm(model->graph, low_rank, weight, shape.epsilon) : IR_NONE;
}

ir_id latent_attention(decoder *model, ir_id normed, latent_shape shape)
{
    config_view config = model->config;
    ir_graph *graph = model->graph;
    bool has_bias = shape.has_bias;
    int rotated = model->shape.head_size;
    ir_latent settings = {
        .rotated = rotated,
        .adjacent =
            config_flag(config, "rope_interleave", !config_is_null(config, "rope_interleave")),
        .epsilon = shape.epsilon,
        .scale = (float)(rope_score_factor(config) / sqrt(shape.plain_size + rotated)),
    };
    ir_id low_rank = IR_NONE;
    if (shape.query_rank > 0)
        low_rank =
            decoder_linear(model, normed, "self_attn.q_a_proj", shape.query_rank, has_bias, 1);
    ir_id latent = decoder_linear(model, normed, "self_attn.kv_a_proj_with_mqa",
                                  shape.latent_size + rotated, has_bias, 1);
    const ir_vector *norm =
        decoder_vector(model, "self_attn.kv_a_layernorm.weight", shape.latent_size, 0.9F, 1.1F);
    if (decoder_failed(model))
        return IR_NONE;
    ir_id cache = ir_append_latent(graph, latent, model->angles,
                                   (ir_latent_cache){settings, norm, model->is_draft});
    low_rank = norm_low_rank(model, low_rank, shape);
    ir_id queries = decoder_linear(model, shape.query_rank > 0 ? low_rank : normed,
                                   shape.query_rank > 0 ? "self_attn.q_b_proj" : "self_attn.q_proj",
                                   model->shape.heads * (shape.plain_size + rotated), false, 1);
    ir_id chosen =
        shape.indexer.heads > 0 ? indexer_choose(model, normed, low_rank, shape.indexer) : IR_NONE;
    head_matrices matrices = load_head_matrices(model, shape);
    if (decoder_failed(model))
        return IR_NONE;
    queries = ir_head_linear(graph, queries, matrices.keys, model->angles, settings.adjacent);
    ir_id values = ir_head_linear(graph, ir_attend_latent(graph, queries, chosen, cache, settings),
                                  matrices.values, IR_NONE, false);
    return decoder_linear(model, values, "self_attn.o_proj", model->shape.hidden, has_bias,
                          decoder_branch_gain(model));
}
