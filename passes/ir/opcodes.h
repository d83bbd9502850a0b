/* What each operation takes and yields. */
#ifndef MOEC_IR_OPCODES_H
#define MOEC_IR_OPCODES_H

#include "passes/ir/ir.h"

enum {
    USES_EPSILON = 1 << 0,
    USES_FACTOR = 1 << 1,
    USES_ATTENTION = 1 << 2,
    USES_GLU = 1 << 3,
    USES_TOP_K = 1 << 4,
};

typedef struct {
    const char *name;
    int inputs;
    int outputs;
    int matrices;
    unsigned uses;
    int optional_inputs; /* Of `inputs`, the last so many. */
} opcode_row;

extern const opcode_row ir_opcodes[IR_OPCODES];

#endif
