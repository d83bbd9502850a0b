#include "passes/ir/opcodes.h"

const opcode_row ir_opcodes[IR_OPCODES] = {
    [IR_EMBED] = {"embed", 0, 1, 1, 0},
    [IR_POSITION] = {"position", 0, 1, 0, USES_FACTOR},
    [IR_NORM] = {"norm", 1, 1, 0, USES_EPSILON},
    [IR_HEAD_NORM] = {"head_norm", 1, 1, 0, USES_EPSILON},
    [IR_LINEAR] = {"linear", 1, 1, 1, 0},
    [IR_ROTATE] = {"rotate", 2, 1, 0, 0},
    [IR_TEMPER] = {"temper", 1, 1, 0, 0},
    [IR_APPEND] = {"append", 2, 0, 0, USES_ATTENTION},
    [IR_ATTEND] = {"attend", 1, 1, 0, USES_ATTENTION},
    [IR_ADD] = {"add", 2, 1, 0, 0},
    [IR_GLU] = {"glu", 2, 1, 0, USES_GLU},
    [IR_ROUTE] = {"route", 1, 1, 0, USES_TOP_K},
    [IR_EXPERTS] = {"experts", 2, 1, 3, USES_GLU | USES_TOP_K},
    [IR_SELECT] = {"select", 1, 1, 0, 0},
    [IR_SAMPLE] = {"sample", 1, 0, 0, 0},
    [IR_EMBED_NORM] = {"embed_norm", 0, 2, 1, USES_EPSILON},
    [IR_QKV] = {"qkv", 2, 1, 3, USES_ATTENTION, 1},
    [IR_LINEAR_GLU] = {"linear_glu", 1, 1, 2, USES_GLU},
    [IR_LINEAR_ADD] = {"linear_add", 2, 1, 1, 0},
    [IR_LINEAR_ADD_NORM] = {"linear_add_norm", 2, 2, 1, USES_EPSILON},
    [IR_MOE_ADD_NORM] = {"moe_add_norm", 3, 2, 3, USES_EPSILON | USES_GLU | USES_TOP_K},
    [IR_SELECT_LINEAR] = {"select_linear", 1, 1, 1, 0},
    [IR_ALL_REDUCE] = {"all_reduce", 1, 1, 0, 0},
    [IR_ALL_GATHER] = {"all_gather", 1, 1, 0, 0},
    [IR_DISPATCH] = {"dispatch", 3, 3, 0, 0},
    [IR_RETURN] = {"return", 2, 1, 0, 0},
    [IR_SEND] = {"send", 1, 0, 0, 0},
    [IR_RECEIVE] = {"receive", 0, 1, 0, 0},
    [IR_RENORM] = {"renorm", 1, 2, 0, USES_EPSILON},
};

const char *ir_opcode_name(ir_opcode code)
{
    return ir_opcodes[code].name;
}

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
};

const char *weight_format_name(weight_format format)
{
    return weight_formats[format].name;
}

double weight_format_bits(weight_format format)
{
    return weight_formats[format].bits;
}
