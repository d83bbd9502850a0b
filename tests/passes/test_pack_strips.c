/* Packs seeded matrices, and reads them back as templates/weights/strip_layout.h says a kernel
 * does. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "compiler/formats/load.h"
#include "compiler/formats/matrix.h"
#include "compiler/pack/pack.h"
#include "passes/cuda/tiling/strips.h"

enum {
    MAX_COLUMNS = 256,
    ROUNDS = 40,
};

typedef struct {
    moec_arena arena;
    matrix_loader loader;
    uint64_t draws;
    moec_error err;
} fixture;

static int set_up(void **state)
{
    fixture *test = calloc(1, sizeof *test);
    *state = test;
    if (!test)
        return -1;
    test->loader.arena = &test->arena;
    return checkpoint_open_random(&test->loader.weights, &test->err) == MOEC_OK ? 0 : -1;
}

static int tear_down(void **state)
{
    fixture *test = *state;
    checkpoint_close(test->loader.weights);
    arena_free(&test->arena);
    free(test);
    return 0;
}

static int draw(fixture *test, int lowest, int highest)
{
    return lowest + (int)(mix_bits(test->draws++) % (uint64_t)(highest - lowest + 1));
}

static const ir_matrix *make_matrix(fixture *test, bool packed, int rows, int columns)
{
    unsigned long long number = test->draws++;
    matrix_request request = {
        .name = arena_format(&test->arena, "experts.%llu", number),
        .bias_name = arena_format(&test->arena, "experts.%llu_bias", number),
        .experts = 2,
        .rows = rows,
        .columns = columns,
        .random_gain = 1,
    };
    const ir_matrix *matrix = NULL;
    test->loader.method = packed ? quantisation_method_named("mxfp4") : NULL;
    assert_int_equal(matrix_load(&test->loader, &request, &matrix, &test->err), MOEC_OK);
    assert_int_equal(matrix->format, packed ? WEIGHT_MXFP4 : WEIGHT_BF16);
    return matrix;
}

static double e2m1(unsigned code)
{
    static const double magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    return code & 8 ? -magnitudes[code & 7] : magnitudes[code & 7];
}

/* Element MAX_COLUMNS is the bias. A row past the end is zeros. */
static void read_source_row(fixture *test, const ir_matrix *matrix, int row, double *out)
{
    memset(out, 0, (MAX_COLUMNS + 1) * sizeof *out);
    if (row >= matrix->rows)
        return;
    matrix_rows one = {1, row, 1};
    uint16_t values[MAX_COLUMNS];
    uint8_t codes[MAX_COLUMNS / 2];
    uint8_t scales[MAX_COLUMNS / MX_BLOCK];
    float bias = 0;
    assert_int_equal(matrix_read_bias(matrix, one, &bias, &test->err), MOEC_OK);
    out[MAX_COLUMNS] = bias;
    if (matrix->format == WEIGHT_BF16) {
        assert_int_equal(matrix_read_bf16(matrix, one, values, &test->err), MOEC_OK);
        for (int k = 0; k < matrix->columns; k++)
            out[k] = bf16_to_float(values[k]);
        return;
    }
    assert_int_equal(matrix_read_mxfp4(matrix, one, codes, scales, &test->err), MOEC_OK);
    for (int k = 0; k < matrix->columns; k++)
        out[k] = ldexp(e2m1(codes[k / 2] >> k % 2 * 4 & 15), scales[k / MX_BLOCK] - 127);
}

static double packed_weight(const uint32_t *strip, int format, int tiles, int row, int column)
{
    int lane = row % 8 * 4 + column % 8 / 2;
    int pair = row / 8 + column % 16 / 8 * 2;
    int shift = column % 2 * 16;
    if (format == FORMAT_BF16)
        return bf16_to_float((uint16_t)(strip[(column / 16 * 32 + lane) * 4 + pair] >> shift));
    static const int bits[4][4] = {{15, 8, 7, 6}, {12, 5, 4, 3}, {9, 2, 1, 0}, {14, 11, 10, 13}};
    uint32_t half = strip[(column / 64 * 32 + lane) * 4 + column % 64 / 16] >> shift;
    unsigned code = 0;
    for (int i = 0; i < 4; i++)
        code = code << 1 | (half >> bits[pair][i] & 1);
    uint32_t scales = strip[tiles * 128 + column / 64 * 8 + row % 8];
    uint32_t scale = (scales >> 7 | scales << 25) >> (row / 8 * 16 + column % 64 / 32 * 8) & 255;
    return ldexp(e2m1(code), (int)scale - STRIP_UNIT_SCALE);
}

