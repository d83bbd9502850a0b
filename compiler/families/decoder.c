/* Random weights are scaled so that the embedding, with a root mean square of 1, outweighs all that
 * the layers add to it. Each token then routes by its own embedding, and routing stays spread. */
#include "compiler/families/decoder.h"

#include <math.h>
#include <string.h>

static const float RANDOM_LOGIT_SPREAD = 2.5F;

bool decoder_failed(const decoder *model)
{
    return model->config.reader->status != MOEC_OK;
}

static moec_error *error_of(const decoder *model)
{
    return model->config.reader->err;
}

static void keep_status(decoder *model, moec_status status)
{
    model->config.reader->status = status;
}

static void check_allocation(decoder *model, const void *allocation)
{
    if (!allocation && !decoder_failed(model))
        keep_status(model, moec_out_of_memory(error_of(model)));
}

static void read_heads(config_view config, decoder_shape *shape)
{
    shape->heads =
        config_integer(config, "num_attention_heads", shape->heads, 1, DECODER_MAX_HEADS);
    /* A family's own default holds only for an absent key; null asks for the derived value. */
    if (shape->kv_heads == 0 || config_is_null(config, "num_key_value_heads"))
        shape->kv_heads = shape->heads;
    if (shape->head_size == 0 || config_is_null(config, "head_dim"))
        shape->head_size = shape->hidden / shape->heads;
    shape->kv_heads =
        config_integer(config, "num_key_value_heads", shape->kv_heads, 1, DECODER_MAX_HEADS);
    shape->head_size =
        config_integer(config, "head_dim", shape->head_size, 2, DECODER_MAX_HEAD_SIZE);
    if (shape->heads % shape->kv_heads != 0)
        config_refuse(config, "num_attention_heads", MOEC_BAD_INPUT,
                      "it must be a multiple of num_key_value_heads, %d", shape->kv_heads);
    if (shape->head_size < 2 || shape->head_size > DECODER_MAX_HEAD_SIZE || shape->head_size % 2)
        config_refuse(config, "head_dim", MOEC_BAD_INPUT,
                      "a head's size, here %d, must be an even number from 2 to %d",
                      shape->head_size, DECODER_MAX_HEAD_SIZE);
}

void decoder_read_shape(decoder *model)
{
    config_view config = model->config;
    decoder_shape shape = model->family->defaults;
    shape.layers = config_integer(config, "num_hidden_layers", shape.layers, 1, DECODER_MAX_LAYERS);
    shape.vocabulary =
        config_integer(config, "vocab_size", shape.vocabulary, 1, DECODER_MAX_VOCABULARY);
    shape.hidden = config_integer(config, "hidden_size", shape.hidden, 1, DECODER_MAX_WIDTH);
    shape.intermediate =
        config_integer(config, "intermediate_size", shape.intermediate, 1, DECODER_MAX_WIDTH);
    shape.max_context = config_integer(config, "max_position_embeddings", shape.max_context, 1,
                                       DECODER_MAX_CONTEXT);
    shape.epsilon = config_number(config, "rms_norm_eps", shape.epsilon, 1e-30, 1);
    shape.tied = config_flag(config, "tie_word_embeddings", model->shape.tied);
    read_heads(config, &shape);
    model->shape = shape;
    model->embedding_factor = 1;
    model->logit_factor = 1;
    if (model->family->read_settings)
        model->family->read_settings(model);
}

static const char *full_name(decoder *model, const char *name, const char *suffix)
{
    moec_arena *arena = &model->graph->arena;
    const char *full = model->layer == IR_NO_LAYER
                           ? arena_format(arena, "%s%s%s", model->names.body, name, suffix)
                           : arena_format(arena, "%slayers.%d.%s%s", model->names.body,
                                          model->layer, name, suffix);
    check_allocation(model, full);
    return full ? full : "";
}

const char *decoder_join(decoder *model, const char *first, const char *second)
{
    const char *joined = arena_format(&model->graph->arena, "%s.%s", first, second);
    check_allocation(model, joined);
    return joined ? joined : "";
}

bool decoder_has_tensor(decoder *model, const char *name)
{
    return checkpoint_has(model->loader.weights, full_name(model, name, ""));
}

const tensor *decoder_find_tensor(decoder *model, const char *name)
{
    return checkpoint_find(model->loader.weights, full_name(model, name, ""));
}

