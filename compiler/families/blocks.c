/* The blocks that families build their layers from. */
#include <math.h>
#include <string.h>

#include "compiler/families/decoder.h"
#include "runtime/base/numbers.h"

int decoder_layer_choice(decoder *model, const char *key, const char *const *choices, int usually)
{
    const cJSON *list = config_value(model->config, key);
    if (!list)
        return usually;
    const char *entry =
        cJSON_IsArray(list) ? cJSON_GetStringValue(cJSON_GetArrayItem(list, model->layer)) : NULL;
    for (int i = 0; entry && choices[i]; i++)
        if (strcmp(entry, choices[i]) == 0)
            return i;
    moec_bytes known = {0};
    for (int i = 0; choices[i]; i++)
        bytes_format(&known, "%s%s", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    config_refuse(model->config, key, MOEC_BAD_INPUT, "entry %d must be %s", model->layer,
                  bytes_text(&known));
    bytes_free(&known);
    return usually;
}

int decoder_layer_number(decoder *model, config_view config, const char *key, int usually)
{
    const cJSON *list = config_value(config, key);
    const cJSON *entry = cJSON_IsArray(list) ? cJSON_GetArrayItem(list, model->layer) : NULL;
    if (entry && cJSON_GetNumberValue(entry) == entry->valueint)
        return entry->valueint;
    if (list)
        config_refuse(config, key, MOEC_BAD_INPUT, "entry %d must be a whole number", model->layer);
    return usually;
}

bool decoder_layer_is_dense(decoder *model, bool usually)
{
    static const char *const types[] = {"dense", "sparse", NULL};
    return decoder_layer_choice(model, "mlp_layer_types", types, !usually) == 0;
}

bool decoder_layer_is_local(decoder *model, const char *local, bool usually)
{
    const cJSON *types = config_value(model->config, "layer_types");
    if (!types)
        return usually;
    if (!cJSON_IsArray(types) || cJSON_GetArraySize(types) < model->shape.layers) {
        config_refuse(model->config, "layer_types", MOEC_BAD_INPUT,
                      "it must be a list with an entry for each of the %d layers",
                      model->shape.layers);
        return false;
    }
    const char *type = cJSON_GetStringValue(cJSON_GetArrayItem(types, model->layer));
    if (type && strcmp(type, local) == 0)
        return true;
    if (!type || strcmp(type, "full_attention") != 0)
        config_refuse(model->config, "layer_types", MOEC_UNSUPPORTED,
                      "entry %d (%.40s) must be full_attention or %s", model->layer,
                      type ? type : "not a string", local);
    return false;
}

bool decoder_layer_slides(decoder *model, bool usually)
{
    return decoder_layer_is_local(model, "sliding_attention", usually);
}

int decoder_qwen_window(decoder *model, bool every_layer)
{
    config_view config = model->config;
    bool enabled = config_flag(config, "use_sliding_window", false) &&
                   !config_is_null(config, "sliding_window");
    int window = config_integer(config, "sliding_window", 4096, enabled, DECODER_MAX_CONTEXT);
    int first_layer = config_integer(config, "max_window_layers", 28, 0, DECODER_MAX_LAYERS);
    bool slides =
        decoder_layer_slides(model, enabled && (every_layer || model->layer >= first_layer));
    if (slides && !enabled)
        config_refuse(config, "layer_types", MOEC_BAD_INPUT,
                      "sliding_attention needs use_sliding_window and a sliding_window");
    if (every_layer && slides != enabled)
        config_refuse(config, "layer_types", MOEC_UNSUPPORTED,
                      "%s has the same window in every layer", model->family->model_type);
    return slides ? window : 0;
}

void decoder_require_silu(decoder *model)
{
    const char *activation = config_text(model->config, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        config_refuse(model->config, "hidden_act", MOEC_UNSUPPORTED, "only silu is supported");
}

void decoder_require(decoder *model, const char *key, const char *text)
{
    config_require(model->config, key, text);
}

void decoder_require_flag(decoder *model, config_view config, const char *key, bool value)
{
    if (config_flag(config, key, value) != value)
        config_refuse(config, key, MOEC_UNSUPPORTED, "%s %s has that", model->family->model_type,
                      value ? "always" : "never");
}

int decoder_rotated_size(const decoder *model, ir_id angles)
{
    return 2 * ir_width(ir_current(model->graph), angles);
}

ir_id decoder_partial_angles(decoder *model, rope_defaults defaults, const char *key, int usually)
{
    int head_size = model->shape.head_size;
    int rotated = config_integer(model->config, key, MOEC_MIN(usually, head_size), 2, head_size);
    if (rotated % 2 != 0)
        config_refuse(model->config, key, MOEC_BAD_INPUT, "it must be even");
    /* The half keeps the share from being rounded down to an odd size. */
    defaults.rotated_share = (rotated + 0.5) / head_size;
    return decoder_angles(model, defaults, head_size);
}

bool decoder_qwen_layer_is_dense(const decoder *model)
{
    int step = config_integer(model->config, "decoder_sparse_step", 1, 1, DECODER_MAX_LAYERS);
    return config_lists(model->config, "mlp_only_layers", model->layer, false) ||
           (model->layer + 1) % step != 0;
}

ir_id decoder_apply(decoder *model, ir_op op)
{
    return decoder_failed(model) ? IR_NONE : ir_apply(model->graph, op);
}

ir_id decoder_add(decoder *model, ir_id a, ir_id b)
{
    return decoder_failed(model) ? IR_NONE : ir_add(model->graph, a, b);
}

ir_id decoder_side_by_side(decoder *model, ir_id a, ir_id b)
{
    return decoder_failed(model) ? IR_NONE : ir_join(model->graph, a, b);
}

ir_id decoder_mtp_input(decoder *model, ir_id embedded, ir_id hidden, mtp_modules modules)
{
    embedded = decoder_norm(model, embedded, modules.embedding_norm);
    hidden = decoder_norm(model, hidden, modules.hidden_norm);
    return decoder_linear(model, decoder_side_by_side(model, embedded, hidden), modules.projection,
                          model->shape.hidden, false, 1);
}

attention_inputs decoder_project(decoder *model, ir_id x, attention_settings settings)
{
    return decoder_project_normed(model, decoder_norm(model, x, "input_layernorm"), settings);
}

attention_inputs decoder_project_normed(decoder *model, ir_id normed, attention_settings settings)
{
    const decoder_shape *shape = &model->shape;
    int query_width = shape->heads * shape->head_size;
    int kv_width = shape->kv_heads * shape->head_size;
    attention_inputs inputs;
    inputs.q = decoder_linear(model, normed, "self_attn.q_proj", query_width, settings.has_bias, 1);
    inputs.k = decoder_linear(model, normed, "self_attn.k_proj", kv_width, settings.has_bias, 1);
    inputs.v = decoder_linear(model, normed, "self_attn.v_proj", kv_width, settings.has_bias, 1);
    if (settings.has_head_norms) {
        inputs.q = decoder_head_norm(model, inputs.q, "self_attn.q_norm", shape->head_size, 1);
        inputs.k = decoder_head_norm(model, inputs.k, "self_attn.k_norm", shape->head_size, 1);
    }
    return inputs;
}

ir_id decoder_attend(decoder *model, ir_id x, attention_inputs inputs, attention_settings settings)
{
    if (decoder_failed(model))
        return IR_NONE;
    const decoder_shape *shape = &model->shape;
    ir_attention attention = {
        .head_size = shape->head_size,
        .scale = settings.scale != 0 ? settings.scale : (float)(1 / sqrt(shape->head_size)),
        .window = settings.window,
        .chunked = settings.chunked,
        .sinks = settings.sinks,
        .chosen = settings.chosen,
    };
    ir_id mixed = decoder_attend_to_cache(model, inputs, attention);
    ir_id output = decoder_linear(model, mixed, "self_attn.o_proj", shape->hidden,
                                  settings.has_bias && !settings.lacks_output_bias,
                                  decoder_branch_gain(model));
    return decoder_add(model, x, output);
}

ir_id decoder_attention(decoder *model, ir_id x, attention_settings settings)
{
    return decoder_rotate_and_attend(model, x, decoder_project(model, x, settings), settings);
}

ir_id decoder_rotate_and_attend(decoder *model, ir_id x, attention_inputs inputs,
                                attention_settings settings)
{
    if (decoder_failed(model))
        return IR_NONE;
    inputs.q = ir_rotate(model->graph, inputs.q, model->angles);
    inputs.k = ir_rotate(model->graph, inputs.k, model->angles);
    return decoder_attend(model, x, inputs, settings);
}

ir_id decoder_gated_named(decoder *model, ir_id normed, const char *module, gated_names names,
                          int width, bool has_bias, ir_glu glu)
{
    ir_id gate = IR_NONE;
    if (glu.activation != ACTIVATION_SQUARED_RELU)
        gate = decoder_linear(model, normed, decoder_join(model, module, names.gate), width,
                              has_bias, 1);
    ir_id up =
        decoder_linear(model, normed, decoder_join(model, module, names.up), width, has_bias, 1);
    if (decoder_failed(model))
        return IR_NONE;
    ir_id activated = ir_activate(model->graph, gate, up, glu);
    return decoder_linear(model, activated, decoder_join(model, module, names.down),
                          model->shape.hidden, has_bias, decoder_branch_gain(model));
}

ir_id decoder_gated(decoder *model, ir_id normed, const char *module, int width, bool has_bias,
                    ir_glu glu)
{
    gated_names names = {"gate_proj", "up_proj", "down_proj"};
    return decoder_gated_named(model, normed, module, names, width, has_bias, glu);
}

ir_glu decoder_limited_silu(decoder *model)
{
    decoder_require_silu(model);
    return (ir_glu){1, (float)config_number(model->config, "swiglu_limit", 10, 1e-6, 1e30)};
}

ir_id decoder_add_gated(decoder *model, ir_id x, ir_id normed, const char *module, int width,
                        bool has_bias)
{
    return decoder_add(model, x,
                       decoder_gated(model, normed, module, width, has_bias, IR_SILU_GLU));
}

ir_id decoder_feed_forward(decoder *model, ir_id x, bool has_bias)
{
    ir_id normed = decoder_norm(model, x, "post_attention_layernorm");
    return decoder_add_gated(model, x, normed, "mlp", model->shape.intermediate, has_bias);
}
