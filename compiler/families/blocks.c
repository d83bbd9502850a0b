/* The blocks that families build their layers from, in the order that fusion looks for. */
#include <math.h>
#include <string.h>

#include "compiler/families/decoder.h"

bool decoder_layer_slides(decoder *model, bool usually)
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
    if (type && strcmp(type, "sliding_attention") == 0)
        return true;
    if (!type || strcmp(type, "full_attention") != 0)
        config_refuse(model->config, "layer_types", MOEC_UNSUPPORTED,
                      "entry %d (%.40s) must be full_attention or sliding_attention", model->layer,
                      type ? type : "not a string");
    return false;
}

void decoder_require_silu(decoder *model)
{
    const char *activation = config_text(model->config, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        config_refuse(model->config, "hidden_act", MOEC_UNSUPPORTED, "only silu is supported");
}

ir_id decoder_attention(decoder *model, ir_id x, attention_settings settings)
{
    const decoder_shape *shape = &model->shape;
    int query_width = shape->heads * shape->head_size;
    int kv_width = shape->kv_heads * shape->head_size;
    ir_id normed = decoder_norm(model, x, "input_layernorm");
    ir_id q = decoder_linear(model, normed, "self_attn.q_proj", query_width, settings.has_bias, 1);
    ir_id k = decoder_linear(model, normed, "self_attn.k_proj", kv_width, settings.has_bias, 1);
    ir_id v = decoder_linear(model, normed, "self_attn.v_proj", kv_width, settings.has_bias, 1);
    if (decoder_failed(model))
        return IR_NONE;
    q = ir_rotate(model->graph, q, model->angles);
    k = ir_rotate(model->graph, k, model->angles);
    ir_attention attention = {.heads = shape->heads,
                              .kv_heads = shape->kv_heads,
                              .head_size = shape->head_size,
                              .scale = (float)(1 / sqrt(shape->head_size)),
                              .window = settings.window};
    ir_id mixed = ir_attend(model->graph, q, k, v, attention, settings.sinks);
    ir_id output = decoder_linear(model, mixed, "self_attn.o_proj", shape->hidden,
                                  settings.has_bias, decoder_branch_gain(model));
    return decoder_failed(model) ? IR_NONE : ir_add(model->graph, x, output);
}

ir_id decoder_feed_forward(decoder *model, ir_id x, bool has_bias)
{
    const decoder_shape *shape = &model->shape;
    ir_id normed = decoder_norm(model, x, "post_attention_layernorm");
    ir_id gate = decoder_linear(model, normed, "mlp.gate_proj", shape->intermediate, has_bias, 1);
    ir_id up = decoder_linear(model, normed, "mlp.up_proj", shape->intermediate, has_bias, 1);
    if (decoder_failed(model))
        return IR_NONE;
    ir_id activated = ir_activate(model->graph, gate, up, (ir_glu){.kind = GLU_SILU});
    ir_id output = decoder_linear(model, activated, "mlp.down_proj", shape->hidden, has_bias,
                                  decoder_branch_gain(model));
    return decoder_failed(model) ? IR_NONE : ir_add(model->graph, x, output);
}
