/* How a CPU plan stores a matrix. This is part of the plan format.
 *
 * A matrix is a run of panels of PANEL_ROWS rows, the last one filled up with zeros, and each
 * expert's run follows the one before. A panel lies column by column, so a vector lane belongs to
 * one output and adds its products in the order of the columns, however the work is tiled.
 *
 *   BF16    f32 bias [PANEL_ROWS]; bf16 [columns, PANEL_ROWS]
 *   MXFP4   f32 bias [PANEL_ROWS]; u32 [columns / 4, PANEL_ROWS / 2];
 *           E8M0 [columns / 32, PANEL_ROWS]; zeros up to a multiple of PANEL_ALIGNMENT
 *
 * Byte b of MXFP4 word [c, r] is column 4 c + b: row 2 r in its low half, row 2 r + 1 above. */
#ifndef MOEC_CPU_PANEL_H
#define MOEC_CPU_PANEL_H

#include "runtime/base/numbers.h"

enum {
    PANEL_ROWS = 32,
    PANEL_BIAS_BYTES = PANEL_ROWS * 4,
    PANEL_ALIGNMENT = 64,
    PANEL_WORD_COLUMNS = 4,
    PANEL_SCALE_COLUMNS = 32,
};

typedef enum {
    PANEL_BF16,
    PANEL_MXFP4,
} panel_format;

static inline uint64_t panel_scales_offset(uint64_t columns)
{
    return PANEL_BIAS_BYTES + columns * PANEL_ROWS / 2;
}

static inline uint64_t panel_bytes(panel_format format, uint64_t columns)
{
    if (format == PANEL_BF16)
        return PANEL_BIAS_BYTES + columns * PANEL_ROWS * sizeof(uint16_t);
    uint64_t scale_bytes = columns / PANEL_SCALE_COLUMNS * PANEL_ROWS;
    return round_up(panel_scales_offset(columns) + scale_bytes, PANEL_ALIGNMENT);
}

#endif
