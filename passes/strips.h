/* The sizes of weights in LAYOUT_STRIPS. */
#ifndef MOEC_PASSES_STRIPS_H
#define MOEC_PASSES_STRIPS_H

#include "passes/module.h"
#include "runtime/base/numbers.h"
#include "templates/strip_layout.h"

static inline int strip_format(weight_format format)
{
    return format == WEIGHT_BF16 ? FORMAT_BF16 : FORMAT_MXFP4;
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

#endif
