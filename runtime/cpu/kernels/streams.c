/* The kernels for a residual of several streams. All but the first are row kernels, as
 * row_operations.c describes them, and passes/ir/opcodes.h says what each computes. */
#include <math.h>

#include "runtime/cpu/kernels/kernels.h"

static void divide_by_sums(float *mix, size_t count, bool by_row, float epsilon)
{
    size_t along = by_row ? 1 : count;
    for (size_t line = 0; line < count; line++) {
        float *first = mix + line * (by_row ? count : 1);
        float sum = 0;
        for (size_t i = 0; i < count; i++)
            sum += first[i * along];
        for (size_t i = 0; i < count; i++)
            first[i * along] /= sum + epsilon;
    }
}

static void balance(const cpu_weigh_streams_arguments *arguments, float *mix)
{
    size_t count = arguments->count;
    for (float *row = mix; row < mix + count * count; row += count) {
        float highest = -INFINITY;
        for (size_t i = 0; i < count; i++)
            highest = fmaxf(highest, row[i]);
        for (size_t i = 0; i < count; i++)
            row[i] = expf(row[i] - highest);
    }
    divide_by_sums(mix, count, true, 0);
    for (size_t i = 0; i < count * count; i++)
        mix[i] += arguments->epsilon;
    for (int turn = 0; turn < 2 * arguments->iterations - 1; turn++)
        divide_by_sums(mix, count, turn % 2 == 1, arguments->epsilon);
}

static void weigh_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const cpu_weigh_streams_arguments *arguments = context;
    size_t width = arguments->width;
    size_t count = arguments->count;
    size_t weights = arguments->weights;
    const float *x = arguments->streams + row * width;
    float *output = arguments->output + row * weights;
    float scale = 1 / sqrtf(cpu_dot(x, x, width) / (float)width + arguments->norm_epsilon);
    for (size_t i = 0; i < weights; i++) {
        float product = scale * cpu_dot(arguments->matrix + i * width, x, width);
        float logit = product * arguments->terms[i] + arguments->terms[weights + i];
        output[i] = i < count       ? cpu_sigmoid(logit) + arguments->epsilon
                    : i < 2 * count ? 2 * cpu_sigmoid(logit)
                                    : logit;
    }
    if (weights > count)
        balance(arguments, output + 2 * count);
}

void cpu_weigh_streams(const cpu_machine *machine, const cpu_weigh_streams_arguments *arguments)
{
    cpu_each_row(machine, weigh_row, arguments, *arguments->rows,
                 (size_t)arguments->width * arguments->weights);
}

typedef struct {
    const int *rows;
    const float *input;
    float *output;
    int width;
    int count;
} repeat_arguments;

static void repeat_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const repeat_arguments *arguments = context;
    size_t size = arguments->width / arguments->count;
    for (size_t stream = row * arguments->count; stream < (row + 1) * arguments->count; stream++)
        memcpy(arguments->output + stream * size, arguments->input + row * size,
               size * sizeof(float));
}

typedef struct {
    const int *rows;
    const float *streams;
    const float *weights; /* [rows, weight_count], or NULL for the mean. */
    float *output;
    int width;
    int count;
    int weight_count;
    int reserved;
} join_streams_arguments;

static void join_streams_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const join_streams_arguments *arguments = context;
    size_t width = arguments->width;
    float *output = arguments->output + row * width;
    memset(output, 0, width * sizeof *output);
    for (size_t stream = 0; stream < (size_t)arguments->count; stream++) {
        const float *x = arguments->streams + (row * arguments->count + stream) * width;
        float weight = arguments->weights
                           ? arguments->weights[row * arguments->weight_count + stream]
                           : 1 / (float)arguments->count;
        for (size_t i = 0; i < width; i++)
            output[i] += weight * x[i];
    }
}

typedef struct {
    const int *rows;
    const float *streams;
    const float *logits;
    float *output;
    int width;
    int count;
} gate_streams_arguments;

static void gate_streams_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const gate_streams_arguments *arguments = context;
    size_t width = arguments->width;
    float *output = arguments->output + row * width;
    memset(output, 0, width * sizeof *output);
    for (size_t stream = row * arguments->count; stream < (row + 1) * arguments->count; stream++)
        for (size_t i = 0; i < width; i++)
            output[i] += arguments->streams[stream * width + i] *
                         cpu_sigmoid(arguments->logits[stream * width + i]);
}

typedef struct {
    const int *rows;
    const float *streams;
    const float *branch;
    const float *weights; /* For `inject` they are logits. */
    float *output;
    int width;
    int count;
} update_streams_arguments, inject_arguments;

static void update_streams_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const update_streams_arguments *arguments = context;
    size_t count = arguments->count;
    size_t size = arguments->width / count;
    const float *post = arguments->weights + row * count * (count + 2) + count;
    const float *mix = post + count;
    for (size_t to = 0; to < count; to++) {
        float *output = arguments->output + (row * count + to) * size;
        for (size_t i = 0; i < size; i++)
            output[i] = post[to] * arguments->branch[row * size + i];
        for (size_t from = 0; from < count; from++)
            for (size_t i = 0; i < size; i++)
                output[i] +=
                    mix[from * count + to] * arguments->streams[(row * count + from) * size + i];
    }
}

static void inject_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const inject_arguments *arguments = context;
    size_t size = arguments->width / arguments->count;
    for (size_t stream = row * arguments->count; stream < (row + 1) * arguments->count; stream++) {
        float weight = 2 * cpu_sigmoid(arguments->weights[stream]);
        for (size_t i = 0; i < size; i++)
            arguments->output[stream * size + i] =
                arguments->streams[stream * size + i] + weight * arguments->branch[row * size + i];
    }
}

typedef struct {
    const int *rows;
    const float *keys;
    const float *queries;
    const float *value;
    float *output;
    int width;
    int count;
} gate_by_match_arguments;

static void gate_by_match_row(const cpu_machine *machine, const void *context, size_t row)
{
    (void)machine;
    const float least_match = 1e-6F;
    const gate_by_match_arguments *arguments = context;
    size_t size = arguments->width / arguments->count;
    for (size_t stream = row * arguments->count; stream < (row + 1) * arguments->count; stream++) {
        size_t first = stream * size;
        float match =
            cpu_dot(arguments->keys + first, arguments->queries + first, size) / sqrtf((float)size);
        float logit = match == 0 ? 0 : copysignf(sqrtf(fmaxf(fabsf(match), least_match)), match);
        for (size_t i = 0; i < size; i++)
            arguments->output[first + i] = cpu_sigmoid(logit) * arguments->value[row * size + i];
    }
}

const cpu_kernel cpu_stream_operations[] = {
    CPU_ROW_KERNEL(repeat),
    CPU_ROW_KERNEL(join_streams),
    CPU_ROW_KERNEL(gate_streams),
    CPU_ROW_KERNEL(update_streams),
    CPU_ROW_KERNEL(inject),
    CPU_ROW_KERNEL(gate_by_match),
    {0},
};
