/* The row kernels: each makes a row of its result from the same row of its inputs, and memory
 * bounds them all. Their arguments are part of the plan format, in the order that ir_row_kernel
 * gives in passes/ir/opcodes.h, and are padded to eight bytes. Values are f32 [rows, width]. */
#include <math.h>
#include <stdbool.h>

#include "runtime/cpu/kernels/kernels.h"

enum {
    SUM_LANES = 16,
    GLU_CHUNK = 256,
};

float cpu_dot(const float *first, const float *second, size_t count)
{
    float sums[SUM_LANES] = {0};
    size_t done = 0;
    for (; count - done >= SUM_LANES; done += SUM_LANES) {
        for (size_t lane = 0; lane < SUM_LANES; lane++)
            sums[lane] += first[done + lane] * second[done + lane];
    }
    float sum = 0;
    for (; done < count; done++)
        sum += first[done] * second[done];
    for (size_t lane = 0; lane < SUM_LANES; lane++)
        sum += sums[lane];
    return sum;
}

void cpu_normalise(const float *input, const float *weight, size_t width, float epsilon,
                   float *output)
{
    float scale = 1 / sqrtf(cpu_dot(input, input, width) / (float)width + epsilon);
    for (size_t i = 0; i < width; i++)
        output[i] = weight[i] * (input[i] * scale);
}

typedef struct {
    const int *rows;
    const float *input;
    const float *weight;
    float *output;
    int width;
    float epsilon;
} norm_arguments;

static void norm_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const norm_arguments *arguments = context;
    size_t width = arguments->width;
    cpu_normalise(arguments->input + row * width, arguments->weight, width, arguments->epsilon,
                  arguments->output + row * width);
}

typedef struct {
    const int *rows;
    const float *input;
    const float *weight;
    const float *bias;
    float *output;
    int width;
    float epsilon;
} layer_norm_arguments;

static void layer_norm_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const layer_norm_arguments *arguments = context;
    size_t width = arguments->width;
    const float *input = arguments->input + row * width;
    float *output = arguments->output + row * width;
    float mean = 0;
    for (size_t i = 0; i < width; i++)
        mean += input[i] / (float)width;
    for (size_t i = 0; i < width; i++)
        output[i] = input[i] - mean;
    cpu_normalise(output, arguments->weight, width, arguments->epsilon, output);
    for (size_t i = 0; i < width; i++)
        output[i] += arguments->bias[i];
}

typedef struct {
    const int *rows;
    const float *input;
    const float *weight; /* [head_size] */
    float *output;
    int width;
    int head_size;
    float epsilon;
    int reserved;
} head_norm_arguments;

static void head_norm_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const head_norm_arguments *arguments = context;
    size_t width = arguments->width;
    for (size_t head = row * width; head < (row + 1) * width; head += arguments->head_size)
        cpu_normalise(arguments->input + head, arguments->weight, arguments->head_size,
                      arguments->epsilon, arguments->output + head);
}

/* Its weight is as wide as a row. */
typedef head_norm_arguments group_norm_arguments;

static void group_norm_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const group_norm_arguments *arguments = context;
    size_t width = arguments->width;
    for (size_t first = 0; first < width; first += arguments->head_size)
        cpu_normalise(arguments->input + row * width + first, arguments->weight + first,
                      arguments->head_size, arguments->epsilon,
                      arguments->output + row * width + first);
}

typedef struct {
    const int *rows;
    const float *input;
    float *output;
    int width;
    int head_size;
} hadamard_arguments;

static void hadamard_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const hadamard_arguments *arguments = context;
    size_t width = arguments->width;
    float *output = arguments->output + row * width;
    float scale = 1 / sqrtf((float)arguments->head_size);
    for (size_t i = 0; i < width; i++)
        output[i] = arguments->input[row * width + i] * scale;
    for (size_t distance = 1; distance < (size_t)arguments->head_size; distance *= 2) {
        for (size_t i = 0; i < width; i++) {
            if (i & distance)
                continue;
            float first = output[i];
            output[i] = first + output[i + distance];
            output[i + distance] = first - output[i + distance];
        }
    }
}

