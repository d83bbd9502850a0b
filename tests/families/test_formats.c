#include <math.h>
#include <stdlib.h>

#include "compiler/formats/load.h"
#include "compiler/formats/matrix.h"
#include "runtime/base/numbers.h"
#include "tests/families/scratch.h"

/* More rows than a tile or a span holds, and columns that do not fill the last tile. */
enum {
    EXPERTS = 2,
    ROWS = 4200,
    COLUMNS = 40,
    PACKED_COLUMNS = 64,
    BLOCKS = PACKED_COLUMNS / MX_BLOCK,
    TRIALS = 20,
};

static moec_error err;
static moec_arena arena;
static matrix_loader loader;
static moec_bytes header;
static moec_bytes body;

static uint16_t element(int expert, int row, int column)
{
    return (uint16_t)mix_bits(((uint64_t)expert * ROWS + row) * 1000 + column);
}

static void *add_tensor(const char *name, const char *dtype, const char *shape, size_t size)
{
    bytes_format(&header, "%s\"%s\":{\"dtype\":\"%s\",\"shape\":[%s],\"data_offsets\":[%zu,%zu]}",
                 header.size > 0 ? "," : "{", name, dtype, shape, body.size, body.size + size);
    return bytes_extend(&body, size);
}

static void add_bias(void)
{
    float *bias = add_tensor("b", "F32", "2,4200", sizeof(float[EXPERTS][ROWS]));
    for (int i = 0; i < EXPERTS * ROWS; i++)
        bias[i] = (float)i;
}

static void open_checkpoint(void)
{
    moec_bytes file = {0};
    bytes_append_text(&header, "}");
    uint64_t length = header.size;
    bytes_append(&file, &length, sizeof length);
    bytes_append(&file, header.data, header.size);
    bytes_append(&file, body.data, body.size);
    scratch_write("model.safetensors", file.data, file.size);
    bytes_free(&file);
    assert_int_equal(checkpoint_open(scratch_folder(), &loader.weights, &err), MOEC_OK);
}

static int set_up(void **state)
{
    loader = (matrix_loader){.arena = &arena, .method = quantisation_method_named("mxfp4")};
    return scratch_create(state);
}

static int tear_down(void **state)
{
    checkpoint_close(loader.weights);
    arena_free(&arena);
    bytes_free(&header);
    bytes_free(&body);
    return scratch_remove(state);
}

static const ir_matrix *load(int columns, bool transposed)
{
    matrix_request request = {"w", "b", EXPERTS, ROWS, columns, transposed, 0.25F};
    const ir_matrix *matrix = NULL;
    assert_int_equal(matrix_load(&loader, &request, &matrix, &err), MOEC_OK);
    return matrix;
}

static matrix_rows some_rows(const ir_matrix *matrix, int trial)
{
    int first = trial == 0 ? 0 : (int)(mix_bits(trial) % matrix->rows);
    int left = matrix->rows - first;
    int count = trial == 0 ? left : 1 + (int)(mix_bits(trial + TRIALS) % left);
    return (matrix_rows){trial % EXPERTS, first, count};
}

static void check_row(const ir_matrix *matrix, int expert, int stored_row, const void *values,
                      const uint8_t *scales)
{
    if (matrix->format == WEIGHT_BF16) {
        for (int i = 0; i < COLUMNS; i++)
            assert_int_equal(((const uint16_t *)values)[i], element(expert, stored_row, i));
        return;
    }
    for (int i = 0; i < PACKED_COLUMNS / 2; i++)
        assert_int_equal(((const uint8_t *)values)[i], element(expert, stored_row, i) >> 8);
    for (int i = 0; i < BLOCKS; i++)
        assert_int_equal(scales[i], element(expert, stored_row, i) % 255);
}

static void check_view(const ir_matrix *matrix, int first, int step)
{
    static uint16_t values[ROWS * COLUMNS];
    static uint8_t scales[ROWS][BLOCKS];
    static float bias[ROWS];
    bool packed = matrix->format == WEIGHT_MXFP4;
    size_t row_words = packed ? PACKED_COLUMNS / 4 : COLUMNS;
    for (int trial = 0; trial < TRIALS; trial++) {
        matrix_rows rows = some_rows(matrix, trial);
        assert_int_equal(packed ? matrix_read_mxfp4(matrix, rows, (void *)values, *scales, &err)
                                : matrix_read_bf16(matrix, rows, values, &err),
                         MOEC_OK);
        assert_int_equal(matrix_read_bias(matrix, rows, bias, &err), MOEC_OK);
        for (int i = 0; i < rows.count; i++) {
            int stored_row = first + (rows.first_row + i) * step;
            assert_int_equal((int)bias[i], rows.expert * ROWS + stored_row);
            check_row(matrix, rows.expert, stored_row, values + i * row_words, scales[i]);
        }
    }
}

static void check_whole_and_halves(const ir_matrix *whole)
{
    check_view(whole, 0, 1);
    check_view(matrix_alternate_rows(&arena, whole, 0, "gate"), 0, 2);
    check_view(matrix_alternate_rows(&arena, whole, 1, "up"), 1, 2);
    const ir_matrix *second_half = matrix_half(&arena, whole, 1, "up");
    check_view(second_half, ROWS / 2, 1);
    check_view(matrix_alternate_rows(&arena, second_half, 1, "odd"), ROWS / 2 + 1, 2);
}

