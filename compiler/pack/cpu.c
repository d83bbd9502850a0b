/* Packs matrices into the panels of runtime/cpu/vector/panel.h. */
#include "passes/cpu/cpu.h"
#include "compiler/pack/pack.h"
#include "compiler/pack/rows.h"

_Static_assert((int)PANEL_SCALE_COLUMNS == MX_BLOCK && (int)PANEL_NVFP4_COLUMNS == NVFP4_BLOCK,
               "scales are kept as they are");

/* Gives each of four codes a byte of its own. */
static uint32_t spread_codes(const uint8_t *codes)
{
    uint32_t pairs = codes[0] | (uint32_t)codes[1] << 16;
    return (pairs | pairs << 4) & 0x0f0f0f0fU;
}

/* These put one row into a panel that starts as zeros. */
static void pack_codes(panel_format format, source_row source, size_t row, uint8_t *weights)
{
    size_t columns = (size_t)source.columns;
    if (format == PANEL_BF16) {
        for (size_t column = 0; column < columns; column++)
            ((uint16_t *)weights)[column * PANEL_ROWS + row] =
                ((const uint16_t *)source.codes)[column];
    } else if (panel_has_bytes(format)) {
        for (size_t column = 0; column < columns; column++)
            weights[column * PANEL_ROWS + row] = source.codes[column];
    } else {
        for (size_t column = 0; column < columns; column += PANEL_WORD_COLUMNS)
            ((uint32_t *)weights)[(column / PANEL_WORD_COLUMNS * PANEL_ROWS + row) / 2] |=
                spread_codes(source.codes + column / 2) << (row % 2 * 4);
    }
}

static void pack_scales(const ir_matrix *matrix, source_row source, size_t row, uint8_t *scales)
{
    bool has_zeros = cpu_panel_format(matrix->format) == PANEL_INT4;
    size_t groups = matrix_groups(matrix);
    for (size_t group = 0; group < groups; group++) {
        uint32_t bits;
        memcpy(&bits, &source.scales[group], sizeof bits);
        ((uint32_t *)scales)[group * PANEL_ROWS + row % 2 * PANEL_ROWS / 2 + row / 2] =
            has_zeros ? (bits & ~15U) | source.blocks[group] : bits;
    }
    uint8_t *blocks = scales + groups * PANEL_GROUP_BYTES;
    for (size_t block = 0; !has_zeros && block < matrix_block_bytes(matrix); block++)
        blocks[block * PANEL_ROWS + row] = source.blocks[block];
}

static void pack_panel(const source_rows *rows, int first_row, uint8_t *panel)
{
    const ir_matrix *matrix = rows->matrix;
    panel_format format = cpu_panel_format(matrix->format);
    uint8_t *scales = panel + panel_scales_offset(format, (uint64_t)matrix->columns);
    for (int row = 0; row < MOEC_MIN(PANEL_ROWS, matrix->rows - first_row); row++) {
        source_row source = source_rows_at(rows, first_row + row);
        ((float *)panel)[row] = source.bias;
        pack_codes(format, source, (size_t)row, panel + PANEL_BIAS_BYTES);
        pack_scales(matrix, source, (size_t)row, scales);
    }
}

moec_status pack_for_cpu(const stored_weight *weight, unit_range range, void *out_units,
                         moec_error *err)
{
    if (range.count == 0)
        return MOEC_OK;
    int first_row = (int)(range.first * PANEL_ROWS);
    int rows_left = weight->matrices[0]->rows - first_row;
    matrix_rows wanted = {range.expert, first_row,
                          MOEC_MIN((int)range.count * PANEL_ROWS, rows_left)};
    /* All rows are read at once, since a transposed matrix costs a read per column each time. */
    source_rows rows;
    moec_status status = source_rows_read(weight->matrices[0], wanted, &rows, err);
    for (uint64_t i = 0; status == MOEC_OK && i < range.count; i++) {
        uint8_t *panel = (uint8_t *)out_units + i * weight->unit_bytes;
        memset(panel, 0, weight->unit_bytes);
        pack_panel(&rows, first_row + (int)i * PANEL_ROWS, panel);
    }
    source_rows_free(&rows);
    return status;
}