typedef struct {
    const int *rows;
    const float *input;
    const float *order; /* [width]: for each output, the input that it is. */
    float *output;
    int width;
    int reserved;
} permute_arguments;

static void permute_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const permute_arguments *arguments = context;
    size_t width = arguments->width;
    const float *input = arguments->input + row * width;
    for (size_t i = 0; i < width; i++)
        arguments->output[row * width + i] = input[(size_t)arguments->order[i]];
}

typedef struct {
    const int *rows;
    const float *input;
    const float *angles;
    float *output;
    int width;
    int head_size;
} rotate_arguments;

/* Its pair j is elements 2j and 2j + 1, and not j and j + head_size / 2. */
typedef rotate_arguments rotate_adjacent_arguments;

/* It turns the first `rotated` elements of each head, and leaves the others. */
typedef struct {
    const int *rows;
    const float *input;
    const float *angles;
    float *output;
    int width;
    int head_size;
    int rotated;
    int reserved;
} rotate_first_arguments;

void cpu_turn_end(const cpu_rotated_end *end, size_t row, const float *x, float *out_turned)
{
    size_t half = end->size / 2;
    size_t step = end->adjacent ? 2 : 1;
    size_t partner = end->adjacent ? 1 : half;
    for (size_t i = 0; i < half; i++) {
        const float *angle = end->angles + 2 * (row * half + i);
        float first = x[i * step];
        float second = x[i * step + partner];
        out_turned[i * step] = first * angle[0] - second * angle[1];
        out_turned[i * step + partner] = second * angle[0] + first * angle[1];
    }
}

static void turn_pairs(const rotate_arguments *arguments, size_t row, size_t rotated, bool adjacent)
{
    size_t width = arguments->width;
    cpu_rotated_end part = {arguments->angles, (int)rotated, adjacent};
    for (size_t head = row * width; head < (row + 1) * width; head += arguments->head_size)
        cpu_turn_end(&part, row, arguments->input + head, arguments->output + head);
}

static void rotate_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const rotate_arguments *arguments = context;
    turn_pairs(arguments, row, arguments->head_size, false);
}

static void rotate_adjacent_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const rotate_adjacent_arguments *arguments = context;
    turn_pairs(arguments, row, arguments->head_size, true);
}

static void rotate_first_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const rotate_first_arguments *arguments = context;
    size_t width = arguments->width;
    memcpy(arguments->output + row * width, arguments->input + row * width, width * sizeof(float));
    rotate_arguments whole = {arguments->rows,   arguments->input, arguments->angles,
                              arguments->output, arguments->width, arguments->head_size};
    turn_pairs(&whole, row, arguments->rotated, false);
}

/* It turns adjacent pairs among the last `rotated` elements of each head. */
typedef struct {
    const int *rows;
    const float *input;
    const float *angles;
    float *output;
    int width;
    int head_size;
    int rotated;
    int backwards;
} rotate_last_arguments;

static void rotate_last_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const rotate_last_arguments *arguments = context;
    size_t width = arguments->width;
    size_t rotated = arguments->rotated;
    const float *angles = arguments->angles + row * rotated;
    float *output = memcpy(arguments->output + row * width, arguments->input + row * width,
                           width * sizeof(float));
    for (size_t end = arguments->head_size; end <= width; end += arguments->head_size) {
        float *pairs = output + end - rotated;
        for (size_t i = 0; i < rotated; i += 2) {
            float sine = arguments->backwards ? -angles[i + 1] : angles[i + 1];
            float first = pairs[i];
            pairs[i] = first * angles[i] - pairs[i + 1] * sine;
            pairs[i + 1] = pairs[i + 1] * angles[i] + first * sine;
        }
    }
}

