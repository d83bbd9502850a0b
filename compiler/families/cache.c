/* Chooses each attention's cache. Under --kv fp8 a window stays BF16: it is small, and widening its
 * codes would cost more time than reading half the bytes saves. */
#include <math.h>

#include "compiler/families/decoder.h"

/* Within a layer, as llm-compressor, ModelOpt and older tools name them. */
static const struct {
    const char *keys;
    const char *values;
} SCALE_NAMES[] = {
    {"self_attn.k_scale", "self_attn.v_scale"},
    {"self_attn.k_proj.k_scale", "self_attn.v_proj.v_scale"},
    {"self_attn.k_proj.output_scale", "self_attn.v_proj.output_scale"},
    {"self_attn.kv_scale", "self_attn.kv_scale"},
    {"mixer.k_scale", "mixer.v_scale"},
    {"mixer.k_proj.k_scale", "mixer.v_proj.v_scale"},
};

/* Of a scale for each head, the largest serves all: the codes are floats, so little is lost. */
static float read_scale(decoder *model, const char *name)
{
    const tensor *stored = decoder_find_tensor(model, name);
    tensor_request request = {.name = name};
    int64_t count = 1;
    for (int i = 0; stored && i < stored->rank; i++) {
        request.shape[i] = stored->shape[i];
        count *= stored->shape[i];
    }
    const float *scales = decoder_floats(model, request);
    float largest = 0;
    for (int64_t i = 0; scales && i < count; i++)
        largest = fmaxf(largest, scales[i]);
    config_reader *reader = model->config.reader;
    if (stored && !decoder_failed(model) && !isnormal(largest))
        reader->status = moec_fail(
            reader->err, MOEC_BAD_INPUT,
            "tensor %s is damaged: a cache's scale must be a positive number", stored->name);
    return largest;
}

static void choose_scales(decoder *model, ir_attention *attention)
{
    attention->key_scale = 1;
    attention->value_scale = 1;
    for (size_t i = 0; i < MOEC_COUNT(SCALE_NAMES); i++) {
        if (!decoder_has_tensor(model, SCALE_NAMES[i].keys))
            continue;
        attention->key_scale = read_scale(model, SCALE_NAMES[i].keys);
        attention->value_scale = read_scale(model, SCALE_NAMES[i].values);
        model->caches.scaled++;
        return;
    }
}

/* Queries and keys tend to be large in the same few columns, whose rounding then decides a score's
 * error. Spreading both over all columns changes no score, and about halves that error's effect. */
static void spread(decoder *model, attention_inputs *inputs, ir_attention *attention)
{
    int size = attention->head_size;
    if ((size & (size - 1)) != 0)
        return;
    inputs->q = ir_apply(model->graph, (ir_op){IR_HADAMARD, {inputs->q}, .as.hadamard = {size}});
    inputs->k = ir_apply(model->graph, (ir_op){IR_HADAMARD, {inputs->k}, .as.hadamard = {size}});
    /* A scale was fitted to the largest column before spreading, which a spread one may exceed. */
    attention->key_scale *= 2;
}

void decoder_refuse_fp8_cache(decoder *model, const char *what)
{
    if (model->loader.has_fp8_cache && !decoder_failed(model))
        decoder_keep(model,
                     moec_fail(decoder_error(model), MOEC_UNSUPPORTED,
                               "--kv fp8 is for layers with full attention, and these %s", what));
}

ir_id decoder_attend_to_cache(decoder *model, attention_inputs inputs, ir_attention attention)
{
    model->caches.windows += attention.window > 0;
    attention.skips_first = model->is_draft;
    if (model->loader.has_fp8_cache && attention.window == 0 && !model->is_draft) {
        model->caches.narrowed++;
        choose_scales(model, &attention);
        spread(model, &inputs, &attention);
    }
    return ir_attend(model->graph, inputs.q, inputs.k, inputs.v, attention);
}

void decoder_finish_caches(decoder *model)
{
    config_reader *reader = model->config.reader;
    if (model->caches.narrowed > 0)
        bytes_format(model->notices,
                     "--kv fp8 rounds the keys and values of the layers with full attention; the "
                     "checkpoint has scales for %d of %d\n",
                     model->caches.scaled, model->caches.narrowed);
    else if (model->loader.has_fp8_cache)
        reader->status = moec_fail(
            reader->err, MOEC_UNSUPPORTED,
            "--kv fp8 is for layers with full attention, and these have only %s",
            model->caches.windows > 0 ? "sliding or chunked windows" : "recurrent states");
}
