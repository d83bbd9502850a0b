/* Unquantised matrices: BF16, and F16 and F32 rounded to it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/formats/source.h"
#include "runtime/base/numbers.h"

enum {
    TILE_COLUMNS = 32, /* One cache line of an output row. */
    TILE_STORED_ROWS = 2048,
    COMPARED_ROWS = 64,
};

static moec_status bind_floats(matrix_binding binding, moec_error *err)
{
    const matrix_request *request = binding.request;
    int outer = request->transposed ? request->columns : request->rows;
    int inner = request->transposed ? request->rows : request->columns;
    tensor_request values = source_tensor_request(request, request->name, outer, inner, 0);
    /* A uniform draw from [-a, a] has a variance of a * a / 3. */
    values.random_high = request->random_gain * sqrtf(3.0F / (float)request->columns);
    values.random_low = -values.random_high;
    values.random_rows_drift = request->role == MATRIX_EMBEDDING;
    binding.matrix->format = WEIGHT_BF16;
    binding.source->transposed = request->transposed;
    return checkpoint_require(binding.weights, &values, &binding.source->values, err);
}

const checkpoint_format float_format = {"BF16", 1, 1, bind_floats};

/* Fills TILE_COLUMNS columns, or as many as are left, of rows that span at most TILE_STORED_ROWS.
 */
static moec_status read_transposed_tile(const ir_matrix *matrix, matrix_rows rows, int first_column,
                                        uint16_t *out_values, moec_error *err)
{
    const matrix_source *source = matrix->source;
    uint16_t tile[TILE_COLUMNS][TILE_STORED_ROWS + TILE_COLUMNS]; /* Padded across cache sets. */
    int columns = MOEC_MIN(TILE_COLUMNS, matrix->columns - first_column);
    size_t step = (size_t)source->row_step;
    size_t span = (size_t)(rows.count - 1) * step + 1;
    for (int column = 0; column < columns; column++) {
        uint64_t line = (uint64_t)rows.expert * matrix->columns + first_column + column;
        uint64_t first = line * source->stored_rows + source->first_row + rows.first_row * step;
        MOEC_TRY(tensor_read_bf16(source->values, first, span, tile[column], err));
    }
    for (size_t row = 0; row < (size_t)rows.count; row++)
        for (int column = 0; column < columns; column++)
            out_values[row * matrix->columns + first_column + column] = tile[column][row * step];
    return MOEC_OK;
}

static moec_status read_transposed(const ir_matrix *matrix, matrix_rows rows, uint16_t *out_values,
                                   moec_error *err)
{
    int tile_rows = TILE_STORED_ROWS / matrix->source->row_step;
    for (int done = 0; done < rows.count; done += tile_rows) {
        matrix_rows part = {rows.expert, rows.first_row + done,
                            MOEC_MIN(tile_rows, rows.count - done)};
        uint16_t *out_part = out_values + (size_t)done * matrix->columns;
        for (int column = 0; column < matrix->columns; column += TILE_COLUMNS)
            MOEC_TRY(read_transposed_tile(matrix, part, column, out_part, err));
    }
    return MOEC_OK;
}

static moec_status read_bf16_run(const ir_matrix *stored, matrix_rows rows, size_t done,
                                 void *out_rows, moec_error *err)
{
    const matrix_source *source = stored->source;
    size_t columns = (size_t)stored->columns;
    uint16_t *out_values = (uint16_t *)out_rows + done * columns;
    if (source->widened)
        return source_read_widened(source->widened, rows, out_values, err);
    if (source->heads)
        return source_read_transposed_head(stored, rows, out_values, err);
    if (source->transposed)
        return read_transposed(stored, rows, out_values, err);
    return source_read_rows(source, source->values, READ_BF16, columns, rows, out_values, err);
}

moec_status matrix_read_bf16(const ir_matrix *matrix, matrix_rows rows, uint16_t *out_values,
                             moec_error *err)
{
    if (matrix->format != WEIGHT_BF16)
        return moec_fail(err, MOEC_INTERNAL, "%s cannot be read as BF16", matrix->name);
    return source_read_runs(matrix, rows, read_bf16_run, out_values, err);
}

moec_status matrix_compare(const ir_matrix *first, const ir_matrix *second, bool *out_equal,
                           moec_error *err)
{
    size_t half = (size_t)COMPARED_ROWS * first->columns;
    uint16_t *values = malloc(2 * half * sizeof *values);
    if (!values)
        return moec_out_of_memory(err);
    moec_status status = MOEC_OK;
    *out_equal = first->format == WEIGHT_BF16 && second->format == WEIGHT_BF16;
    for (int row = 0; row < first->rows && *out_equal; row += COMPARED_ROWS) {
        matrix_rows rows = {0, row, MOEC_MIN(COMPARED_ROWS, first->rows - row)};
        status = matrix_read_bf16(first, rows, values, err);
        if (status == MOEC_OK)
            status = matrix_read_bf16(second, rows, values + half, err);
        size_t bytes = (size_t)rows.count * first->columns * sizeof *values;
        *out_equal = status == MOEC_OK && memcmp(values, values + half, bytes) == 0;
    }
    free(values);
    return status;
}