/* Multiplies by 1 + factor * ln(1 + floor((position + 1) / period)). */
typedef struct {
    const step_header *step;
    const float *input;
    float *output;
    int width;
    int period;
    float factor;
    int reserved;
} temper_arguments;

static void temper_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const temper_arguments *arguments = context;
    size_t width = arguments->width;
    int periods = (cpu_step_rows(arguments->step)[row].position + 1) / arguments->period;
    float scale = 1 + arguments->factor * log1pf((float)periods);
    for (size_t i = row * width; i < (row + 1) * width; i++)
        arguments->output[i] = scale * arguments->input[i];
}

typedef struct {
    const int *rows;
    const float *first;
    const float *second;
    float *output;
    int width;
    int reserved;
} add_arguments;

static void add_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const add_arguments *arguments = context;
    size_t width = arguments->width;
    for (size_t i = row * width; i < (row + 1) * width; i++)
        arguments->output[i] = arguments->first[i] + arguments->second[i];
}

/* Multiplies the first input by the sigmoid of the second. */
typedef add_arguments gate_arguments;

static void gate_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const gate_arguments *arguments = context;
    size_t width = arguments->width;
    for (size_t i = row * width; i < (row + 1) * width; i++)
        arguments->output[i] = arguments->first[i] / (1 + expf(-arguments->second[i]));
}

/* The same with a second input that is one column wide. */
typedef add_arguments gate_rows_arguments;

static void gate_rows_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const gate_rows_arguments *arguments = context;
    size_t width = arguments->width;
    float factor = cpu_sigmoid(arguments->second[row]);
    for (size_t i = row * width; i < (row + 1) * width; i++)
        arguments->output[i] = factor * arguments->first[i];
}

/* The first input is the gate, which the output may replace, and the second is up. */
typedef add_arguments gelu_glu_arguments;

static void gelu_glu_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const gelu_glu_arguments *arguments = context;
    const float root_of_two_over_pi = 0.7978845608F;
    size_t width = arguments->width;
    for (size_t i = row * width; i < (row + 1) * width; i++) {
        float gate = arguments->first[i];
        float inner = root_of_two_over_pi * (gate + 0.044715F * gate * gate * gate);
        arguments->output[i] = 0.5F * gate * (1 + tanhf(inner)) * arguments->second[i];
    }
}

typedef struct {
    const int *rows;
    const float *input;
    float *output; /* May be `input`. */
    int width;
    float number; /* The factor or the limit. */
} multiply_arguments, soft_cap_arguments, squared_relu_arguments;

static void multiply_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const multiply_arguments *arguments = context;
    size_t width = arguments->width;
    for (size_t i = row * width; i < (row + 1) * width; i++)
        arguments->output[i] = arguments->number * arguments->input[i];
}

static void soft_cap_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const soft_cap_arguments *arguments = context;
    size_t width = arguments->width;
    for (size_t i = row * width; i < (row + 1) * width; i++)
        arguments->output[i] = arguments->number * tanhf(arguments->input[i] / arguments->number);
}

static void squared_relu_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const squared_relu_arguments *arguments = context;
    size_t width = arguments->width;
    for (size_t i = row * width; i < (row + 1) * width; i++) {
        float value = arguments->input[i];
        arguments->output[i] = value < 0 ? 0 : value * value; /* This lets NaN through. */
    }
}

/* gate * sigmoid(alpha * gate) * (up + up_offset), after gate is cut off at `limit` and up at
 * plus and minus `limit`. */
typedef struct {
    const int *rows;
    const float *gate;
    const float *up;
    float *output; /* May be `gate`. */
    int width;
    float alpha;
    float limit;
    float up_offset;
} glu_arguments;