static const ir_matrix *load_matrix(decoder *model, const matrix_request *request)
{
    const ir_matrix *matrix = NULL;
    if (!decoder_failed(model))
        keep_status(model, matrix_load(&model->loader, request, &matrix, error_of(model)));
    return matrix;
}

const ir_matrix *decoder_matrix(decoder *model, matrix_request request)
{
    request.name = full_name(model, request.name, "");
    if (request.bias_name)
        request.bias_name = full_name(model, request.bias_name, "");
    return load_matrix(model, &request);
}

const ir_matrix *decoder_half(decoder *model, const ir_matrix *whole, int half, bool alternate)
{
    if (decoder_failed(model))
        return NULL;
    moec_arena *arena = &model->graph->arena;
    const char *name = decoder_join(model, whole->name, half == 0 ? "gate" : "up");
    const ir_matrix *view = alternate ? matrix_alternate_rows(arena, whole, half, name)
                                      : matrix_half(arena, whole, half, name);
    check_allocation(model, view);
    return view;
}

ir_id decoder_linear_of_rows(decoder *model, ir_id x, const ir_matrix *whole, row_runs runs,
                             const char *part)
{
    const ir_matrix *rows = NULL;
    const char *name = decoder_failed(model) ? NULL : decoder_join(model, whole->name, part);
    if (!decoder_failed(model))
        keep_status(model,
                    matrix_select_rows(&model->loader, whole, runs, name, &rows, error_of(model)));
    return decoder_failed(model) ? IR_NONE : ir_linear(model->graph, x, rows);
}

static const ir_vector *new_vector(decoder *model, const char *name, int size, float **out_values)
{
    ir_vector *vector = arena_allocate(&model->graph->arena, sizeof *vector);
    *out_values = arena_allocate(&model->graph->arena, (size_t)size * sizeof **out_values);
    check_allocation(model, vector);
    check_allocation(model, *out_values);
    if (!vector || decoder_failed(model))
        return NULL;
    *vector = (ir_vector){name, size, *out_values};
    return vector;
}

const ir_vector *decoder_new_vector(decoder *model, const char *name, int size, float **out_values)
{
    return new_vector(model, full_name(model, name, ""), size, out_values);
}

const ir_vector *decoder_constant_vector(decoder *model, const char *name, int size, float value)
{
    float *values = NULL;
    const ir_vector *vector = decoder_new_vector(model, name, size, &values);
    for (int i = 0; vector && i < size; i++)
        values[i] = value;
    return vector;
}

static void read_floats(decoder *model, const tensor_request *request, size_t count,
                        float *out_values)
{
    const tensor *stored = NULL;
    moec_error *err = error_of(model);
    keep_status(model, checkpoint_require(model->loader.weights, request, &stored, err));
    if (!decoder_failed(model))
        keep_status(model, tensor_read_floats(stored, 0, count, out_values, err));
    for (size_t i = 0; i < count && !decoder_failed(model); i++)
        if (isnan(out_values[i]))
            keep_status(model,
                        moec_fail(err, MOEC_BAD_INPUT, "tensor %s is damaged: element %zu is NaN",
                                  request->name, i));
}

float *decoder_floats(decoder *model, tensor_request request)
{
    size_t count = 1;
    for (size_t i = 0; i < MOEC_COUNT(request.shape) && request.shape[i] > 0; i++)
        count *= (size_t)request.shape[i];
    request.name = full_name(model, request.name, "");
    float *values = arena_allocate(&model->graph->arena, count * sizeof *values);
    check_allocation(model, values);
    if (values && !decoder_failed(model))
        read_floats(model, &request, count, values);
    return decoder_failed(model) ? NULL : values;
}

/* The vector is (tensor + offset) * factor, and the random range is that of the sum. */
typedef struct {
    float random_low;
    float random_high;
    float offset;
    float factor;
} vector_wish;

static const ir_vector *load_vector(decoder *model, const char *name, int size, vector_wish wish)
{
    float *values = NULL;
    const ir_vector *vector = new_vector(model, name, size, &values);
    if (!vector)
        return NULL;
    tensor_request request = {.name = name,
                              .shape = {size},
                              .random_low = wish.random_low - wish.offset,
                              .random_high = wish.random_high - wish.offset};
    read_floats(model, &request, (size_t)size, values);
    for (int i = 0; i < size; i++)
        values[i] = (wish.offset == 0 ? values[i] : values[i] + wish.offset) * wish.factor;
    return decoder_failed(model) ? NULL : vector;
}

