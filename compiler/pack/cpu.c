/* Packs matrices into the panels of runtime/cpu/panel.h. */
#include <stdlib.h>

#include "compiler/formats/matrix.h"
#include "compiler/pack/pack.h"
#include "runtime/cpu/panel.h"

_Static_assert((int)PANEL_SCALE_COLUMNS == MXFP4_BLOCK, "scales are kept as they are");

/* `staging` holds one panel's rows as the checkpoint gives them; `panel` starts as zeros. */
typedef moec_status panel_packer(const ir_matrix *matrix, matrix_rows rows, void *staging,
                                 uint8_t *panel, moec_error *err);

static moec_status pack_bf16(const ir_matrix *matrix, matrix_rows rows, void *staging,
                             uint8_t *panel, moec_error *err)
{
    uint16_t *values = staging;
    MOEC_TRY(matrix_read_bf16(matrix, rows, values, err));
    size_t columns = matrix->columns;
    uint16_t *packed = (uint16_t *)(panel + PANEL_BIAS_BYTES);
    for (size_t column = 0; column < columns; column++) {
        for (int row = 0; row < rows.count; row++)
            packed[column * PANEL_ROWS + row] = values[row * columns + column];
    }
    return MOEC_OK;
}

/* Gives each of four codes a byte of its own. */
static uint32_t spread_codes(const uint8_t *codes)
{
    uint32_t pairs = codes[0] | (uint32_t)codes[1] << 16;
    return (pairs | pairs << 4) & 0x0f0f0f0fU;
}

static moec_status pack_mxfp4(const ir_matrix *matrix, matrix_rows rows, void *staging,
                              uint8_t *panel, moec_error *err)
{
    size_t columns = matrix->columns;
    size_t blocks = columns / MXFP4_BLOCK;
    uint8_t *codes = staging;
    uint8_t *scales = codes + PANEL_ROWS * columns / 2;
    MOEC_TRY(matrix_read_mxfp4(matrix, rows, codes, scales, err));
    uint32_t *words = (uint32_t *)(panel + PANEL_BIAS_BYTES);
    uint8_t *packed_scales = panel + panel_scales_offset(columns);
    for (int row = 0; row < rows.count; row++) {
        for (size_t column = 0; column < columns; column += PANEL_WORD_COLUMNS) {
            uint32_t spread = spread_codes(codes + (row * columns + column) / 2);
            words[(column / PANEL_WORD_COLUMNS * PANEL_ROWS + row) / 2] |= spread << (row % 2 * 4);
        }
        for (size_t block = 0; block < blocks; block++)
            packed_scales[block * PANEL_ROWS + row] = scales[row * blocks + block];
    }
    return MOEC_OK;
}

moec_status pack_for_cpu(const stored_weight *weight, unit_range range, void *out_units,
                         moec_error *err)
{
    const ir_matrix *matrix = weight->matrices[0];
    panel_packer *pack = matrix->format == WEIGHT_MXFP4 ? pack_mxfp4 : pack_bf16;
    void *staging = malloc(weight->unit_bytes);
    if (!staging)
        return moec_out_of_memory(err);
    moec_status status = MOEC_OK;
    for (uint64_t i = 0; i < range.count && status == MOEC_OK; i++) {
        uint8_t *panel = (uint8_t *)out_units + i * weight->unit_bytes;
        int first_row = (int)((range.first + i) * PANEL_ROWS);
        matrix_rows rows = {range.expert, first_row,
                            MOEC_MIN(PANEL_ROWS, matrix->rows - first_row)};
        memset(panel, 0, weight->unit_bytes);
        status = matrix_read_bias(matrix, rows, (float *)panel, err);
        if (status == MOEC_OK)
            status = pack(matrix, rows, staging, panel, err);
    }
    free(staging);
    return status;
}
