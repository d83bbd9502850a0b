#include "compiler/families/streams.h"

#include <math.h>
#include <stdio.h>

#include "runtime/base/numbers.h"

enum {
    MAX_ITERATIONS = 1000,
    SCALES = 3, /* One each for pre, post and mix. */
};

ir_id streams_spread(decoder *model, ir_id embedded, int count)
{
    model->token = ir_yield(model->graph, (ir_op){IR_TOKEN}, 1);
    return ir_yield(model->graph, (ir_op){IR_REPEAT, {embedded}, .as.streams = {count}},
                    count * model->shape.hidden);
}

ir_id streams_norm(decoder *model, ir_id streams, const char *module, norm_wish wish)
{
    if (decoder_failed(model))
        return IR_NONE;
    ir_op norm = {IR_GROUP_NORM,
                  {streams},
                  .as.head_norm = {model->shape.hidden, (float)model->shape.epsilon}};
    norm.vectors[0] =
        decoder_norm_weight(model, module, ir_width(ir_current(model->graph), streams), wish);
    return decoder_apply(model, norm);
}

ir_streams streams_read_shape(const decoder *model)
{
    config_view config = model->config;
    return (ir_streams){
        .count = config_integer(config, "hc_mult", 4, 1, IR_MAX_STREAMS),
        .iterations = config_integer(config, "hc_sinkhorn_iters", 20, 1, MAX_ITERATIONS),
        .norm_epsilon = (float)model->shape.epsilon,
        .epsilon = (float)config_number(config, "hc_eps", 1e-6, 0, 1),
    };
}

typedef struct {
    char text[64];
} tensor_name;

static tensor_name name_of(const char *prefix, const char *end)
{
    tensor_name name;
    snprintf(name.text, sizeof name.text, "%s%s", prefix, end);
    return name;
}

static const ir_vector *load_terms(decoder *model, const char *prefix, int count, int weights)
{
    const float *scales =
        decoder_floats(model, (tensor_request){name_of(prefix, "scale").text,
                                               .shape = {weights > count ? SCALES : 1}, 0.5F, 1});
    const float *bases = decoder_floats(
        model, (tensor_request){name_of(prefix, "base").text, .shape = {weights}, -0.5F, 0.5F});
    float *values = NULL;
    const ir_vector *terms =
        decoder_new_vector(model, name_of(prefix, "terms").text, 2 * weights, &values);
    for (int i = 0; terms && i < weights; i++) {
        values[i] = scales[MOEC_MIN(i / count, SCALES - 1)];
        values[weights + i] = bases[i];
    }
    return terms;
}

static ir_id weigh(decoder *model, ir_id streams, const char *prefix, int weights)
{
    ir_op op = {IR_WEIGH_STREAMS, {streams}, .as.streams = streams_read_shape(model)};
    int width = op.as.streams.count * model->shape.hidden;
    float bound = sqrtf(3.0F / (float)width);
    op.vectors[STREAM_MATRIX] =
        decoder_flattened(model, (tensor_request){name_of(prefix, "fn").text,
                                                  .shape = {weights, width}, -bound, bound});
    op.vectors[STREAM_TERMS] = load_terms(model, prefix, op.as.streams.count, weights);
    return decoder_failed(model) ? IR_NONE : ir_yield(model->graph, op, weights);
}

static ir_id join(decoder *model, ir_id streams, ir_id weights)
{
    ir_op op = {
        IR_JOIN_STREAMS, {streams, weights}, .as.streams = {streams_read_shape(model).count}};
    return decoder_failed(model) ? IR_NONE : ir_yield(model->graph, op, model->shape.hidden);
}

ir_id streams_add_block(decoder *model, ir_id streams, const char *prefix, const char *norm,
                        ir_id (*block)(decoder *model, ir_id normed))
{
    int count = streams_read_shape(model).count;
    ir_id weights = weigh(model, streams, prefix, ir_stream_weights(count));
    ir_id branch = block(model, decoder_norm(model, join(model, streams, weights), norm));
    return decoder_apply(
        model, (ir_op){IR_UPDATE_STREAMS, {streams, branch, weights}, .as.streams = {count}});
}

ir_id streams_join(decoder *model, ir_id streams, const char *prefix)
{
    int count = streams_read_shape(model).count;
    return join(model, streams, prefix ? weigh(model, streams, prefix, count) : IR_NONE);
}
