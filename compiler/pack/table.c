/* Packs a table that is only looked up, in LAYOUT_TABLE, which all targets share. */
#include <string.h>

#include "compiler/pack/pack.h"
#include "compiler/pack/rows.h"

moec_status pack_table(const stored_weight *weight, unit_range range, void *out_units,
                       moec_error *err)
{
    const ir_matrix *table = weight->matrices[0];
    source_rows rows;
    moec_status status =
        source_rows_read(table, (matrix_rows){0, (int)range.first, (int)range.count}, &rows, err);
    memset(out_units, 0, range.count * weight->unit_bytes);
    for (uint64_t i = 0; status == MOEC_OK && i < range.count; i++) {
        source_row row = source_rows_at(&rows, (int)(range.first + i));
        uint8_t *out = (uint8_t *)out_units + i * weight->unit_bytes;
        if (row.codes)
            memcpy(out, row.codes, matrix_code_bytes(table->format, row.columns));
        if (row.codes && table->format == WEIGHT_FP8)
            memcpy(out + weight->unit_bytes - sizeof(float), row.scales, sizeof(float));
    }
    source_rows_free(&rows);
    return status;
}