static void write_bf16(bool transposed)
{
    uint16_t *values = add_tensor("w", "BF16", transposed ? "2,40,4200" : "2,4200,40",
                                  sizeof(uint16_t[EXPERTS][ROWS][COLUMNS]));
    for (int expert = 0; expert < EXPERTS; expert++)
        for (int row = 0; row < ROWS; row++)
            for (int column = 0; column < COLUMNS; column++) {
                int place = transposed ? column * ROWS + row : row * COLUMNS + column;
                values[expert * ROWS * COLUMNS + place] = element(expert, row, column);
            }
    add_bias();
    open_checkpoint();
}

static void any_rows_of_a_plain_matrix_and_its_halves_read_back(void **state)
{
    (void)state;
    write_bf16(false);
    check_whole_and_halves(load(COLUMNS, false));
}

static void any_rows_of_a_transposed_matrix_and_its_halves_read_back(void **state)
{
    (void)state;
    write_bf16(true);
    check_whole_and_halves(load(COLUMNS, true));
}

/* Yields the scales, which can still be changed. */
static uint8_t *add_mxfp4(void)
{
    add_bias();
    uint8_t *codes = add_tensor("w_blocks", "U8", "2,4200,2,16",
                                sizeof(uint8_t[EXPERTS][ROWS][PACKED_COLUMNS / 2]));
    for (int row = 0; row < EXPERTS * ROWS; row++)
        for (int i = 0; i < PACKED_COLUMNS / 2; i++)
            *codes++ = element(row / ROWS, row % ROWS, i) >> 8;
    uint8_t *scales =
        add_tensor("w_scales", "U8", "2,4200,2", sizeof(uint8_t[EXPERTS][ROWS][BLOCKS]));
    for (int i = 0; i < EXPERTS * ROWS * BLOCKS; i++)
        scales[i] = element(i / BLOCKS / ROWS, i / BLOCKS % ROWS, i % BLOCKS) % 255;
    return scales;
}

static void any_rows_of_an_mxfp4_matrix_and_its_halves_read_back(void **state)
{
    (void)state;
    add_mxfp4();
    open_checkpoint();
    const ir_matrix *matrix = load(PACKED_COLUMNS, true);
    assert_int_equal(matrix->format, WEIGHT_MXFP4);
    check_whole_and_halves(matrix);
}

static void a_nan_scale_is_refused_with_its_place(void **state)
{
    (void)state;
    add_mxfp4()[(ROWS + 7) * BLOCKS + 1] = 255;
    open_checkpoint();
    const ir_matrix *up = matrix_alternate_rows(&arena, load(PACKED_COLUMNS, true), 1, "up");
    uint8_t codes[4][PACKED_COLUMNS / 2];
    uint8_t scales[4][BLOCKS];
    assert_int_equal(matrix_read_mxfp4(up, (matrix_rows){1, 1, 4}, *codes, *scales, &err),
                     MOEC_BAD_INPUT);
    assert_mentions(err.message, "w_scales is damaged: a scale in row 7 of expert 1");
}

static void rows_outside_a_matrix_are_refused(void **state)
{
    (void)state;
    write_bf16(false);
    const ir_matrix *matrix = load(COLUMNS, false);
    uint16_t values[2][COLUMNS];
    matrix_rows outside[] = {{0, ROWS - 1, 2}, {0, -1, 1}, {EXPERTS, 0, 1}};
    for (size_t i = 0; i < MOEC_COUNT(outside); i++)
        assert_int_equal(matrix_read_bf16(matrix, outside[i], *values, &err), MOEC_INTERNAL);
}

static void random_mxfp4_weights_have_about_the_requested_gain(void **state)
{
    (void)state;
    static const double magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    static uint8_t codes[ROWS * PACKED_COLUMNS / 2];
    static uint8_t scales[ROWS * BLOCKS];
    assert_int_equal(checkpoint_open_random(&loader.weights, &err), MOEC_OK);
    const ir_matrix *matrix = load(PACKED_COLUMNS, true);
    assert_int_equal(matrix_read_mxfp4(matrix, (matrix_rows){1, 0, ROWS}, codes, scales, &err),
                     MOEC_OK);
    double squares = 0;
    for (int i = 0; i < ROWS * PACKED_COLUMNS; i++) {
        int code = codes[i / 2] >> (i % 2 * 4) & 7;
        squares += pow(ldexp(magnitudes[code], scales[i / MX_BLOCK] - 127), 2);
    }
    /* Scales are powers of two, so the nearest may be off by the root of two. */
    double ratio = sqrt(squares / ROWS) / 0.25;
    assert_true(ratio > M_SQRT1_2 && ratio < M_SQRT2);
}

#define FORMAT_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        FORMAT_TEST(any_rows_of_a_plain_matrix_and_its_halves_read_back),
        FORMAT_TEST(any_rows_of_a_transposed_matrix_and_its_halves_read_back),
        FORMAT_TEST(any_rows_of_an_mxfp4_matrix_and_its_halves_read_back),
        FORMAT_TEST(a_nan_scale_is_refused_with_its_place),
        FORMAT_TEST(rows_outside_a_matrix_are_refused),
        FORMAT_TEST(random_mxfp4_weights_have_about_the_requested_gain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