static void glu_chunk(const cpu_machine *machine, const glu_arguments *arguments, size_t first,
                      size_t count)
{
    float limit = arguments->limit;
    float up_offset = arguments->up_offset;
    float gates[GLU_CHUNK] = {0};
    float decays[GLU_CHUNK];
    /* The limit comes first in each comparison, which lets NaN through. */
    for (size_t i = 0; i < count; i++)
        gates[i] = MOEC_MIN(limit, arguments->gate[first + i]);
    machine->vector->exponentials(gates, count, 0, -arguments->alpha, decays);
    for (size_t i = 0; i < count; i++) {
        float up = MOEC_MIN(limit, arguments->up[first + i]);
        up = MOEC_MAX(-limit, up);
        arguments->output[first + i] = gates[i] / (1 + decays[i]) * (up + up_offset);
    }
}

static void glu_row(const cpu_machine *machine, const void *context, size_t row)
{
    const glu_arguments *arguments = context;
    size_t width = arguments->width;
    for (size_t done = 0; done < width; done += GLU_CHUNK)
        glu_chunk(machine, arguments, row * width + done, MOEC_MIN(GLU_CHUNK, width - done));
}

typedef struct {
    const int *rows;
    const float *first;
    const float *second;
    float *output;
    int width;
    int first_width;
} join_arguments;

static void join_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const join_arguments *arguments = context;
    size_t first_width = arguments->first_width;
    size_t second_width = arguments->width - first_width;
    float *output = arguments->output + row * arguments->width;
    memcpy(output, arguments->first + row * first_width, first_width * sizeof(float));
    memcpy(output + first_width, arguments->second + row * second_width,
           second_width * sizeof(float));
}

typedef struct {
    const int *rows;
    const float *input;
    const float *weights;
    float *output;
    int width;
    int taps;
} sum_taps_arguments;

static void sum_taps_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const sum_taps_arguments *arguments = context;
    size_t width = arguments->width;
    const float *input = arguments->input + row * arguments->taps * width;
    for (size_t i = 0; i < width; i++) {
        float sum = 0;
        for (size_t at = i; at < arguments->taps * width; at += width)
            sum += arguments->weights[at] * input[at];
        arguments->output[row * width + i] = sum * cpu_sigmoid(sum);
    }
}

typedef struct {
    const int *rows;
    const float *logits;
    const float *token;
    const float *experts; /* [vocabulary, top_k] */
    float *output;
    int width;
    int top_k;
} pin_experts_arguments;

static void pin_experts_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const pin_experts_arguments *arguments = context;
    size_t first = row * arguments->width;
    for (size_t i = first; i < first + arguments->width; i++)
        arguments->output[i] = -INFINITY;
    const float *pinned = arguments->experts + (size_t)arguments->token[row] * arguments->top_k;
    for (int i = 0; i < arguments->top_k; i++)
        arguments->output[first + (size_t)pinned[i]] = arguments->logits[first + (size_t)pinned[i]];
}

const cpu_kernel cpu_row_operations[] = {
    CPU_ROW_KERNEL(norm),
    CPU_ROW_KERNEL(head_norm),
    CPU_ROW_KERNEL(group_norm),
    CPU_ROW_KERNEL(rotate),
    CPU_ROW_KERNEL(rotate_adjacent),
    CPU_ROW_KERNEL(rotate_first),
    CPU_ROW_KERNEL(temper),
    CPU_ROW_KERNEL(add),
    CPU_ROW_KERNEL(multiply),
    CPU_ROW_KERNEL(soft_cap),
    CPU_ROW_KERNEL(gate),
    CPU_ROW_KERNEL(gate_rows),
    CPU_ROW_KERNEL(glu),
    CPU_ROW_KERNEL(gelu_glu),
    CPU_ROW_KERNEL(squared_relu),
    CPU_ROW_KERNEL(permute),
    CPU_ROW_KERNEL(hadamard),
    CPU_ROW_KERNEL(join),
    CPU_ROW_KERNEL(layer_norm),
    CPU_ROW_KERNEL(rotate_last),
    CPU_ROW_KERNEL(sum_taps),
    CPU_ROW_KERNEL(pin_experts),
    {0},
};
