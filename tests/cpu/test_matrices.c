/* The packer and the matrix kernels together, on each instruction set that this processor has. */
#include "compiler/formats/matrix.h"
#include "compiler/pack/pack.h"
#include "passes/cpu/cpu.h"
#include "tests/base/seeded_rows.h"
#include "tests/cpu/fixture.h"

enum {
    MAX_COLUMNS = 160
};

static ir_matrix last_packed;

/* These stand in for a checkpoint: each weight is a function of its place. */
static uint64_t bits_at(int expert, int row, int column)
{
    return mix_bits((uint64_t)expert << 40 | (uint64_t)row << 20 | (uint64_t)column);
}

static uint16_t bf16_at(int expert, int row, int column)
{
    uint64_t seed = bits_at(expert, row, column);
    return float_to_bf16(random_float(&seed));
}

static uint8_t code_at(int expert, int row, int column)
{
    return bits_at(expert, row, column) % 16;
}

static uint8_t scale_at(int expert, int row, int block)
{
    return 121 + (bits_at(expert, row, block) >> 8) % 9;
}

static float bias_at(int expert, int row)
{
    return bf16_to_float(bf16_at(expert + 100, row, 0));
}

moec_status matrix_read_bf16(const ir_matrix *matrix, matrix_rows rows, uint16_t *out_values,
                             moec_error *err)
{
    (void)err;
    assert_in_range(rows.first_row + rows.count, 1, matrix->rows);
    for (int row = rows.first_row; row < rows.first_row + rows.count; row++) {
        for (int column = 0; column < matrix->columns; column++)
            *out_values++ = bf16_at(rows.expert, row, column);
    }
    return MOEC_OK;
}

moec_status matrix_read_mxfp4(const ir_matrix *matrix, matrix_rows rows, uint8_t *out_codes,
                              uint8_t *out_scales, moec_error *err)
{
    (void)err;
    assert_in_range(rows.first_row + rows.count, 1, matrix->rows);
    for (int row = rows.first_row; row < rows.first_row + rows.count; row++) {
        for (int column = 0; column < matrix->columns; column += 2)
            *out_codes++ = code_at(rows.expert, row, column) | code_at(rows.expert, row, column + 1)
                                                                   << 4;
        for (int block = 0; block < matrix->columns / MX_BLOCK; block++)
            *out_scales++ = scale_at(rows.expert, row, block);
    }
    return MOEC_OK;
}

moec_status matrix_read_scaled(const ir_matrix *matrix, matrix_rows rows, scaled_rows out_rows,
                               moec_error *err)
{
    (void)err;
    assert_in_range(rows.first_row + rows.count, 1, matrix->rows);
    for (int i = 0; i < rows.count; i++)
        seeded_row(matrix, bits_at(rows.expert, 0, 0), rows.first_row + i, 1,
                   scaled_row_at(matrix, out_rows, i));
    return MOEC_OK;
}

moec_status matrix_read_bias(const ir_matrix *matrix, matrix_rows rows, float *out_bias,
                             moec_error *err)
{
    (void)matrix;
    (void)err;
    for (int i = 0; i < rows.count; i++)
        out_bias[i] = bias_at(rows.expert, rows.first_row + i);
    return MOEC_OK;
}

static void weights_at(int expert, int row, double *out_weights)
{
    uint8_t codes[MAX_COLUMNS] = {0};
    uint8_t blocks[MAX_COLUMNS] = {0};
    float scales[MAX_COLUMNS] = {0};
    scaled_rows scaled = {codes, blocks, scales};
    if (last_packed.group > 0)
        seeded_row(&last_packed, bits_at(expert, 0, 0), row, 1, scaled);
    for (int column = 0; column < last_packed.columns; column++) {
        if (last_packed.group > 0)
            out_weights[column] = scaled_value(&last_packed, scaled, column);
        else if (last_packed.format == WEIGHT_BF16)
            out_weights[column] = bf16_to_float(bf16_at(expert, row, column));
        else
            out_weights[column] = ldexp(e2m1_value(code_at(expert, row, column)),
                                        scale_at(expert, row, column / MX_BLOCK) - 127);
    }
}

