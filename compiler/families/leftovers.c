#include "compiler/families/leftovers.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* Lists of patterns, as fnmatch reads them, with a space after each. */
static const char HARMLESS_KEYS[] =
    "_* *_token_id *_dropout *_version *dtype initializer_range initial_context_length use_cache "
    "output_attentions output_hidden_states output_router_logits output_scores output_past "
    "pretraining_tp return_dict* router_aux_loss_coef is_llama_config unsloth_* "
    "transformers.js_config id2label label2id problem_type name_or_path gradient_checkpointing "
    "max_length do_sample temperature top_k top_p min_p repetition_penalty "
    "router_jitter_noise model_type for_llm_compressor vision_config *_token_index "
    "chunk_size_feed_forward diversity_penalty early_stopping *no_repeat_ngram_size is_decoder "
    "length_penalty "
    "min_length num_beam* num_return_sequences pruned_heads remove_invalid_values tf_legacy_loss "
    "tie_encoder_decoder torchscript typical_p use_bfloat16 ";
/* Keys by which other architectures and tools change the arithmetic. */
static const char SWITCH_KEYS[] =
    "rope_* rotary_* *_rope_* *softcap* *qk_norm* qk_layernorm *qkv* alibi* *sliding_window* "
    "attention_chunk_size attn_temperature_tuning query_pre_attn_scalar *_bias bias "
    "hidden_activation parallel_attn use_parallel_residual scale_emb scale_depth dim_model_base "
    "*expert* moe_* per_layer_config add_cross_attention is_encoder_decoder quantization "
    "compression_config sparsity_config use_mrope ";
static const char FACTOR_KEYS[] = "*_multiplier logits_scaling logit_scale routed_scaling_factor ";
static const char HARMLESS_TENSORS[] = "*rotary_emb.inv_freq *rotary_emb.original_inv_freq "
                                       "*rotary_emb.cos_cached *rotary_emb.sin_cached ";
/* These serve quantised activations and caches, or repeat a shape. */
static const char HARMLESS_QUANTISED_TENSORS[] =
    "*.input_scale *.input_global_scale *.input_zero_point *.output_scale *.[qkv]_scale *.kv_scale "
    "*.weight_shape ";

static bool matches_any(const char *patterns, const char *name)
{
    for (const char *at = patterns; *at; at += strcspn(at, " ") + 1) {
        char pattern[48] = {0};
        memcpy(pattern, at, strcspn(at, " "));
        if (fnmatch(pattern, name, 0) == 0)
            return true;
    }
    return false;
}

static bool is_switched_off(const cJSON *value)
{
    bool is_collection = cJSON_IsObject(value) || cJSON_IsArray(value);
    return cJSON_IsFalse(value) || (is_collection && !value->child);
}

/* Whether the key is understood. */
static bool judge_key(decoder *model, const cJSON *value)
{
    const char *key = value->string;
    bool neutral = false;
    const char *ignored = model->family->ignored_keys;
    if (matches_any(HARMLESS_KEYS, key) || (ignored && matches_any(ignored, key)))
        return true;
    if (matches_any(FACTOR_KEYS, key))
        neutral = cJSON_GetNumberValue(value) == 1 && strcmp(key, "attention_multiplier") != 0;
    else if (matches_any(SWITCH_KEYS, key))
        neutral = is_switched_off(value);
    else if (strcmp(key, "is_causal") == 0)
        neutral = cJSON_IsTrue(value);
    else
        return false;
    if (!neutral)
        config_refuse(model->config, key, MOEC_UNSUPPORTED, "that is not supported for %s",
                      model->family->model_type);
    return true;
}

void check_leftover_keys(decoder *model)
{
    int unknown = 0;
    const cJSON *value = NULL;
    while ((value = config_next_unread(model->config, value))) {
        if (judge_key(model, value))
            continue;
        if (unknown++ == 0)
            bytes_format(model->notices, "config.json has keys that mean nothing for %s: ",
                         model->family->model_type);
        bytes_format(model->notices, "%s%.64s", unknown > 1 ? ", " : "", value->string);
    }
    if (unknown > 0)
        bytes_append_text(model->notices, "\n");
}

static bool has_other_than(const cJSON *list, const char *text)
{
    for (const cJSON *item = list->child; item; item = item->next)
        if (!cJSON_IsString(item) || strcmp(item->valuestring, text) != 0)
            return true;
    return false;
}

void note_leftover_draft_keys(config_view config, moec_bytes *notices)
{
    static const char DESCRIBING_KEYS[] =
        "architectures auto_map max_window_layers tie_word_embeddings "
        "use_input_layernorm_in_first_layer use_last_layernorm ";
    const cJSON *value = NULL;
    while ((value = config_next_unread(config, value))) {
        const char *key = value->string;
        bool is_full = strcmp(key, "layer_types") == 0 && !has_other_than(value, "full_attention");
        if (!is_full && !cJSON_IsNull(value) && !is_switched_off(value) &&
            !matches_any(HARMLESS_KEYS, key) && !matches_any(DESCRIBING_KEYS, key))
            bytes_format(notices,
                         "the draft's %.64s is not followed, so fewer of its tokens may stand\n",
                         key);
    }
}

/* What follows the prefix, or NULL if the name is NULL or starts otherwise. */
static const char *after(const char *prefix, const char *name)
{
    return name && strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

static long layer_of(const decoder *model, const char *name)
{
    const char *number = after("layers.", after(model->names.body, name));
    return number && isdigit((unsigned char)*number) ? strtol(number, NULL, 10) : IR_NO_LAYER;
}

static bool is_of_text_model(const decoder *model, const char *name)
{
    size_t head_module = strlen(model->names.head) - strlen("weight");
    const char *within = after(model->names.body, name);
    return (within && !after("mtp.", within)) || strncmp(name, model->names.head, head_module) == 0;
}

void check_leftover_tensors(decoder *model, int built_layers)
{
    config_reader *reader = model->config.reader;
    const char *first_extra = NULL;
    size_t extras = 0;
    const char *name = NULL;
    for (size_t i = 0; (name = checkpoint_unused(model->loader.weights, i)); i++) {
        long layer = layer_of(model, name);
        bool left_out = layer >= built_layers && layer < model->shape.layers;
        if (left_out || matches_any(HARMLESS_TENSORS, name) ||
            (model->loader.method && matches_any(HARMLESS_QUANTISED_TENSORS, name)))
            continue;
        if (layer < built_layers && is_of_text_model(model, name)) {
            reader->status = moec_fail(reader->err, MOEC_UNSUPPORTED,
                                       "the checkpoint has a tensor %s, which has no place in the "
                                       "%s model that config.json describes",
                                       name, model->family->model_type);
            return;
        }
        if (extras++ == 0)
            first_extra = name;
    }
    if (extras > 0)
        bytes_format(model->notices,
                     "tensors outside the model that config.json describes are left out: %s and "
                     "%zu more\n",
                     first_extra, extras - 1);
}
