/* Qwen3.8-Flash-Next. It has the blocks of Qwen3.5 on a residual of several streams, which each
 * block reads through a gate. Its attention sees only the blocks of tokens that an indexer chooses,
 * and an early layer looks up n-grams. */
#include <string.h>

#include "compiler/families/ngrams.h"
#include "compiler/families/qwen_blocks.h"
#include "compiler/families/streams.h"

enum {
    MAX_STREAMS = 16
};

typedef struct {
    int heads;
    int size;
    int stride;
    int count;
} indexer_shape;

static int stream_count(const decoder *model)
{
    return config_integer(model->config, "hc_count", 4, 2, MAX_STREAMS);
}

static int required_size(const decoder *model, const char *key, int highest)
{
    if (!config_value(model->config, key))
        config_refuse(model->config, key, MOEC_BAD_INPUT, "the indexer needs it");
    return config_integer(model->config, key, 1, 1, highest);
}

static indexer_shape read_indexer(const decoder *model)
{
    config_view config = model->config;
    indexer_shape shape;
    shape.heads = required_size(model, "indexer_n_heads", DECODER_MAX_HEADS);
    shape.size = required_size(model, "indexer_head_dim", DECODER_MAX_HEAD_SIZE);
    shape.stride = required_size(model, "indexer_compress_ratio", DECODER_MAX_BLOCK);
    int budget = required_size(model, "indexer_budget", DECODER_MAX_WIDTH);
    shape.count = budget / shape.stride;
    config_integer(config, "indexer_kv_heads", 1, 1, 1);
    if (budget % shape.stride != 0)
        config_refuse(config, "indexer_budget", MOEC_BAD_INPUT,
                      "it must be a multiple of indexer_compress_ratio, %d", shape.stride);
    int rotated = decoder_rotated_size(model, model->angles);
    if (shape.size < rotated)
        config_refuse(config, "indexer_head_dim", MOEC_BAD_INPUT,
                      "it must hold the %d elements that turn", rotated);
    return shape;
}

static ir_id choose_blocks(decoder *model, ir_id x, indexer_shape shape)
{
    int width = shape.heads * shape.size;
    matrix_request request = {
        .rows = width + shape.size, .columns = model->shape.hidden, .random_gain = 1};
    const ir_matrix *both =
        decoder_module(model, "self_attn.indexer.index_qk_proj", false, request);
    ir_entry_cache keys = {.angles = model->angles,
                           .settings.epsilon = (float)model->shape.epsilon,
                           .stride = shape.stride};
    keys.x = decoder_linear_of_rows(model, x, both, (row_runs){width, shape.size, 1}, "key");
    keys.norm = decoder_norm_weight(model, "self_attn.indexer.k_layernorm", shape.size, USUAL_NORM);
    ir_id queries = decoder_linear_of_rows(model, x, both, (row_runs){0, width, 1}, "queries");
    queries = decoder_head_norm(model, queries, "self_attn.indexer.q_layernorm", shape.size, 1);
    if (decoder_failed(model))
        return IR_NONE;
    return ir_choose_keys(model->graph, (ir_indexer){.queries = queries,
                                                     .angles = model->angles,
                                                     .cache = ir_append_entry(model->graph, keys),
                                                     .choice.blocks.size = shape.stride,
                                                     .count = shape.count});
}

/* Both kinds of layer read all the keys, so that none is left over where one kind is missing. */
static ir_id mix_tokens(decoder *model, ir_id x)
{
    static const char *const types[] = {"linear_attention", "full_attention",
                                        "qwen_sparse_attention", NULL};
    config_view config = model->config;
    bool has_sigmoid_gate = strcmp(config_text(config, "output_gate_type", "silu"), "sigmoid") == 0;
    if (!has_sigmoid_gate)
        decoder_require(model, "output_gate_type", "silu");
    int interval = config_integer(config, "full_attention_interval", 4, 1, DECODER_MAX_LAYERS);
    bool has_bias = config_flag(config, "attention_bias", false);
    ir_recurrence recurrence = qwen_read_delta_net(model);
    indexer_shape indexer = read_indexer(model);
    int type =
        decoder_layer_choice(model, "layer_types", types, (model->layer + 1) % interval == 0);
    if (decoder_failed(model))
        return IR_NONE;
    if (type == 0)
        return qwen_delta_net(model, x, recurrence, has_sigmoid_gate);
    return qwen_gated_attention(model, x, has_bias, choose_blocks(model, x, indexer));
}