/* Takes each format in turn. */
static cpu_matrix pack_random_shape(uint64_t *seed, int experts)
{
    static const int grains[WEIGHT_FORMATS] = {[WEIGHT_MXFP4] = 32,
                                               [WEIGHT_INT4] = 32,
                                               [WEIGHT_INT4_FINE] = 32,
                                               [WEIGHT_NVFP4] = 16,
                                               [WEIGHT_MXFP8] = 32};
    weight_format format = (last_packed.format + 1) % WEIGHT_FORMATS;
    int grain = MOEC_MAX(grains[format], 1);
    cpu_matrix packed = {.format = cpu_panel_format(format), .rows = 1 + random_below(seed, 100)};
    packed.columns = grain * (1 + random_below(seed, MAX_COLUMNS / grain));
    packed.group = seeded_group(format, packed.columns);
    last_packed =
        (ir_matrix){"w", format, experts, packed.rows, packed.columns, true, .group = packed.group};
    stored_weight weight = {
        .matrices = {&last_packed},
        .units = divide_up(packed.rows, PANEL_ROWS),
        .unit_bytes = panel_bytes(packed.format, packed.columns, packed.group),
    };
    uint8_t *panels = zeros(experts * weight.units, weight.unit_bytes);
    memset(panels, 0xff, experts * weight.units * weight.unit_bytes);
    for (int expert = 0; expert < experts; expert++) {
        uint64_t split = random_below(seed, (int)weight.units);
        unit_range ranges[] = {{expert, 0, split}, {expert, split, weight.units - split}};
        for (size_t i = 0; i < MOEC_COUNT(ranges); i++) {
            uint8_t *start = panels + (expert * weight.units + ranges[i].first) * weight.unit_bytes;
            moec_error err;
            assert_int_equal(pack_for_cpu(&weight, ranges[i], start, &err), MOEC_OK);
        }
    }
    packed.panels = panels;
    return packed;
}

static void expect_product(const cpu_matrix *matrix, int expert, const float *input,
                           const float *output)
{
    for (int row = 0; row < matrix->rows; row++) {
        double sum = bias_at(expert, row);
        double size = fabs(sum);
        double weights[MAX_COLUMNS] = {0};
        weights_at(expert, row, weights);
        for (int column = 0; column < matrix->columns; column++) {
            double product = weights[column] * input[column];
            sum += product;
            size += fabs(product);
        }
        expect_near(output[row], sum, 1e-6 * size);
    }
}

static void check_dense(const cpu_machine *machine, uint64_t seed, int rows)
{
    cpu_matrix matrix = pack_random_shape(&seed, 1);
    float *input = random_floats(&seed, (size_t)rows * matrix.columns, 1);
    float *output = zeros((size_t)rows * matrix.rows, sizeof(float));
    float *alone = zeros(matrix.rows, sizeof(float));
    cpu_linear(machine, &(cpu_linear_arguments){&rows, input, matrix, output});
    for (size_t row = 0; row < (size_t)rows; row++) {
        const float *row_input = input + row * matrix.columns;
        expect_product(&matrix, 0, row_input, output + row * matrix.rows);
        cpu_linear(machine, &(cpu_linear_arguments){&(int){1}, row_input, matrix, alone});
        assert_memory_equal(alone, output + row * matrix.rows, matrix.rows * sizeof(float));
    }
    free(alone);
    free(output);
    free(input);
    free((void *)matrix.panels);
}

static void a_row_is_right_and_has_the_same_bits_alone_as_in_a_batch(void **state)
{
    (void)state;
    static const int row_counts[] = {0, 1, 2, 3, 4, 5, 7, 8, 9, 14, 15, 63, 64, 65, 131};
    for (size_t set = 0; vector_supported(set); set++) {
        cpu_machine machine = open_machine(3, vector_supported(set));
        for (uint64_t trial = 0; trial < WEIGHT_FORMATS * MOEC_COUNT(row_counts); trial++)
            check_dense(&machine, trial << 32, row_counts[trial / WEIGHT_FORMATS]);
        pool_close(machine.pool);
    }
}