const ir_vector *decoder_vector(decoder *model, const char *name, int size, float random_low,
                                float random_high)
{
    return load_vector(model, full_name(model, name, ""), size,
                       (vector_wish){random_low, random_high, .factor = 1});
}

static ir_id norm_within(decoder *model, ir_id x, const char *module, float factor,
                         float random_low, float random_high)
{
    vector_wish wish = {random_low, random_high, model->family->norm_offset, factor};
    const ir_vector *weight =
        load_vector(model, full_name(model, module, ".weight"), model->shape.hidden, wish);
    return weight ? ir_norm(model->graph, x, weight, (float)model->shape.epsilon) : IR_NONE;
}

ir_id decoder_norm(decoder *model, ir_id x, const char *module)
{
    return norm_within(model, x, module, 1, 0.9F, 1.1F);
}

ir_id decoder_head_norm(decoder *model, ir_id x, const char *module, int head_size,
                        float random_weight)
{
    vector_wish wish = {0.9F * random_weight, 1.1F * random_weight, model->family->norm_offset, 1};
    const ir_vector *weight =
        load_vector(model, full_name(model, module, ".weight"), head_size, wish);
    return weight ? ir_head_norm(model->graph, x, weight, (float)model->shape.epsilon) : IR_NONE;
}

const ir_matrix *decoder_module(decoder *model, const char *module, bool has_bias,
                                matrix_request request)
{
    request.name = full_name(model, module, ".weight");
    request.bias_name = has_bias ? full_name(model, module, ".bias") : NULL;
    return load_matrix(model, &request);
}

static bool can_reorder(const decoder *model, ir_id x)
{
    /* With --tp a rank has a norm's whole result, but only some columns of the other inputs. */
    const ir_op *writer = ir_writer(ir_current(model->graph), x);
    return !model->has_tensor_shares || (writer && writer->code == IR_NORM);
}

/* Tools give one order to the matrices that share an input. With one permutation for them all,
 * they can still share a kernel. */
static ir_id reorder_for(decoder *model, ir_id x, const ir_matrix *matrix)
{
    const ir_vector *order = matrix_column_order(matrix);
    if (!order)
        return x;
    IR_FOR_EACH_OP (op, ir_current(model->graph))
        if (op->code == IR_PERMUTE && op->inputs[0] == x &&
            memcmp((const char *)op->vectors[0]->values, (const char *)order->values,
                   (size_t)order->size * sizeof(float)) == 0)
            return op->outputs[0];
    return ir_apply(model->graph, (ir_op){IR_PERMUTE, {x}, .vectors = {order}});
}

static ir_id add_linear(decoder *model, ir_id x, const char *module, bool has_bias,
                        matrix_request request)
{
    if (decoder_failed(model) || x == IR_NONE)
        return IR_NONE;
    request.columns = ir_width(ir_current(model->graph), x);
    request.may_reorder = can_reorder(model, x);
    const ir_matrix *matrix = decoder_module(model, module, has_bias, request);
    return matrix ? ir_linear(model->graph, reorder_for(model, x, matrix), matrix) : IR_NONE;
}

ir_id decoder_linear(decoder *model, ir_id x, const char *module, int rows, bool has_bias,
                     float random_gain)
{
    return add_linear(model, x, module, has_bias,
                      (matrix_request){.rows = rows, .random_gain = random_gain});
}

ir_id decoder_router(decoder *model, ir_id x, const char *module, int experts, bool has_bias)
{
    return add_linear(model, x, module, has_bias,
                      (matrix_request){.rows = experts, .random_gain = 1, .role = MATRIX_ROUTER});
}

float decoder_branch_gain(const decoder *model)
{
    return 0.5F / sqrtf((float)model->shape.layers);
}

ir_id decoder_angles(decoder *model, rope_defaults defaults, int head_size)
{
    float *values = NULL;
    const ir_vector *room = new_vector(model, "rope_frequencies", head_size / 2, &values);
    if (!room)
        return IR_NONE;
    rope_table table =
        rope_read(model->config, defaults, head_size, &model->shape.max_context, values);
    ir_vector *frequencies = (ir_vector *)room;
    frequencies->size = table.pairs;
    model->angle_factor = table.factor;
    return ir_position(model->graph, frequencies, table.factor);
}

