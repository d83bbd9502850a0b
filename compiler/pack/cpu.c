/* Packs matrices into the panels of runtime/cpu/panel.h. */
#include <stdlib.h>

#include "compiler/formats/matrix.h"
#include "compiler/pack/pack.h"
#include "runtime/cpu/panel.h"

_Static_assert((int)PANEL_SCALE_COLUMNS == MXFP4_BLOCK, "scales are kept as they are");

/* These two fill a panel that starts as zeros from `row_count` rows as the checkpoint gives them.
 */
static void pack_bf16(const uint16_t *values, size_t columns, int row_count, uint8_t *panel)
{
    uint16_t *packed = (uint16_t *)(panel + PANEL_BIAS_BYTES);
    for (size_t column = 0; column < columns; column++) {
        for (int row = 0; row < row_count; row++)
            packed[column * PANEL_ROWS + row] = values[row * columns + column];
    }
}

/* Gives each of four codes a byte of its own. */
static uint32_t spread_codes(const uint8_t *codes)
{
    uint32_t pairs = codes[0] | (uint32_t)codes[1] << 16;
    return (pairs | pairs << 4) & 0x0f0f0f0fU;
}

static void pack_mxfp4(const uint8_t *codes, const uint8_t *scales, size_t columns, int row_count,
                       uint8_t *panel)
{
    size_t blocks = columns / MXFP4_BLOCK;
    uint32_t *words = (uint32_t *)(panel + PANEL_BIAS_BYTES);
    uint8_t *packed_scales = panel + panel_scales_offset(columns);
    for (int row = 0; row < row_count; row++) {
        for (size_t column = 0; column < columns; column += PANEL_WORD_COLUMNS) {
            uint32_t spread = spread_codes(codes + (row * columns + column) / 2);
            words[(column / PANEL_WORD_COLUMNS * PANEL_ROWS + row) / 2] |= spread << (row % 2 * 4);
        }
        for (size_t block = 0; block < blocks; block++)
            packed_scales[block * PANEL_ROWS + row] = scales[row * blocks + block];
    }
}

/* All rows are read at once, since a transposed matrix costs a read per column each time. */
static moec_status pack_rows(const stored_weight *weight, matrix_rows rows, uint8_t *staging,
                             uint8_t *panel, moec_error *err)
{
    const ir_matrix *matrix = weight->matrices[0];
    size_t columns = matrix->columns;
    bool is_mxfp4 = matrix->format == WEIGHT_MXFP4;
    uint16_t *values = (uint16_t *)staging;
    uint8_t *scales = staging + rows.count * columns / 2;
    MOEC_TRY(is_mxfp4 ? matrix_read_mxfp4(matrix, rows, staging, scales, err)
                      : matrix_read_bf16(matrix, rows, values, err));
    for (int row = 0; row < rows.count; row += PANEL_ROWS, panel += weight->unit_bytes) {
        matrix_rows part = {rows.expert, rows.first_row + row,
                            MOEC_MIN(PANEL_ROWS, rows.count - row)};
        size_t first = row * columns;
        memset(panel, 0, weight->unit_bytes);
        MOEC_TRY(matrix_read_bias(matrix, part, (float *)panel, err));
        if (is_mxfp4)
            pack_mxfp4(staging + first / 2, scales + first / MXFP4_BLOCK, columns, part.count,
                       panel);
        else
            pack_bf16(values + first, columns, part.count, panel);
    }
    return MOEC_OK;
}

moec_status pack_for_cpu(const stored_weight *weight, unit_range range, void *out_units,
                         moec_error *err)
{
    if (range.count == 0)
        return MOEC_OK;
    int first_row = (int)(range.first * PANEL_ROWS);
    int rows_left = weight->matrices[0]->rows - first_row;
    matrix_rows rows = {range.expert, first_row,
                        MOEC_MIN((int)range.count * PANEL_ROWS, rows_left)};
    uint8_t *staging = malloc(range.count * weight->unit_bytes);
    if (!staging)
        return moec_out_of_memory(err);
    moec_status status = pack_rows(weight, rows, staging, out_units, err);
    free(staging);
    return status;
}
