#include "compiler/families/recurrent.h"

#include <math.h>
#include <string.h>

void recurrent_check_heads(decoder *model, const ir_recurrence *shape, const char *key)
{
    if (shape->value_heads % shape->key_heads != 0)
        config_refuse(model->config, key, MOEC_BAD_INPUT,
                      "it must be a multiple of the %d heads that have keys", shape->key_heads);
    if (ir_recurrence_columns(shape) > DECODER_MAX_WIDTH)
        config_refuse(model->config, key, MOEC_UNSUPPORTED,
                      "all of a layer's heads may have at most %d columns", DECODER_MAX_WIDTH);
}

ir_id recurrent_project(decoder *model, ir_id normed, const ir_recurrence *shape,
                        recurrent_rows queries, recurrent_rows keys, recurrent_rows values)
{
    const recurrent_rows sources[] = {queries, keys, values};
    int groups = shape->grouped ? shape->key_heads : 1;
    int key_rows = shape->key_heads * shape->key_size / groups;
    const int lengths[] = {key_rows, key_rows, shape->value_heads * shape->value_size / groups};
    int count = 3 * groups;
    const ir_matrix **parts = decoder_allocate(model, (size_t)count, sizeof(const ir_matrix *));
    for (int i = 0; parts && i < count; i++) {
        row_runs runs = {sources[i % 3].first_row + i / 3 * lengths[i % 3], lengths[i % 3], 1};
        parts[i] = decoder_rows(model, sources[i % 3].matrix, runs, "heads");
    }
    const ir_matrix *stacked = NULL;
    if (!decoder_failed(model))
        decoder_keep(model, matrix_stack(&model->loader, parts, count,
                                         decoder_join(model, queries.matrix->name, "qkv"), &stacked,
                                         decoder_error(model)));
    return decoder_failed(model) ? IR_NONE : ir_linear(model->graph, normed, stacked);
}

/* A checkpoint has the convolution's channels ungrouped, even where the projection is grouped. */
static int channel_of(const ir_recurrence *shape, int column)
{
    if (!shape->grouped)
        return column;
    int values = shape->value_heads / shape->key_heads * shape->value_size;
    int key_head = column / (2 * shape->key_size + values);
    int within = column % (2 * shape->key_size + values);
    int key_width = shape->key_heads * shape->key_size;
    bool is_delta = shape->rule == RECUR_DELTA;
    if (within >= 2 * shape->key_size)
        return (is_delta ? 2 * key_width : 0) + key_head * values + within - 2 * shape->key_size;
    int part = within / shape->key_size;
    int start = is_delta ? part * key_width : shape->key_heads * values + (1 - part) * key_width;
    return start + key_head * shape->key_size + within % shape->key_size;
}

static const float *load_floats(decoder *model, const char *module, const char *name, int size,
                                float random_low, float random_high)
{
    return decoder_floats(model, (tensor_request){.name = decoder_join(model, module, name),
                                                  .shape = {size},
                                                  .random_low = random_low,
                                                  .random_high = random_high});
}

static const float *load_taps(decoder *model, const char *module, const char *name, int channels,
                              int taps)
{
    return decoder_floats(model, (tensor_request){decoder_join(model, module, name),
                                                  .shape = {channels, 1, taps}, -1, 1});
}

static const float *load_three_convolutions(decoder *model, const char *module, int columns,
                                            int taps)
{
    static const char *const names[] = {"q_conv1d.weight", "k_conv1d.weight", "v_conv1d.weight"};
    size_t each = (size_t)columns / MOEC_COUNT(names) * (size_t)taps;
    float *all = decoder_allocate(model, MOEC_COUNT(names) * each, sizeof *all);
    for (size_t i = 0; i < MOEC_COUNT(names); i++) {
        const float *part = load_taps(model, module, names[i], (int)each / taps, taps);
        if (all && part)
            memcpy(all + i * each, part, each * sizeof *all);
    }
    return all;
}

static const ir_vector *load_convolution(decoder *model, const ir_recurrence *shape,
                                         const char *module, bool has_bias)
{
    int columns = ir_recurrence_columns(shape);
    int taps = shape->taps;
    const float *weights = shape->decay_floor < 0
                               ? load_three_convolutions(model, module, columns, taps)
                               : load_taps(model, module, "conv1d.weight", columns, taps);
    const float *bias =
        has_bias ? load_floats(model, module, "conv1d.bias", columns, -0.1F, 0.1F) : NULL;
    float *values = NULL;
    const ir_vector *vector = decoder_new_vector(model, decoder_join(model, module, "conv1d"),
                                                 (taps + 1) * columns, &values);
    for (int column = 0; vector && column < columns; column++) {
        int channel = channel_of(shape, column);
        for (int tap = 0; tap < taps; tap++)
            values[tap * columns + column] = weights[channel * taps + tap];
        values[taps * columns + column] = bias ? bias[channel] : 0;
    }
    return vector;
}

static const ir_vector *load_head_terms(decoder *model, const ir_recurrence *shape,
                                        const char *module)
{
    int heads = shape->value_heads;
    const float *log_rates = load_floats(model, module, "A_log", heads, -2, 1);
    const float *biases =
        shape->decay_floor < 0 ? NULL : load_floats(model, module, "dt_bias", heads, -4, -1);
    const float *skips = shape->rule == RECUR_STATE_SPACE
                             ? load_floats(model, module, "D", heads, 0.5F, 1.5F)
                             : NULL;
    float *values = NULL;
    const ir_vector *vector = decoder_new_vector(model, decoder_join(model, module, "head_terms"),
                                                 RECUR_TERMS * heads, &values);
    for (int head = 0; vector && head < heads; head++) {
        values[head] = (float)exp((double)log_rates[head]);
        values[heads + head] = biases ? biases[head] : 0;
        values[2 * heads + head] = skips ? skips[head] : 0;
    }
    return vector;
}

ir_id recurrent_add(decoder *model, ir_op op, const char *module, bool convolution_has_bias)
{
    if (decoder_failed(model))
        return IR_NONE;
    op.vectors[RECUR_CONVOLUTION] =
        load_convolution(model, &op.as.recur, module, convolution_has_bias);
    op.vectors[RECUR_HEAD_TERMS] = load_head_terms(model, &op.as.recur, module);
    return decoder_failed(model) ? IR_NONE : ir_recur(model->graph, op);
}
