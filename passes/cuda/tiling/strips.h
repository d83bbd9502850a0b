/* The sizes of weights in LAYOUT_STRIPS. */
#ifndef MOEC_TILING_STRIPS_H
#define MOEC_TILING_STRIPS_H

#include "passes/ir/module.h"
#include "runtime/base/numbers.h"
#include "templates/weights/strip_layout.h"

static inline int strip_format(weight_format format)
{
    static const int formats[WEIGHT_FORMATS] = {
        [WEIGHT_BF16] = FORMAT_BF16,   [WEIGHT_MXFP4] = FORMAT_MXFP4,
        [WEIGHT_INT4] = FORMAT_INT4,   [WEIGHT_INT4_FINE] = FORMAT_INT4_FINE,
        [WEIGHT_FP8] = FORMAT_FP8,     [WEIGHT_FP8_BLOCK] = FORMAT_FP8_BLOCK,
        [WEIGHT_NVFP4] = FORMAT_NVFP4, [WEIGHT_INT8] = FORMAT_INT8,
        [WEIGHT_MXFP8] = FORMAT_MXFP8,
    };
    return formats[format];
}

static inline int stored_format(const stored_weight *weight)
{
    int format = strip_format(weight->matrices[0]->format);
    return format == FORMAT_NVFP4 && weight->native_fp4 ? FORMAT_NVFP4_NATIVE : format;
}

static inline int tile_count(int columns)
{
    return (int)divide_up((uint64_t)columns, TILE_COLUMNS);
}

/* On CUDA targets, whatever a matrix reads is padded with zeros to whole tiles. */
static inline int padded_width(int width)
{
    return tile_count(width) * TILE_COLUMNS;
}

enum {
    MATVEC_MAX_TOKENS = 4
};

/* What so many rows of a streamed matrix's input take of shared memory. */
static inline int stream_input_bytes(int rows, int tiles)
{
    return rows * (tiles * TILE_COLUMNS + 8) * 2;
}

/* Says whether `rows` input rows leave room for rings in a block's shared memory. */
static inline bool stream_input_fits(const moec_target *target, int rows, int tiles)
{
    return stream_input_bytes(rows, tiles) <= MOEC_MIN((int)target->shared_bytes / 2, 64 << 10);
}

static inline bool matvec_takes(const moec_target *target, int tokens, int tiles)
{
    return tokens <= MATVEC_MAX_TOKENS && stream_input_fits(target, tokens, tiles);
}

/* Gives the bytes that the checkpoint holds for one expert, or for a dense matrix. The floor of a
 * benchmark counts these, and so gets no credit for reading padding or row factors. */
static inline uint64_t needed_bytes(const stored_weight *weight)
{
    uint64_t bytes = 0;
    for (int i = 0; i < IR_MAX_MATRICES && weight->matrices[i]; i++) {
        const ir_matrix *matrix = weight->matrices[i];
        uint64_t weights = (uint64_t)matrix->rows * (uint64_t)matrix->columns;
        bytes += (uint64_t)((double)weights * weight_format_bits(matrix->format) / 8);
        bytes += matrix->has_bias ? (uint64_t)matrix->rows * sizeof(uint16_t) : 0;
    }
    return bytes;
}

#endif
