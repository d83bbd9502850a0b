#include "tests/kernels/weights.h"

#include <math.h>
#include <stdlib.h>

#include "tests/base/seeded_rows.h"

enum {
    SPARSE_COLUMNS = 128,
    MOST_HELD_WEIGHTS = 1 << 28,
};

static void *allocate(ir_graph *graph, size_t size)
{
    void *data = arena_allocate(&graph->arena, size);
    if (!data)
        abort();
    return data;
}

static uint64_t next_seed(void)
{
    static uint64_t seeds_given;
    return mix_bits(seeds_given++);
}

static float uniform(uint64_t *seed, float lowest, float highest)
{
    return lowest + (highest - lowest) * (float)(mix_bits((*seed)++) >> 40) * 0x1p-24F;
}

/* Neighbouring blocks differ in scale, so that taking the wrong one shows. */
static void fill_mxfp4(matrix_source *source, size_t count, float deviation, uint64_t *seed)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t *scale = &source->scales[i / MX_BLOCK];
        if (i % MX_BLOCK == 0)
            *scale = (uint8_t)(127 + log2f(deviation / 3) + uniform(seed, -2, 2));
        unsigned code = mix_bits((*seed)++) % 16;
        source->codes[i / 2] |= code << i % 2 * 4;
        source->values[i] = (float)ldexp(e2m1_value(code), *scale - 127);
    }
}

static int held_expert(const ir_matrix *matrix, int expert)
{
    return MOEC_MAX(0, expert - matrix->source->repeats);
}

size_t held_row(const ir_matrix *matrix, int expert, int row)
{
    return (size_t)held_expert(matrix, expert) * matrix->rows + row;
}

static void make_row(const ir_matrix *matrix, int expert, int row, scaled_rows out_row)
{
    const matrix_source *source = matrix->source;
    uint64_t seed = mix_bits(source->seed + held_expert(matrix, expert));
    seeded_row(matrix, seed, row, source->deviation, out_row);
    size_t block_bytes = matrix_code_bytes(matrix->format, SPARSE_COLUMNS);
    size_t kept = mix_bits(seed - row) % block_bytes;
    for (size_t i = 0; source->sparse && i < matrix_code_bytes(matrix->format, matrix->columns);
         i++)
        if (i % block_bytes != kept)
            out_row.codes[i] = 0;
}

/* Where a kernel multiplies by a scale before the products, it rounds the weight to BF16. */
static void fill_scaled(ir_graph *graph, const ir_matrix *matrix)
{
    const matrix_source *source = matrix->source;
    size_t columns = (size_t)matrix->columns;
    bool rounded = matrix->format != WEIGHT_FP8 && matrix->format != WEIGHT_NVFP4 &&
                   matrix->input.format == INPUT_16_BITS;
    scaled_rows one = {allocate(graph, columns), allocate(graph, columns),
                       allocate(graph, columns * sizeof(float))};
    float *values = source->values;
    for (int i = source->repeats * matrix->rows; i < matrix->experts * matrix->rows; i++) {
        make_row(matrix, i / matrix->rows, i % matrix->rows, one);
        for (int column = 0; column < matrix->columns; column++) {
            float value = (float)scaled_value(matrix, one, column);
            *values++ = rounded ? bf16_to_float(float_to_bf16(value)) : value;
        }
    }
}

const ir_matrix *random_matrix(ir_graph *graph, matrix_wish wish)
{
    int experts = MOEC_MAX(wish.experts, 1);
    int held = (size_t)experts * wish.rows * wish.columns > MOST_HELD_WEIGHTS ? 2 : experts;
    size_t rows = (size_t)held * wish.rows;
    size_t count = rows * wish.columns;
    float deviation = wish.gain / sqrtf(wish.columns);
    uint64_t seed = next_seed();
    matrix_source *source = allocate(graph, sizeof *source);
    source->repeats = experts - held;
    source->values = allocate(graph, count * sizeof(float));
    source->bias = allocate(graph, rows * sizeof(float));
    for (size_t i = 0; i < rows; i++)
        source->bias[i] = wish.gain * uniform(&seed, -0.5F, 0.5F);
    if (wish.format == WEIGHT_MXFP4) {
        source->codes = allocate(graph, count / 2);
        source->scales = allocate(graph, count / MX_BLOCK);
        fill_mxfp4(source, count, deviation, &seed);
    }
    for (size_t i = 0; wish.format == WEIGHT_BF16 && i < count; i++)
        source->values[i] = bf16_to_float(float_to_bf16(deviation * uniform(&seed, -1.7F, 1.7F)));

    ir_matrix *matrix = allocate(graph, sizeof *matrix);
    *matrix = (ir_matrix){"random", wish.format, experts, wish.rows, wish.columns, true};
    matrix->source = source;
    matrix->group = seeded_group(wish.format, wish.columns);
    source->seed = seed;
    source->deviation = deviation * (wish.sparse ? sqrtf(SPARSE_COLUMNS) : 1);
    source->sparse = wish.sparse;
    matrix->input = wish.input;
    if (matrix->group > 0)
        fill_scaled(graph, matrix);
    return matrix;
}

const ir_vector *random_vector(ir_graph *graph, int size, float lowest, float highest)
{
    uint64_t seed = next_seed();
    float *values = allocate(graph, size * sizeof *values);
    for (int i = 0; i < size; i++)
        values[i] = uniform(&seed, lowest, highest);
    ir_vector *vector = allocate(graph, sizeof *vector);
    *vector = (ir_vector){"random", size, values};
    return vector;
}

static size_t first_row(const ir_matrix *matrix, matrix_rows rows)
{
    return held_row(matrix, rows.expert, rows.first_row);
}

moec_status matrix_read_bf16(const ir_matrix *matrix, matrix_rows rows, uint16_t *out_values,
                             moec_error *err)
{
    (void)err;
    const float *values = matrix->source->values + first_row(matrix, rows) * matrix->columns;
    for (size_t i = 0; i < (size_t)rows.count * matrix->columns; i++)
        out_values[i] = float_to_bf16(values[i]);
    return MOEC_OK;
}

moec_status matrix_read_mxfp4(const ir_matrix *matrix, matrix_rows rows, uint8_t *out_codes,
                              uint8_t *out_scales, moec_error *err)
{
    (void)err;
    size_t first = first_row(matrix, rows) * matrix->columns;
    size_t count = (size_t)rows.count * matrix->columns;
    memcpy(out_codes, matrix->source->codes + first / 2, count / 2);
    memcpy(out_scales, matrix->source->scales + first / MX_BLOCK, count / MX_BLOCK);
    return MOEC_OK;
}

moec_status matrix_read_scaled(const ir_matrix *matrix, matrix_rows rows, scaled_rows out_rows,
                               moec_error *err)
{
    (void)err;
    for (int i = 0; i < rows.count; i++)
        make_row(matrix, rows.expert, rows.first_row + i, scaled_row_at(matrix, out_rows, i));
    return MOEC_OK;
}

moec_status matrix_read_bias(const ir_matrix *matrix, matrix_rows rows, float *out_bias,
                             moec_error *err)
{
    (void)err;
    memcpy(out_bias, matrix->source->bias + first_row(matrix, rows), rows.count * sizeof(float));
    return MOEC_OK;
}
