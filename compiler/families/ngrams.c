#include "compiler/families/ngrams.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "compiler/families/streams.h"
#include "runtime/base/numbers.h"

enum {
    MAX_LENGTH = 8,
    MAX_HEADS = 64, /* For each length. */
    MAX_TAPS = 8,
    MAX_SHARDS = 4096,
    MAX_SIZE_BASE = 1 << 30,
};

typedef struct {
    int length;
    int heads;
    int all_heads;
    int width;
    int taps;
    int size_base;
    int row_multiple;
    int shards;
} ngram_shape;

static ngram_shape read_shape(const decoder *model)
{
    config_view config = model->config;
    ngram_shape shape = {
        .length = config_integer(config, "ngram_size", 3, 2, MAX_LENGTH),
        .heads = config_integer(config, "heads_per_ngram", 8, 1, MAX_HEADS),
        .width = config_integer(config, "ple_embed_dim", model->shape.hidden, 1, DECODER_MAX_WIDTH),
        .taps = config_integer(config, "ple_conv_kernel_size", 4, 1, MAX_TAPS),
        .size_base = config_integer(config, "ngram_vocab_size_base", 20000000, 2, MAX_SIZE_BASE),
        .row_multiple =
            config_integer(config, "make_ngram_vocab_size_divisible_by", 128, 1, DECODER_MAX_WIDTH),
        .shards = config_integer(config, "split_ngram_parts", 512, 1, MAX_SHARDS),
    };
    const cJSON *layers = config_value(config, "ple_layer_ids");
    for (const cJSON *layer = cJSON_IsArray(layers) ? layers->child : NULL; layer;
         layer = layer->next)
        if (layer->valueint < 1 || layer->valueint > model->shape.layers)
            config_refuse(config, "ple_layer_ids", MOEC_BAD_INPUT,
                          "it counts the layers from 1 to %d", model->shape.layers);
    shape.all_heads = (shape.length - 1) * shape.heads;
    return shape;
}

static int read_end_token(const decoder *model)
{
    const cJSON *value = config_value(model->config, "eos_token_id");
    const cJSON *first = cJSON_IsArray(value) ? value->child : value;
    if (cJSON_IsNumber(first) && first->valueint >= 0 && first->valueint < model->shape.vocabulary)
        return first->valueint;
    config_refuse(model->config, "eos_token_id", MOEC_BAD_INPUT,
                  "the n-grams need a token of the vocabulary there");
    return 0;
}

static int64_t next_prime(int64_t number)
{
    for (int64_t divisor = 2; divisor * divisor <= number; divisor++) {
        if (number % divisor == 0) {
            number++;
            divisor = 1;
        }
    }
    return number;
}

/* The sizes of all layers' heads are the primes from the base on. Gives this table's rows. */
static int64_t size_heads(const decoder *model, ngram_shape shape, int64_t *out_sizes,
                          int64_t *out_offsets)
{
    int64_t size = shape.size_base - 1;
    for (int earlier = 1; earlier <= model->layer; earlier++)
        for (int head = 0;
             head < shape.all_heads && config_lists(model->config, "ple_layer_ids", earlier, false);
             head++)
            size = next_prime(size + 1);
    int64_t rows = 0;
    for (int head = 0; head < shape.all_heads; head++) {
        size = next_prime(size + 1);
        out_sizes[head] = size;
        out_offsets[head] = rows;
        rows += size;
    }
    return (int64_t)round_up((uint64_t)rows, (uint64_t)shape.row_multiple);
}

/* The checkpoint repeats what the config implies. Were it otherwise, other rows would be read. */
static void check_repeated(decoder *model, const char *name, const int64_t *expected, int count)
{
    if (!decoder_has_tensor(model, name))
        return;
    const int64_t *stored = decoder_integers(model, (tensor_request){name, .shape = {count}});
    if (stored && memcmp(stored, expected, (size_t)count * sizeof *stored) != 0)
        config_refuse(model->config, "ngram_vocab_size_base", MOEC_BAD_INPUT,
                      "%s was made for another", decoder_full_name(model, name, ""));
}