/* Random elements have a root mean square of 1. */
const ir_matrix *decoder_token_table(decoder *model, const char *name, int tokens, matrix_role role)
{
    matrix_request request = {.name = name,
                              .rows = tokens,
                              .columns = model->shape.hidden,
                              .random_gain = sqrtf((float)model->shape.hidden),
                              .role = role};
    return load_matrix(model, &request);
}

/* A tied checkpoint may store its table under either name, or under both. */
static token_tables load_token_tables(decoder *model)
{
    const char *embedding = full_name(model, model->names.embedding, "");
    const char *head = model->names.head;
    bool tied = model->shape.tied;
    int tokens = model->shape.vocabulary;
    bool has_embedding = checkpoint_has(model->loader.weights, embedding);
    bool has_head = checkpoint_has(model->loader.weights, head);
    if (tied && !(has_embedding && has_head)) {
        const ir_matrix *only =
            decoder_token_table(model, has_head ? head : embedding, tokens, MATRIX_EMBEDDING);
        return (token_tables){only, only};
    }
    token_tables tables;
    tables.embedding = decoder_token_table(model, embedding, tokens, MATRIX_EMBEDDING);
    tables.head = decoder_token_table(model, head, tokens, MATRIX_ORDINARY);
    if (!tied || decoder_failed(model))
        return tables;
    bool equal = false;
    keep_status(model, matrix_compare(tables.embedding, tables.head, &equal, error_of(model)));
    if (equal)
        tables.head = tables.embedding;
    else
        bytes_format(model->notices,
                     "tie_word_embeddings is true, but %s differs from %s, so both are kept\n",
                     head, embedding);
    return tables;
}

static void build_head(decoder *model, ir_id x, const ir_matrix *head)
{
    /* Random weights of both signs, or with tied embeddings each token would predict itself. */
    float bound = RANDOM_LOGIT_SPREAD * sqrtf(3.0F / (float)model->shape.hidden);
    ir_id normed =
        norm_within(model, x, model->names.final_norm, model->logit_factor, -bound, bound);
    if (decoder_failed(model))
        return;
    ir_graph *graph = model->graph;
    const ir_op *norm = ir_writer(ir_current(graph), normed);
    model->final_norm = norm ? norm->vectors[0] : NULL;
    ir_id logits = ir_linear(graph, ir_select(graph, normed), head);
    if (model->logit_limit > 0)
        logits =
            ir_apply(graph, (ir_op){IR_SOFT_CAP, {logits}, .as.soft_cap = {model->logit_limit}});
    ir_sample(graph, logits);
}

static void enter_layer(decoder *model, int layer)
{
    model->layer = layer;
    model->graph->layer = layer;
}

/* Shards are chosen from what a build on random weights looks for. That build takes the usual body,
 * so it must look for the other's parts too. */
static void look_in_other_body(decoder *model, int layers)
{
    decoder_has_tensor(model, decoder_join(model, model->names.final_norm, "weight"));
    for (model->layer = 0; model->layer < layers; model->layer++)
        decoder_has_tensor(model, "weight");
    model->layer = IR_NO_LAYER;
}

static void choose_names(decoder *model, int layers)
{
    const tensor_names *own = &model->family->names;
    model->names = (tensor_names){
        .body = own->other_body,
        .embedding = own->embedding ? own->embedding : "embed_tokens.weight",
        .final_norm = own->final_norm ? own->final_norm : "norm",
        .head = own->head ? own->head : "lm_head.weight",
    };
    if (own->other_body)
        look_in_other_body(model, layers);
    if (!own->other_body || !decoder_has_tensor(model, model->names.embedding))
        model->names.body = own->body ? own->body : "model.";
}

void decoder_build(decoder *model, int layers)
{
    enter_layer(model, IR_NO_LAYER);
    choose_names(model, layers);
    model->tables = load_token_tables(model);
    model->built_layers = layers;
    model->boundaries = arena_allocate(&model->graph->arena, (layers + 1) * sizeof(ir_id));
    check_allocation(model, model->boundaries);
    if (decoder_failed(model))
        return;
    ir_id x = ir_embed(model->graph, model->tables.embedding, model->embedding_factor);
    if (model->family->rope.theta > 0)
        model->angles = decoder_angles(model, model->family->rope, model->shape.head_size);
    for (int layer = 0; layer < layers && !decoder_failed(model); layer++) {
        enter_layer(model, layer);
        model->boundaries[layer] = x;
        x = model->family->layer(model, x);
    }
    model->boundaries[layers] = x;
    enter_layer(model, IR_NO_LAYER);
    build_head(model, x, model->tables.head);
}
