#include "compiler/pack/rows.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"

static moec_status read_whole_rows(const ir_matrix *matrix, matrix_rows rows, source_rows *out_rows,
                                   moec_error *err)
{
    *out_rows = (source_rows){matrix, rows};
    if (rows.count == 0)
        return MOEC_OK;
    size_t count = (size_t)rows.count;
    scaled_rows *data = &out_rows->data;
    data->codes = malloc(count * matrix_code_bytes(matrix->format, matrix->columns));
    data->blocks = malloc(count * matrix_block_bytes(matrix) + 1);
    data->scales = malloc((count * matrix_groups(matrix) + 1) * sizeof *data->scales);
    out_rows->biases = malloc(count * sizeof *out_rows->biases);
    if (!data->codes || !data->blocks || !data->scales || !out_rows->biases)
        return moec_out_of_memory(err);
    MOEC_TRY(matrix_read_bias(matrix, rows, out_rows->biases, err));
    if (matrix->format == WEIGHT_BF16)
        return matrix_read_bf16(matrix, rows, (uint16_t *)data->codes, err);
    if (matrix->format == WEIGHT_MXFP4)
        return matrix_read_mxfp4(matrix, rows, data->codes, data->blocks, err);
    return matrix_read_scaled(matrix, rows, *data, err);
}

/* A slice's rows are read whole, and source_rows_at points into them. */
moec_status source_rows_read(const ir_matrix *matrix, matrix_rows rows, source_rows *out_rows,
                             moec_error *err)
{
    if (!matrix->whole)
        return read_whole_rows(matrix, rows, out_rows, err);
    int first_row = matrix->first_row + rows.first_row;
    rows.count = MOEC_MAX(MOEC_MIN(rows.count, matrix->whole->rows - first_row), 0);
    matrix_rows in_whole = {matrix->first_expert + rows.expert, first_row, rows.count};
    moec_status status = read_whole_rows(matrix->whole, in_whole, out_rows, err);
    out_rows->matrix = matrix;
    out_rows->rows = rows;
    return status;
}

void source_rows_free(source_rows *rows)
{
    free(rows->data.codes);
    free(rows->data.blocks);
    free(rows->data.scales);
    free(rows->biases);
    *rows = (source_rows){0};
}

source_row source_rows_at(const source_rows *rows, int row)
{
    if (row < rows->rows.first_row || row - rows->rows.first_row >= rows->rows.count)
        return (source_row){0};
    const ir_matrix *matrix = rows->matrix;
    size_t at = (size_t)(row - rows->rows.first_row);
    const ir_matrix *whole = matrix->whole ? matrix->whole : matrix;
    ir_matrix before = *whole; /* The columns to the left of a slice. */
    before.columns = matrix->first_column;
    if (whole->group >= whole->columns) /* The row's one scale is every slice's. */
        before.group = 0;
    size_t code_bytes = matrix_code_bytes(whole->format, whole->columns);
    return (source_row){
        .columns = matrix->columns,
        .group = matrix->group,
        .codes =
            rows->data.codes + at * code_bytes + matrix_code_bytes(whole->format, before.columns),
        .blocks = rows->data.blocks + at * matrix_block_bytes(whole) + matrix_block_bytes(&before),
        .scales = rows->data.scales + at * matrix_groups(whole) + matrix_groups(&before),
        .bias = matrix->has_bias ? rows->biases[at] : 0,
    };
}
