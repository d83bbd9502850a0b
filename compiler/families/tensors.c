/* Finds a model's tensors by their names, and makes its matrices and vectors of them. */
#include <math.h>
#include <string.h>

#include "compiler/families/decoder.h"

moec_error *decoder_error(const decoder *model)
{
    return model->config.reader->err;
}

void decoder_keep(decoder *model, moec_status status)
{
    if (!decoder_failed(model))
        model->config.reader->status = status;
}

static void check_allocation(decoder *model, const void *allocation)
{
    if (!allocation && !decoder_failed(model))
        decoder_keep(model, moec_out_of_memory(decoder_error(model)));
}

void *decoder_allocate(decoder *model, size_t count, size_t size)
{
    void *memory = arena_allocate(&model->graph->arena, count * size);
    check_allocation(model, memory);
    return decoder_failed(model) ? NULL : memory;
}

const char *decoder_full_name(decoder *model, const char *name, const char *suffix)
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
    return checkpoint_has(model->loader.weights, decoder_full_name(model, name, ""));
}

const tensor *decoder_find_tensor(decoder *model, const char *name)
{
    return checkpoint_find(model->loader.weights, decoder_full_name(model, name, ""));
}

static const ir_matrix *load_matrix(decoder *model, const matrix_request *request)
{
    const ir_matrix *matrix = NULL;
    if (!decoder_failed(model))
        decoder_keep(model, matrix_load(&model->loader, request, &matrix, decoder_error(model)));
    return matrix;
}

const ir_matrix *decoder_matrix(decoder *model, matrix_request request)
{
    request.name = decoder_full_name(model, request.name, "");
    if (request.bias_name)
        request.bias_name = decoder_full_name(model, request.bias_name, "");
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

const ir_matrix *decoder_rows(decoder *model, const ir_matrix *whole, row_runs runs,
                              const char *part)
{
    const ir_matrix *rows = NULL;
    const char *name = decoder_failed(model) ? NULL : decoder_join(model, whole->name, part);
    if (!decoder_failed(model))
        decoder_keep(model, matrix_select_rows(&model->loader, whole, runs, name, &rows,
                                               decoder_error(model)));
    return rows;
}

ir_id decoder_linear_of_rows(decoder *model, ir_id x, const ir_matrix *whole, row_runs runs,
                             const char *part)
{
    const ir_matrix *rows = decoder_rows(model, whole, runs, part);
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
    return new_vector(model, decoder_full_name(model, name, ""), size, out_values);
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
    moec_error *err = decoder_error(model);
    decoder_keep(model, checkpoint_require(model->loader.weights, request, &stored, err));
    if (!decoder_failed(model))
        decoder_keep(model, tensor_read_floats(stored, 0, count, out_values, err));
    for (size_t i = 0; i < count && !decoder_failed(model); i++)
        if (isnan(out_values[i]))
            decoder_keep(model,
                         moec_fail(err, MOEC_BAD_INPUT, "tensor %s is damaged: element %zu is NaN",
                                   request->name, i));
}

static size_t element_count(const tensor_request *request)
{
    size_t count = 1;
    for (size_t i = 0; i < MOEC_COUNT(request->shape) && request->shape[i] > 0; i++)
        count *= (size_t)request->shape[i];
    return count;
}

float *decoder_floats(decoder *model, tensor_request request)
{
    size_t count = element_count(&request);
    request.name = decoder_full_name(model, request.name, "");
    float *values = decoder_allocate(model, count, sizeof *values);
    if (values)
        read_floats(model, &request, count, values);
    return decoder_failed(model) ? NULL : values;
}

const ir_vector *decoder_flattened(decoder *model, tensor_request request)
{
    ir_vector *vector = decoder_allocate(model, 1, sizeof *vector);
    const float *values = decoder_floats(model, request);
    if (!vector || !values)
        return NULL;
    *vector = (ir_vector){decoder_full_name(model, request.name, ""), (int)element_count(&request),
                          values};
    return vector;
}

int64_t *decoder_integers(decoder *model, tensor_request request)
{
    size_t count = element_count(&request);
    const tensor *stored = decoder_find_tensor(model, request.name);
    bool is_narrow = stored && stored->dtype == DTYPE_I32;
    request.name = decoder_full_name(model, request.name, "");
    request.packed = is_narrow ? PACKED_I32 : PACKED_I64;
    int64_t *values = decoder_allocate(model, count, sizeof *values);
    int32_t *narrow = is_narrow ? decoder_allocate(model, count, sizeof *narrow) : NULL;
    moec_error *err = decoder_error(model);
    if (!decoder_failed(model))
        decoder_keep(model, checkpoint_require(model->loader.weights, &request, &stored, err));
    if (!decoder_failed(model))
        decoder_keep(model, tensor_read_bytes(stored, 0, count,
                                              narrow ? (uint8_t *)narrow : (uint8_t *)values, err));
    for (size_t i = 0; values && narrow && i < count; i++)
        values[i] = narrow[i];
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
    return load_vector(model, decoder_full_name(model, name, ""), size,
                       (vector_wish){random_low, random_high, .factor = 1});
}

const ir_vector *decoder_norm_weight(decoder *model, const char *module, int size, norm_wish wish)
{
    return load_vector(
        model, decoder_full_name(model, module, ".weight"), size,
        (vector_wish){wish.random_low, wish.random_high, model->family->norm_offset, wish.factor});
}

ir_id decoder_norm(decoder *model, ir_id x, const char *module)
{
    int width = decoder_failed(model) ? 0 : ir_width(ir_current(model->graph), x);
    const ir_vector *weight = decoder_norm_weight(model, module, width, USUAL_NORM);
    return weight ? ir_norm(model->graph, x, weight, (float)model->shape.epsilon) : IR_NONE;
}

ir_id decoder_head_norm(decoder *model, ir_id x, const char *module, int head_size,
                        float random_weight)
{
    norm_wish wish = {0.9F * random_weight, 1.1F * random_weight, 1};
    const ir_vector *weight = decoder_norm_weight(model, module, head_size, wish);
    return weight ? ir_head_norm(model->graph, x, weight, (float)model->shape.epsilon) : IR_NONE;
}

const ir_matrix *decoder_module(decoder *model, const char *module, bool has_bias,
                                matrix_request request)
{
    request.name = decoder_full_name(model, module, ".weight");
    request.bias_name = has_bias ? decoder_full_name(model, module, ".bias") : NULL;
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

ir_id decoder_from_low_rank(decoder *model, ir_id x, matrix_request request)
{
    if (decoder_failed(model))
        return IR_NONE;
    request.columns = ir_width(ir_current(model->graph), x);
    request.is_low_rank = true;
    const ir_matrix *matrix = decoder_matrix(model, request);
    return matrix ? ir_linear(model->graph, x, matrix) : IR_NONE;
}

ir_id decoder_router(decoder *model, ir_id x, const char *module, int experts, bool has_bias)
{
    return add_linear(model, x, module, has_bias,
                      (matrix_request){.rows = experts, .random_gain = 1, .role = MATRIX_ROUTER});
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
