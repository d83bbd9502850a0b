#include "tests/kernels/reference.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "tests/kernels/quantised.h"
#include "tests/kernels/weights.h"

enum {
    MAX_WIDTH = 8192,
    MAX_KEYS = 4096,
};

typedef struct {
    reference *self;
    int sequence;
    int position;
    int token;
} row_context;

void reference_open(reference *out_self, const ir_graph *graph)
{
    *out_self = (reference){0};
    moec_arena *arena = &out_self->arena;
    out_self->ops = arena_copy(arena, graph->ops, graph->op_count * sizeof(ir_op));
    out_self->types = arena_copy(arena, graph->values, graph->value_count * sizeof(ir_value));
    out_self->values = arena_allocate(arena, graph->value_count * sizeof(double *));
    for (int i = 0; i < graph->value_count; i++) /* Angles come in pairs. */
        out_self->values[i] = arena_allocate(arena, 2 * sizeof(double) * graph->values[i].width);
}

void reference_close(reference *self)
{
    for (int sequence = 0; sequence < REFERENCE_MAX_SEQUENCES; sequence++)
        for (int layer = 0; layer < REFERENCE_MAX_LAYERS; layer++)
            bytes_free(&self->caches[sequence][layer]);
    arena_free(&self->arena);
}

static double rounded(double value)
{
    return bf16_to_float(float_to_bf16((float)value));
}

static void normalise(reference *self, const ir_op *op, const double *x, double *y)
{
    int width = op->vector->size;
    double squares = 0;
    for (int i = 0; i < width; i++)
        squares += x[i] * x[i];
    self->normed = op->outputs[0];
    self->norm_factor = 1 / sqrt(squares / width + op->epsilon);
    for (int i = 0; i < width; i++)
        y[i] = rounded(x[i] * op->vector->values[i]) * self->norm_factor;
}

static void multiply(const reference *self, const ir_matrix *matrix, int expert, const double *x,
                     double *y)
{
    static double quantised[MAX_WIDTH];
    if (matrix->input.format != INPUT_16_BITS) {
        double factor = x == self->values[self->normed] ? self->norm_factor : 1;
        quantise_row(matrix->input, x, matrix->columns, factor, quantised);
        x = quantised;
    }
    for (int row = 0; row < matrix->rows; row++) {
        size_t index = held_row(matrix, expert, row);
        const float *weights = matrix->source->values + index * matrix->columns;
        double sum = matrix->source->bias[index];
        for (int i = 0; i < matrix->columns; i++)
            sum += weights[i] * x[i];
        y[row] = sum;
    }
}

static void find_angles(const ir_op *op, int position, double *angles)
{
    for (size_t j = 0; j < (size_t)op->vector->size; j++) {
        double angle = (float)position * op->vector->values[j];
        angles[2 * j] = op->factor * cos(angle);
        angles[2 * j + 1] = op->factor * sin(angle);
    }
}

static void rotate(const double *x, int width, const double *angles, size_t pairs, double *y)
{
    for (size_t head = 0; head < (size_t)width; head += 2 * pairs)
        for (size_t j = 0; j < pairs; j++) {
            double first = x[head + j];
            double second = x[head + pairs + j];
            y[head + j] = first * angles[2 * j] - second * angles[2 * j + 1];
            y[head + pairs + j] = second * angles[2 * j] + first * angles[2 * j + 1];
        }
}

static void append(moec_bytes *cache, const double *x, int width)
{
    for (int i = 0; i < width; i++) {
        double stored = rounded(x[i]);
        bytes_append(cache, &stored, sizeof stored);
    }
}

static int first_visible_key(ir_attention shape, int position)
{
    if (shape.window == 0)
        return 0;
    return shape.chunked ? position / shape.window * shape.window
                         : MOEC_MAX(0, position + 1 - shape.window);
}

static void attend_head(const ir_op *op, const double *cache, int position, size_t head,
                        const double *queries, double *outputs)
{
    static double weights[MAX_KEYS];
    ir_attention shape = op->attention;
    size_t size = shape.head_size;
    size_t width = shape.kv_heads * size;
    const double *keys = cache + head / (shape.heads / shape.kv_heads) * size;
    int first = first_visible_key(shape, position);
    double total = op->vector ? exp((double)op->vector->values[head]) : 0;
    for (int key = first; key <= position; key++) {
        double score = 0;
        for (size_t i = 0; i < size; i++)
            score += rounded(queries[head * size + i]) * keys[2 * width * key + i];
        weights[key] = exp(score * shape.scale);
        total += weights[key];
    }
    for (size_t i = 0; i < size; i++) {
        double sum = 0;
        for (int key = first; key <= position; key++)
            sum += weights[key] * keys[2 * width * key + width + i];
        outputs[head * size + i] = rounded(sum / total);
    }
}

