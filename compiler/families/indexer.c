/* The model also scales scores by two positive constants, which change no choice and are left out.
 */
#include "compiler/families/indexer.h"

#include <string.h>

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

static void check_layer_type(decoder *model)
{
    if (!model->is_draft && !decoder_layer_is_local(model, "deepseek_sparse_attention", true))
        config_refuse(model->config, "layer_types", MOEC_UNSUPPORTED,
                      "every layer of %s has sparse attention", model->family->model_type);
}

ir_id indexer_choose(decoder *model, ir_id normed, ir_id low_rank, indexer_kind kind)
{
    config_view config = model->config;
    int rotated = model->shape.head_size;
    int heads = config_integer(config, "index_n_heads", kind.usual_heads, 1, DECODER_MAX_HEADS);
    int size = config_integer(config, "index_head_dim", 128, rotated, DECODER_MAX_HEAD_SIZE);
    bool adjacent = config_flag(config, "indexer_rope_interleave", kind.adjacent);
    ir_indexer indexer = {
        .angles = model->angles,
        .cache = {{rotated, adjacent, NORM_EPSILON}, .skips_first = model->is_draft},
        .count = config_integer(config, "index_topk", 2048, 1, DECODER_MAX_WIDTH),
    };
    check_layer_type(model);
    if (low_rank == IR_NONE)
        config_refuse(config, "q_lora_rank", MOEC_BAD_INPUT, "the indexer's queries need it");
    if (size < rotated)
        config_refuse(config, "qk_rope_head_dim", MOEC_BAD_INPUT,
                      "it must not exceed index_head_dim, %d", size);
    if (shares_choice(model)) {
        if (model->chosen_keys == IR_NONE)
            config_refuse(config, "indexer_types", MOEC_BAD_INPUT, "the first layer must be full");
        return model->chosen_keys;
    }
    indexer.queries =
        decoder_linear(model, low_rank, "self_attn.indexer.wq_b", heads * size, false, 1);
    indexer.key = decoder_linear(model, normed, "self_attn.indexer.wk", size, false, 1);
    indexer.head_weights =
        decoder_router(model, normed, "self_attn.indexer.weights_proj", heads, false);
    indexer.cache.norm = decoder_vector(model, "self_attn.indexer.k_norm.weight", size, 0.9F, 1.1F);
    indexer.norm_bias = decoder_vector(model, "self_attn.indexer.k_norm.bias", size, -0.1F, 0.1F);
    model->chosen_keys = decoder_failed(model) ? IR_NONE : ir_choose_keys(model->graph, indexer);
    return model->chosen_keys;
}
