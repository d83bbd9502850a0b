#include "passes/ir/weights.h"

static const struct {
    const char *name;
    double bits;
} weight_formats[WEIGHT_FORMATS] = {
    [WEIGHT_BF16] = {"bf16", 16},
    [WEIGHT_MXFP4] = {"mxfp4", 4 + 8.0 / 32},
    [WEIGHT_INT4] = {"int4", 4 + 20.0 / 128},
    [WEIGHT_INT4_FINE] = {"int4_fine", 4 + 20.0 / 32},
    [WEIGHT_FP8] = {"fp8", 8},
    [WEIGHT_FP8_BLOCK] = {"fp8_block", 8},
    [WEIGHT_NVFP4] = {"nvfp4", 4 + 8.0 / 16},
    [WEIGHT_INT8] = {"int8", 8 + 16.0 / 64},
    [WEIGHT_MXFP8] = {"mxfp8", 8 + 8.0 / 32},
};

const char *weight_format_name(weight_format format)
{
    return weight_formats[format].name;
}

double weight_format_bits(weight_format format)
{
    return weight_formats[format].bits;
}