static void activate(ir_glu glu, const double *gates, const double *ups, int width, double *y)
{
    for (int i = 0; i < width; i++) {
        double gate = glu.kind == GLU_SILU ? gates[i] : fmin(gates[i], glu.limit);
        double up = glu.kind == GLU_SILU ? ups[i] : fmax(fmin(ups[i], glu.limit), -glu.limit) + 1;
        y[i] = rounded(gate / (1 + exp(-(glu.kind == GLU_SILU ? 1 : glu.alpha) * gate)) * up);
    }
}

static void route(const double *logits, int count, int top_k, int *experts, double *weights)
{
    double total = 0;
    for (int expert = 0; expert < count; expert++) {
        int rank = 0;
        for (int other = 0; other < count; other++)
            rank +=
                other < expert ? logits[other] >= logits[expert] : logits[other] > logits[expert];
        if (rank >= top_k)
            continue;
        experts[rank] = expert;
        weights[rank] = exp(logits[expert]);
        total += weights[rank];
    }
    for (int rank = 0; rank < top_k; rank++)
        weights[rank] /= total;
}

static void mix_experts(const reference *self, const ir_op *op, double *y)
{
    static double gates[MAX_WIDTH];
    static double ups[MAX_WIDTH];
    static double results[MAX_WIDTH];
    int width = op->matrices[2]->rows;
    memset(y, 0, width * sizeof *y);
    for (int rank = 0; rank < self->types[op->inputs[1]].width; rank++) {
        multiply(self, op->matrices[0], self->experts[rank], self->values[op->inputs[0]], gates);
        multiply(self, op->matrices[1], self->experts[rank], self->values[op->inputs[0]], ups);
        activate(op->glu, gates, ups, op->matrices[0]->rows, gates);
        multiply(self, op->matrices[2], self->experts[rank], gates, results);
        for (int i = 0; i < width; i++)
            y[i] += self->values[op->inputs[1]][rank] * results[i];
    }
}

static void evaluate(const row_context *row, const ir_op *op)
{
    reference *self = row->self;
    const double *first = self->values[op->inputs[0]];
    const double *second = self->values[op->inputs[1]];
    int input_width = self->types[op->inputs[0]].width;
    double *y = self->values[op->outputs[0]];
    int width = self->types[op->outputs[0]].width;
    moec_bytes *cache = &self->caches[row->sequence][MOEC_MAX(op->layer, 0)];
    switch (op->code) {
    case IR_EMBED:
        for (int i = 0; i < width; i++)
            y[i] = op->matrices[0]->source->values[(size_t)row->token * width + i];
        break;
    case IR_POSITION:
        find_angles(op, row->position, y);
        break;
    case IR_NORM:
        normalise(self, op, first, y);
        break;
    case IR_LINEAR:
        multiply(self, op->matrices[0], 0, first, y);
        break;
    case IR_ROTATE:
        rotate(first, width, second, self->types[op->inputs[1]].width, y);
        break;
    case IR_APPEND:
        append(cache, first, input_width);
        append(cache, second, input_width);
        break;
    case IR_ATTEND:
        for (int head = 0; head < op->attention.heads; head++)
            attend_head(op, (const double *)cache->data, row->position, head, first, y);
        break;
    case IR_ADD:
        for (int i = 0; i < width; i++)
            y[i] = first[i] + second[i];
        break;
    case IR_GLU:
        activate(op->glu, first, second, width, y);
        break;
    case IR_ROUTE:
        route(first, input_width, width, self->experts, y);
        break;
    case IR_EXPERTS:
        mix_experts(self, op, y);
        break;
    case IR_SELECT:
        memcpy(y, first, width * sizeof *y);
        break;
    default:
        abort();
    }
}

const double *reference_row(reference *self, int sequence, int position, int token)
{
    row_context row = {self, sequence, position, token};
    const ir_op *op = self->ops;
    for (; op->code != IR_SAMPLE; op++)
        evaluate(&row, op);
    return self->values[op->inputs[0]];
}
