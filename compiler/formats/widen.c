/* Quantised matrices that no kernel can read as they are, dequantised to BF16 while they are
 * packed. CUDA kernels round a dequantised weight in the same way, so the cost is memory and speed.
 */
#include <stdlib.h>
#include <string.h>

#include "compiler/formats/source.h"
#include "runtime/base/numbers.h"

static float e2m1_value(unsigned code)
{
    static const float MAGNITUDES[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    return code & 8 ? -MAGNITUDES[code & 7] : MAGNITUDES[code & 7];
}

static float weight_at(weight_format format, scaled_rows row, size_t column, size_t group)
{
    if (weight_is_e4m3(format))
        return e4m3_to_float(row.codes[column]) * row.scales[group];
    unsigned code = row.codes[column / 2] >> (column % 2 * 4) & 15;
    if (format == WEIGHT_MXFP4)
        return e2m1_value(code) * e8m0_to_float(row.blocks[column / MX_BLOCK]);
    if (format == WEIGHT_NVFP4)
        return e2m1_value(code) * e4m3_to_float(row.blocks[column / NVFP4_BLOCK]) * row.scales[0];
    return (float)((int)code - row.blocks[group]) * row.scales[group];
}

static moec_status dequantise(const ir_matrix *stored, matrix_rows rows, scaled_rows buffers,
                              int32_t *column_groups, uint16_t *out_values, moec_error *err)
{
    MOEC_TRY(stored->format == WEIGHT_MXFP4
                 ? matrix_read_mxfp4(stored, rows, buffers.codes, buffers.blocks, err)
                 : matrix_read_scaled(stored, rows, buffers, err));
    MOEC_TRY(source_read_column_groups(stored, column_groups, err));
    size_t columns = (size_t)stored->columns;
    for (size_t index = 0; index < (size_t)rows.count; index++) {
        scaled_rows row = scaled_row_at(stored, buffers, index);
        for (size_t column = 0; column < columns; column++)
            out_values[index * columns + column] = float_to_bf16(
                weight_at(stored->format, row, column, (size_t)column_groups[column]));
    }
    return MOEC_OK;
}

moec_status source_read_widened(const ir_matrix *stored, matrix_rows rows, uint16_t *out_values,
                                moec_error *err)
{
    size_t count = (size_t)rows.count;
    scaled_rows buffers = {
        .codes = malloc(count * matrix_code_bytes(stored->format, stored->columns) + 1),
        .blocks = malloc(count * matrix_block_bytes(stored) + 1),
        .scales = malloc((count * matrix_groups(stored) + 1) * sizeof(float)),
    };
    int32_t *column_groups = malloc((size_t)stored->columns * sizeof *column_groups);
    moec_status status = buffers.codes && buffers.blocks && buffers.scales && column_groups
                             ? dequantise(stored, rows, buffers, column_groups, out_values, err)
                             : moec_out_of_memory(err);
    free(column_groups);
    free(buffers.scales);
    free(buffers.blocks);
    free(buffers.codes);
    return status;
}

/* Scales are counted as two bytes, which is what most plans keep. */
static uint64_t row_bytes(const ir_matrix *matrix)
{
    return matrix_code_bytes(matrix->format, matrix->columns) + matrix_block_bytes(matrix) +
           matrix_groups(matrix) * sizeof(uint16_t);
}

moec_status source_widen(matrix_loader *loader, widening_reason reason, const ir_matrix **matrix,
                         moec_error *err)
{
    const ir_matrix *stored = *matrix;
    if (stored->format == WEIGHT_BF16)
        return MOEC_OK;
    ir_matrix *wide = arena_copy(loader->arena, stored, sizeof *stored);
    matrix_source *source = arena_allocate(loader->arena, sizeof *source);
    if (!wide || !source)
        return moec_out_of_memory(err);
    source->role = stored->source->role;
    source->widened = stored;
    wide->source = source;
    wide->format = WEIGHT_BF16;
    wide->group = 0;
    wide->input = (ir_input){INPUT_16_BITS};
    *matrix = wide;

    widening_cost *cost = &loader->widened[reason];
    if (cost->matrices++ == 0)
        cost->first_name = stored->name;
    uint64_t rows = (uint64_t)stored->experts * (uint64_t)stored->rows;
    cost->stored_bytes += row_bytes(stored) * rows;
    cost->wide_bytes += row_bytes(wide) * rows;
    return MOEC_OK;
}
