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
    const ir_function *function;
    double **values;
    int sequence;
    int position;
    int token;
} row_context;

void reference_open(reference *out_self, const ir_graph *graph)
{
    *out_self = (reference){0};
    ir_copy(graph, &out_self->graph);
    moec_arena *arena = &out_self->graph.arena;
    for (int i = 0; i < graph->function_count; i++) {
        const ir_function *function = &graph->functions[i];
        double **values = arena_allocate(arena, function->values.count * sizeof(double *));
        for (ir_id id = 0; (size_t)id < function->values.count; id++) /* Angles come in pairs. */
            values[id] = arena_allocate(arena, 2 * sizeof(double) * ir_width(function, id));
        out_self->values[i] = values;
    }
}

void reference_close(reference *self)
{
    for (int sequence = 0; sequence < REFERENCE_MAX_SEQUENCES; sequence++)
        for (int layer = 0; layer < REFERENCE_MAX_LAYERS; layer++)
            bytes_free(&self->caches[sequence][layer]);
    ir_free(&self->graph);
}

static double rounded(double value)
{
    return bf16_to_float(float_to_bf16((float)value));
}

static void normalise(reference *self, const ir_op *op, const double *x, double *y)
{
    int width = op->vectors[0]->size;
    double squares = 0;
    for (int i = 0; i < width; i++)
        squares += x[i] * x[i];
    self->normed = y;
    self->norm_factor = 1 / sqrt(squares / width + op->as.norm.epsilon);
    for (int i = 0; i < width; i++)
        y[i] = rounded(x[i] * op->vectors[0]->values[i]) * self->norm_factor;
}

static void multiply(const reference *self, const ir_matrix *matrix, int expert, const double *x,
                     double *y)
{
    static double quantised[MAX_WIDTH];
    if (matrix->input.format != INPUT_16_BITS) {
        double factor = x == self->normed ? self->norm_factor : 1;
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
    for (size_t j = 0; j < (size_t)op->vectors[0]->size; j++) {
        double angle = (float)position * op->vectors[0]->values[j];
        angles[2 * j] = op->as.position.factor * cos(angle);
        angles[2 * j + 1] = op->as.position.factor * sin(angle);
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

static void hadamard(const double *x, int width, int head_size, double *y)
{
    for (int i = 0; i < width; i++) {
        y[i] = 0;
        for (int j = 0; j < head_size; j++)
            y[i] += x[i - i % head_size + j] * (__builtin_parity(i & j) ? -1 : 1) / sqrt(head_size);
    }
}

/* Only an FP8 cache has a scale. */
static void append(moec_bytes *cache, const double *x, int width, double scale)
{
    for (int i = 0; i < width; i++) {
        double stored = scale > 0 ? scale * to_e4m3((float)(x[i] / scale)) : rounded(x[i]);
        bytes_append(cache, &stored, sizeof stored);
    }
}

static int first_visible_key(ir_state shape, int position)
{
    if (shape.window == 0)
        return 0;
    return shape.chunked ? position / shape.window * shape.window
                         : MOEC_MAX(0, position + 1 - shape.window);
}

static void attend_head(const row_context *row, const ir_op *op, const double *cache, size_t head,
                        const double *queries, double *outputs)
{
    static double weights[MAX_KEYS];
    ir_state shape = *ir_state_of(&row->self->graph, op);
    int position = row->position;
    size_t size = shape.type.width;
    size_t width = shape.heads * size;
    const double *keys = cache + head / (ir_width(row->function, op->inputs[0]) / width) * size;
    int first = first_visible_key(shape, position);
    double total = op->vectors[0] ? exp((double)op->vectors[0]->values[head]) : 0;
    for (int key = first; key <= position; key++) {
        double score = 0;
        for (size_t i = 0; i < size; i++)
            score += rounded(queries[head * size + i]) * keys[2 * width * key + i];
        weights[key] = exp(score * op->as.attend.scale);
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
        double gate = fmin(gates[i], glu.limit);
        double up = fmax(fmin(ups[i], glu.limit), -glu.limit) + glu.up_offset;
        y[i] = rounded(gate / (1 + exp(-glu.alpha * gate)) * up);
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

static void mix_experts(reference *self, const ir_op *op, const double *x, const double *logits,
                        double *y)
{
    static double gates[MAX_WIDTH];
    static double ups[MAX_WIDTH];
    static double results[MAX_WIDTH];
    int width = op->matrices[2]->rows;
    memset(y, 0, width * sizeof *y);
    double weights[REFERENCE_MAX_TOP_K] = {0};
    int top_k = op->as.experts.rule.top_k;
    route(logits, ir_routed_experts(op), top_k, self->experts, weights);
    for (int rank = 0; rank < top_k; rank++) {
        multiply(self, op->matrices[0], self->experts[rank], x, gates);
        multiply(self, op->matrices[1], self->experts[rank], x, ups);
        activate(op->as.experts.glu, gates, ups, op->matrices[0]->rows, gates);
        multiply(self, op->matrices[2], self->experts[rank], gates, results);
        for (int i = 0; i < width; i++)
            y[i] +=
                weights[rank] * (self->rounds_expert_results ? rounded(results[i]) : results[i]);
    }
}

static void evaluate(const row_context *row, const ir_op *op)
{
    reference *self = row->self;
    const double *first = row->values[op->inputs[0]];
    const double *second = row->values[op->inputs[1]];
    int input_width = ir_width(row->function, op->inputs[0]);
    double *y = row->values[op->outputs[0]];
    int width = ir_width(row->function, op->outputs[0]);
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
        rotate(first, width, second, ir_width(row->function, op->inputs[1]), y);
        break;
    case IR_HADAMARD:
        hadamard(first, width, op->as.hadamard.head_size, y);
        break;
    case IR_APPEND:
        append(cache, first, input_width, ir_state_of(&self->graph, op)->key_scale);
        append(cache, second, input_width, ir_state_of(&self->graph, op)->value_scale);
        break;
    case IR_ATTEND:
        for (int head = 0; head < width / ir_state_of(&self->graph, op)->type.width; head++)
            attend_head(row, op, (const double *)cache->data, head, first, y);
        break;
    case IR_ADD:
        for (int i = 0; i < width; i++)
            y[i] = first[i] + second[i];
        break;
    case IR_GLU:
        activate(op->as.glu, first, second, width, y);
        break;
    case IR_EXPERTS:
        mix_experts(self, op, first, second, y);
        break;
    case IR_CARRY:
        self->carried = first;
        break;
    case IR_SELECT:
        memcpy(y, self->carried, width * sizeof *y);
        break;
    default:
        abort();
    }
}

const double *reference_row(reference *self, int sequence, int position, int token)
{
    for (int i = 0; i < self->graph.function_count; i++) {
        row_context row = {self, &self->graph.functions[i], self->values[i], sequence, position,
                           token};
        IR_FOR_EACH_OP (op, row.function) {
            if (op->code == IR_SAMPLE)
                return row.values[op->inputs[0]];
            evaluate(&row, op);
        }
    }
    abort();
}