static void check_experts(const cpu_machine *machine, uint64_t seed, int rows, int experts_in_use)
{
    enum {
        EXPERTS = 6,
        TOP_K = 2
    };
    cpu_matrix matrix = pack_random_shape(&seed, EXPERTS);
    size_t pair_count = (size_t)rows * TOP_K;
    cpu_choice *choices = zeros(pair_count, sizeof *choices);
    for (size_t pair = 0; pair < pair_count; pair++)
        choices[pair].expert = EXPERTS - 1 - random_below(&seed, experts_in_use);
    int *pairs = zeros(pair_count, sizeof *pairs);
    cpu_block *blocks = zeros(pair_count / CPU_BLOCK_INPUTS + EXPERTS + 1, sizeof *blocks);
    int cursors[EXPERTS];
    cpu_group(machine,
              &(cpu_group_arguments){&rows, choices, pairs, blocks, cursors, EXPERTS, TOP_K});

    float *input = random_floats(&seed, (size_t)rows * matrix.columns, 1);
    float *output = zeros(pair_count * matrix.rows, sizeof(float));
    cpu_expert_linear(machine,
                      &(cpu_expert_linear_arguments){pairs, blocks, input, matrix, output, TOP_K});
    for (size_t pair = 0; pair < pair_count; pair++)
        expect_product(&matrix, choices[pair].expert, input + pair / TOP_K * matrix.columns,
                       output + pair * matrix.rows);
    free(output);
    free(input);
    free(blocks);
    free(pairs);
    free(choices);
    free((void *)matrix.panels);
}

static void each_pair_meets_its_own_expert_however_uneven_the_routing(void **state)
{
    (void)state;
    cpu_machine machine = open_machine(2, vector_supported(0));
    for (uint64_t trial = 0; trial < 24; trial++)
        check_experts(&machine, trial << 32, (int)(trial * trial / 4), 1 + (int)(trial % 6));
    pool_close(machine.pool);
}

static void routing_takes_the_lower_expert_on_a_tie_and_real_ones_among_nans(void **state)
{
    (void)state;
    cpu_machine machine = open_machine(1, vector_supported(0));
    const float logits[] = {1, 3, 1, 1, NAN, NAN, NAN, NAN};
    cpu_choice choices[4];
    int record[] = {-1, -1, -1, -1, -1};
    cpu_route(&machine, &(cpu_route_arguments){&(int){2}, logits, choices, record, 4, 2, 3});
    const int expected[] = {1, 0, -1, 0, 1};
    assert_memory_equal(record, expected, sizeof expected);
    expect_near(choices[0].weight, 1 / (1 + exp(-2)), 1e-6);
    expect_near(choices[1].weight, 1 / (1 + exp(2)), 1e-6);
    pool_close(machine.pool);
}

static void exponentials_are_as_exact_as_floats_and_keep_nan(void **state)
{
    (void)state;
    enum {
        COUNT = 4099
    };
    uint64_t seed = 0;
    float *values = random_floats(&seed, COUNT, 86);
    const float edges[] = {-INFINITY, -200, 0, 200, NAN};
    for (size_t set = 0; vector_supported(set); set++) {
        float results[COUNT];
        vector_supported(set)->exponentials(values, COUNT, 0, 1, results);
        for (size_t i = 0; i < COUNT; i++)
            expect_near(results[i] / exp((double)values[i]), 1, 2e-7);
        vector_supported(set)->exponentials(edges, MOEC_COUNT(edges), 0, 1, results);
        assert_true(results[0] == 0 && results[1] == 0 && results[2] == 1);
        assert_true(isinf(results[3]) && isnan(results[4]));
    }
    free(values);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_is_right_and_has_the_same_bits_alone_as_in_a_batch),
        cmocka_unit_test(each_pair_meets_its_own_expert_however_uneven_the_routing),
        cmocka_unit_test(routing_takes_the_lower_expert_on_a_tie_and_real_ones_among_nans),
        cmocka_unit_test(exponentials_are_as_exact_as_floats_and_keep_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