typedef struct {
    ir_id normed;
    ir_id input; /* For the block. */
} gated_streams;

/* All that reads the normed streams divides by their count, so their norm's weight does it. */
static gated_streams read_streams(decoder *model, ir_id streams, const char *module, norm_wish wish)
{
    int count = stream_count(model);
    int rank = config_integer(model->config, "hc_lowrank", 320, 1, DECODER_MAX_WIDTH);
    wish.factor /= (float)count;
    ir_id normed = streams_norm(model, streams, decoder_join(model, module, "hc_norm"), wish);
    ir_id narrow =
        decoder_linear(model, normed, decoder_join(model, module, "input_mix_weight_down"), rank,
                       false, (float)count);
    ir_id logits = decoder_from_low_rank(
        model, decoder_apply(model, (ir_op){IR_GATE, {narrow, narrow}}),
        (matrix_request){decoder_join(model, module, "input_mix_weight_up.weight"),
                         .rows = count * model->shape.hidden, .random_gain = 1});
    if (decoder_failed(model))
        return (gated_streams){0};
    ir_op gate = {IR_GATE_STREAMS, {normed, logits}, .as.streams = {count}};
    return (gated_streams){normed, ir_yield(model->graph, gate, model->shape.hidden)};
}

static ir_id add_block(decoder *model, ir_id streams, const char *module,
                       ir_id (*block)(decoder *, ir_id))
{
    int count = stream_count(model);
    gated_streams read = read_streams(model, streams, module, USUAL_NORM);
    ir_id logits = decoder_router(model, read.normed,
                                  decoder_join(model, module, "block_inject_weight"), count, false);
    ir_id branch = block(model, read.input);
    return decoder_apply(model,
                         (ir_op){IR_INJECT, {streams, branch, logits}, .as.streams = {count}});
}

static ir_id mix_experts(decoder *model, ir_id x)
{
    return qwen_add_experts(model, IR_NONE, x, qwen_read_mixture(model, 512, 10));
}

static ir_id qwen4_layer(decoder *model, ir_id streams)
{
    streams = ngrams_add(model, streams, stream_count(model));
    streams = add_block(model, streams, "attn_hyper_connection", mix_tokens);
    return add_block(model, streams, "mlp_hyper_connection", mix_experts);
}

static void read_settings(decoder *model)
{
    decoder_require_silu(model);
    decoder_refuse_fp8_cache(model, "have sparse attention");
}

static ir_id spread(decoder *model, ir_id embedded)
{
    return streams_spread(model, embedded, stream_count(model));
}

static ir_id finish(decoder *model, ir_id streams)
{
    return read_streams(model, streams, "hyper_connection_mixer", decoder_final_wish(model)).input;
}

#define QWEN4_MODEL                                                                                \
    .defaults = {.layers = 40,                                                                     \
                 .vocabulary = 248320,                                                             \
                 .hidden = 2048,                                                                   \
                 .intermediate = 512,                                                              \
                 .heads = 16,                                                                      \
                 .kv_heads = 2,                                                                    \
                 .head_size = 256,                                                                 \
                 .max_context = 32768,                                                             \
                 .epsilon = 1e-6},                                                                 \
    .rope = {.theta = 10000, .rotated_share = 0.25}, .norm_offset = 1, .layer = qwen4_layer,       \
    .read_settings = read_settings, .spread = spread, .finish = finish,                            \
    .ignored_keys = "mtp* language_model_only number_of_conv_states seed "

const model_family qwen4_family = {"qwen4_exp", "Qwen4ExpForConditionalGeneration", QWEN4_MODEL,
                                   .section = "text_config",
                                   .names = {.body = "model.language_model."}};
const model_family qwen4_text_family = {"qwen4_exp_text", "Qwen4ExpForCausalLM", QWEN4_MODEL,
                                        .names = {.other_body = "model.language_model.",
                                                  .final_norm = "hyper_connection_mixer.hc_norm"}};
