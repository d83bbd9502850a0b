/* A projection as a smaller matrix for each head, which is how latent attention applies it, or for
 * each group of heads. */
#include <stdlib.h>

#include "compiler/formats/source.h"

moec_status matrix_cut_into_heads(matrix_loader *loader, const ir_matrix **whole, row_runs runs,
                                  bool transposed, const char *name, const ir_matrix **out_matrix,
                                  moec_error *err)
{
    MOEC_TRY(source_widen(loader, WIDENED_FOR_HEADS, whole, err));
    matrix_source source = {.heads = *whole, .runs = runs, .transposed = transposed};
    ir_matrix heads = {
        .name = name,
        .format = WEIGHT_BF16,
        .experts = runs.count,
        .rows = transposed ? (*whole)->columns : runs.length,
        .columns = transposed ? runs.length : (*whole)->columns,
        .source = arena_copy(loader->arena, &source, sizeof source),
    };
    *out_matrix = arena_copy(loader->arena, &heads, sizeof heads);
    return heads.source && *out_matrix ? MOEC_OK : moec_out_of_memory(err);
}

moec_status matrix_cut_into_groups(matrix_loader *loader, const ir_matrix *whole, int groups,
                                   const ir_matrix **out_matrix, moec_error *err)
{
    int rows = whole->rows / groups;
    if (whole->format == WEIGHT_FP8_BLOCK && rows % FP8_BLOCK_ROW_MULTIPLE != 0)
        MOEC_TRY(source_widen(loader, WIDENED_FOR_CUT_BLOCKS, &whole, err));
    matrix_source source = {.heads = whole, .runs = {0, rows, groups, rows}};
    ir_matrix cut = *whole;
    cut.experts = groups;
    cut.rows = rows;
    cut.input = (ir_input){INPUT_16_BITS};
    cut.source = arena_copy(loader->arena, &source, sizeof source);
    *out_matrix = arena_copy(loader->arena, &cut, sizeof cut);
    return cut.source && *out_matrix ? MOEC_OK : moec_out_of_memory(err);
}

moec_status source_read_transposed_head(const ir_matrix *matrix, matrix_rows rows,
                                        uint16_t *out_values, moec_error *err)
{
    const matrix_source *source = matrix->source;
    int first = source->runs.first + rows.expert * source->runs.period;
    size_t columns = (size_t)matrix->columns;
    uint16_t *run = malloc(columns * (size_t)matrix->rows * sizeof *run);
    if (!run)
        return moec_out_of_memory(err);
    moec_status status =
        matrix_read_bf16(source->heads, (matrix_rows){0, first, matrix->columns}, run, err);
    for (size_t row = 0; status == MOEC_OK && row < (size_t)rows.count; row++)
        for (size_t column = 0; column < columns; column++)
            out_values[row * columns + column] = run[column * matrix->rows + rows.first_row + row];
    free(run);
    return status;
}
