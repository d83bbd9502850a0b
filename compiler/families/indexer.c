/* The model also scales scores by two positive constants, which change no choice and are left out.
 */
#include "compiler/families/indexer.h"

#include <string.h>

#include "runtime/base/numbers.h"

static const float NORM_EPSILON = 1e-6F;

/* GLM says which layers have an indexer by a list, by letters, or by a period. */
static bool shares_choice(decoder *model)
{
    config_view config = model->config;
    int period = config_integer(config, "index_topk_freq", 1, 1, DECODER_MAX_LAYERS);
    int offset = config_integer(config, "index_skip_topk_offset", 2, 0, DECODER_MAX_LAYERS);
    const cJSON *pattern = config_value(config, "index_topk_pattern");
    const char *key =
        config_value(config, "indexer_types") ? "indexer_types" : "index_topk_pattern";
    const cJSON *types = config_value(config, key);
    if (model->is_draft)
        return false;
    if (!types)
        return model->layer >= offset && (model->layer - offset + 1) % period != 0;
    const char *type = cJSON_GetStringValue(cJSON_GetArrayItem(types, model->layer));
    if (types == pattern && cJSON_IsString(types) &&
        (size_t)model->layer < strlen(types->valuestring)) {
        char letter = types->valuestring[model->layer];
        type = letter == 'F' ? "full" : letter == 'S' ? "shared" : NULL;
    }
    if (!type || (strcmp(type, "full") != 0 && strcmp(type, "shared") != 0))
        config_refuse(config, key, MOEC_BAD_INPUT, "entry %d must be full or shared", model->layer);
    return type && strcmp(type, "shared") == 0;
}

indexer_shape indexer_read_shape(decoder *model, indexer_shape defaults)
{
    config_view config = model->config;
    indexer_shape shape = {
        .heads = config_integer(config, "index_n_heads", defaults.heads, 1, DECODER_MAX_HEADS),
        .adjacent = config_flag(config, "indexer_rope_interleave", defaults.adjacent),
        .size = config_integer(config, "index_head_dim", 128, 1, DECODER_MAX_HEAD_SIZE),
        .count = config_integer(config, "index_topk", 2048, 1, DECODER_MAX_WIDTH),
        .shares_choice = shares_choice(model),
    };
    if (shape.size < model->shape.head_size)
        config_refuse(config, "qk_rope_head_dim", MOEC_BAD_INPUT,
                      "it must not exceed index_head_dim, %d", shape.size);
    if (defaults.pool == 0)
        return shape;
    shape.pool = config_integer(config, "index_kpool", defaults.pool, 1, DECODER_MAX_BLOCK);
    if (shape.count % shape.pool != 0)
        config_refuse(config, "index_topk", MOEC_BAD_INPUT,
                      "it must be a multiple of index_kpool, %d", shape.pool);
    shape.count /= shape.pool;
    return shape;
}

/* GLM-5.3-Flash weighs a block's keys by a softmax of its own. */
static void pool_keys(decoder *model, ir_id normed, indexer_shape shape, ir_entry_cache *cache)
{
    const ir_matrix *gate = decoder_matrix(
        model, (matrix_request){.name = "self_attn.indexer.index_kpool_compress_gate",
                                .rows = shape.size,
                                .columns = model->shape.hidden,
                                .random_gain = 1,
                                .role = MATRIX_ROUTER});
    cache->position_bias =
        decoder_flattened(model, (tensor_request){"self_attn.indexer.index_kpool_compress_ape",
                                                  .shape = {shape.pool, shape.size}, -0.5F, 0.5F});
    cache->stride = shape.pool;
    if (!decoder_failed(model))
        cache->logits = ir_linear(model->graph, normed, gate);
}

static ir_id append_keys(decoder *model, ir_id normed, indexer_shape shape)
{
    ir_op norm = {IR_LAYER_NORM, .as.norm = {NORM_EPSILON}};
    norm.inputs[0] = decoder_linear(model, normed, "self_attn.indexer.wk", shape.size, false, 1);
    norm.vectors[0] =
        decoder_vector(model, "self_attn.indexer.k_norm.weight", shape.size, 0.9F, 1.1F);
    norm.vectors[1] =
        decoder_vector(model, "self_attn.indexer.k_norm.bias", shape.size, -0.1F, 0.1F);
    ir_entry_cache cache = {.x = decoder_apply(model, norm),
                            .angles = model->angles,
                            .settings.turn.adjacent = shape.adjacent,
                            .stride = 1,
                            .skips_first = model->is_draft};
    if (shape.pool > 0)
        pool_keys(model, normed, shape, &cache);
    return decoder_failed(model) ? IR_NONE : ir_append_entry(model->graph, cache);
}

ir_id indexer_choose(decoder *model, ir_id normed, ir_id low_rank, indexer_shape shape)
{
    config_view config = model->config;
    if (low_rank == IR_NONE)
        config_refuse(config, "q_lora_rank", MOEC_BAD_INPUT, "the indexer's queries need it");
    if (shape.shares_choice) {
        if (model->chosen_keys == IR_NONE)
            config_refuse(config, "indexer_types", MOEC_BAD_INPUT, "the first layer must be full");
        return model->chosen_keys;
    }
    ir_indexer indexer = {
        .angles = model->angles,
        .choice = {.turn.adjacent = shape.adjacent, .blocks.size = MOEC_MAX(shape.pool, 1)},
        .count = shape.count,
    };
    indexer.queries = decoder_linear(model, low_rank, "self_attn.indexer.wq_b",
                                     shape.heads * shape.size, false, 1);
    indexer.head_weights =
        decoder_router(model, normed, "self_attn.indexer.weights_proj", shape.heads, false);
    indexer.cache = append_keys(model, normed, shape);
    model->chosen_keys = decoder_failed(model) ? IR_NONE : ir_choose_keys(model->graph, indexer);
    return model->chosen_keys;
}