/* The vector of an ir_ngrams. */
static const ir_vector *load_terms(decoder *model, ngram_shape shape, int *out_rows)
{
    int64_t terms[MAX_LENGTH + 2 * MAX_LENGTH * MAX_HEADS];
    int64_t *sizes = terms + shape.length;
    int64_t *offsets = sizes + shape.all_heads;
    int64_t rows = size_heads(model, shape, sizes, offsets);
    if (rows > INT_MAX / 2)
        config_refuse(model->config, "ngram_vocab_size_base", MOEC_UNSUPPORTED,
                      "a table may have at most %d rows", INT_MAX / 2);
    *out_rows = (int)MOEC_MIN(rows, INT_MAX);
    check_repeated(model, "ple.ple_embedding.ngram_heads_vocab_sizes", sizes, shape.all_heads);
    check_repeated(model, "ple.ple_embedding.ngram_heads_offsets", offsets, shape.all_heads);
    const int64_t *multipliers =
        decoder_integers(model, (tensor_request){"ple.ple_embedding.layer_multipliers",
                                                 .shape = {shape.length}, 0, UINT8_MAX});
    size_t bytes = (size_t)(shape.length + 2 * shape.all_heads) * sizeof *terms;
    float *values = NULL;
    const ir_vector *vector =
        decoder_new_vector(model, "ple.ple_embedding.terms", (int)(bytes / sizeof(float)), &values);
    if (!vector || !multipliers)
        return NULL;
    memcpy(terms, multipliers, (size_t)shape.length * sizeof *terms);
    memcpy(values, terms, bytes);
    return vector;
}

static ir_id look_up(decoder *model, ngram_shape shape)
{
    if (shape.width % shape.all_heads != 0)
        config_refuse(model->config, "ple_embed_dim", MOEC_BAD_INPUT,
                      "it must be a multiple of the %d heads", shape.all_heads);
    int end_token = read_end_token(model);
    ir_op op = {IR_NGRAMS, .as.ngrams = {shape.heads, end_token}};
    matrix_request request = {decoder_full_name(model, "ple.ple_embedding.ngram_embedding", ""),
                              .columns = shape.width / shape.all_heads};
    request.random_gain = sqrtf((float)request.columns);
    op.vectors[0] = load_terms(model, shape, &request.rows);
    if (!decoder_failed(model))
        decoder_keep(model, matrix_load_table(&model->loader, &request, shape.shards,
                                              &op.matrices[0], decoder_error(model)));
    if (decoder_failed(model))
        return IR_NONE;
    op.inputs[0] = ir_look_back(model->graph, model->token, shape.length, 1, (float)end_token);
    return ir_yield(model->graph, op, shape.width);
}

/* It is causal, its taps lie an n-gram's length apart, and SiLU follows it. */
static ir_id convolve(decoder *model, ir_id x, int width, ngram_shape shape)
{
    float bound = decoder_branch_gain(model);
    const float *stored =
        decoder_floats(model, (tensor_request){"ple.conv1d.weight", .shape = {width, 1, shape.taps},
                                               -bound, bound});
    float *values = NULL;
    const ir_vector *weights = decoder_new_vector(model, "ple.conv1d", shape.taps * width, &values);
    if (!stored || !weights)
        return IR_NONE;
    for (int i = 0; i < shape.taps * width; i++)
        values[i] = stored[i % width * shape.taps + i / width];
    ir_op sum = {IR_SUM_TAPS,
                 {ir_look_back(model->graph, x, shape.taps, shape.length, 0)},
                 .vectors = {weights},
                 .as.look_back = {shape.taps}};
    return ir_yield(model->graph, sum, width);
}

ir_id ngrams_add(decoder *model, ir_id streams, int stream_count)
{
    ngram_shape shape = read_shape(model);
    if (!config_lists(model->config, "ple_layer_ids", model->layer + 1, false))
        return streams;
    int hidden = model->shape.hidden;
    ir_id found = look_up(model, shape);
    ir_id keys = decoder_linear(model, found, "ple.key_proj", stream_count * hidden, false, 1);
    ir_id value =
        decoder_linear(model, found, "ple.value_proj", hidden, false, decoder_branch_gain(model));
    keys = streams_norm(model, keys, "ple.norm_key", USUAL_NORM);
    ir_id queries = streams_norm(model, streams, "ple.norm_query", USUAL_NORM);
    ir_id gated = decoder_apply(
        model, (ir_op){IR_GATE_BY_MATCH, {keys, queries, value}, .as.streams = {stream_count}});
    ir_id normed = streams_norm(model, gated, "ple.norm_conv", USUAL_NORM);
    ir_id convolved = convolve(model, normed, stream_count * hidden, shape);
    return decoder_add(model, streams, decoder_add(model, gated, convolved));
}