static void check_row(const stored_weight *weight, const uint8_t *strip, int row,
                      const double *expected)
{
    int format = strip_format(weight->matrices[0]->format);
    int tiles = tile_count(weight->matrices[0]->columns);
    float terms[STRIP_ROWS][2];
    memcpy(terms, strip + (size_t)tiles * TILE_BYTES(format), sizeof terms);
    assert_true(terms[row][1] == expected[MAX_COLUMNS]);
    for (int column = 0; column < tiles * TILE_COLUMNS; column++) {
        double value = packed_weight((const uint32_t *)strip, format, tiles, row, column);
        assert_true(value * terms[row][0] == expected[column]);
    }
}

typedef struct {
    int matrix;
    int row;
} origin;

/* Packs expert 1 in pieces of drawn sizes, over bytes that are not zero. */
static void check_packing(fixture *test, stored_weight weight, int strips,
                          origin (*origin_of)(const stored_weight *weight, int strip, int row))
{
    const ir_matrix *shape = weight.matrices[0];
    int strip_bytes = STRIP_BYTES(strip_format(shape->format), tile_count(shape->columns));
    weight.unit_bytes = (uint64_t)strip_bytes;
    uint8_t *packed = arena_allocate(&test->arena, strips * weight.unit_bytes);
    memset(packed, 0xa5, strips * weight.unit_bytes);
    for (int first = 0, count = 0; first < strips; first += count) {
        count = draw(test, 1, strips - first);
        unit_range range = {1, (uint64_t)first, (uint64_t)count};
        assert_int_equal(
            pack_strips(&weight, range, packed + first * weight.unit_bytes, &test->err), MOEC_OK);
    }
    for (int i = 0; i < strips * STRIP_ROWS; i++) {
        double expected[MAX_COLUMNS + 1];
        origin from = origin_of(&weight, i / STRIP_ROWS, i % STRIP_ROWS);
        read_source_row(test, weight.matrices[from.matrix], from.row, expected);
        check_row(&weight, packed + i / STRIP_ROWS * weight.unit_bytes, i % STRIP_ROWS, expected);
    }
}

static int draw_columns(fixture *test, bool packed)
{
    return packed ? MX_BLOCK * draw(test, 1, MAX_COLUMNS / MX_BLOCK) : draw(test, 1, MAX_COLUMNS);
}

static origin plain_origin(const stored_weight *weight, int strip, int row)
{
    (void)weight;
    return (origin){0, strip * STRIP_ROWS + row};
}

static origin gate_up_origin(const stored_weight *weight, int strip, int row)
{
    (void)weight;
    return (origin){row / 8, strip * 8 + row % 8};
}

/* For two query heads and one KV head. */
static origin rotary_origin(const stored_weight *weight, int strip, int row)
{
    int head_strips = weight->head_size / STRIP_ROWS;
    int head = strip / head_strips;
    int within = strip % head_strips * 8 + row % 8 + row / 8 * weight->head_size / 2;
    return head < 2 ? (origin){0, head * weight->head_size + within} : (origin){head - 1, within};
}

static void plain_strips_hold_every_weight_exactly_and_zeros_beyond(void **state)
{
    fixture *test = *state;
    for (int round = 0; round < ROUNDS; round++) {
        int rows = draw(test, 1, 100);
        stored_weight weight = {LAYOUT_STRIPS, ORDER_PLAIN};
        weight.matrices[0] = make_matrix(test, round % 2, rows, draw_columns(test, round % 2));
        check_packing(test, weight, padded_width(rows) / STRIP_ROWS, plain_origin);
    }
}

static void a_gate_row_and_its_up_row_share_a_lane(void **state)
{
    fixture *test = *state;
    for (int round = 0; round < ROUNDS; round++) {
        int rows = draw(test, 1, 100);
        int columns = draw_columns(test, round % 2);
        stored_weight weight = {LAYOUT_STRIPS, ORDER_GATE_UP};
        for (int i = 0; i < 2; i++)
            weight.matrices[i] = make_matrix(test, round % 2, rows, columns);
        check_packing(test, weight, padded_width(rows) / 8, gate_up_origin);
    }
}

static void a_rotary_pair_shares_a_lane(void **state)
{
    fixture *test = *state;
    for (int round = 0; round < ROUNDS; round++) {
        int columns = draw_columns(test, false);
        stored_weight weight = {LAYOUT_STRIPS, ORDER_ROTARY, 16 * draw(test, 1, 8)};
        for (int i = 0; i < 3; i++)
            weight.matrices[i] = make_matrix(test, false, (i ? 1 : 2) * weight.head_size, columns);
        check_packing(test, weight, 4 * weight.head_size / STRIP_ROWS, rotary_origin);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_strips_hold_every_weight_exactly_and_zeros_beyond),
        cmocka_unit_test(a_gate_row_and_its_up_row_share_a_lane),
        cmocka_unit_test(a_rotary_pair_shares_a_lane),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
