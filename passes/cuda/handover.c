#include "passes/cuda/handover.h"

#include "passes/cuda/parts.h"
#include "passes/cuda/tiling/fitted.h"
#include "passes/cuda/tiling/strips.h"

/* Its kernel is small, and reads nothing early that another launch writes. */
static bool is_light(const ir_op *op)
{
    return ir_opcodes[op->code].row_kernel != NO_ROW_KERNEL || op->code == IR_ADD_NORMED ||
           op->code == IR_HEAD_LINEAR || op->code == IR_APPEND_ENTRY ||
           op->code == IR_WEIGH_STREAMS || op->code == IR_JOIN_STREAMS;
}

/* Other matrices of codes are bound by dequantising, and lose more by sharing their multiprocessors
 * than they gain. */
static bool waits_for_dram(const lowering *lower, const ir_op *product)
{
    const stored_weight *weight = product->stored_matrices[0];
    uint64_t bytes = needed_bytes(weight) * (uint64_t)weight->matrices[0]->experts;
    return stored_format(weight) == FORMAT_BF16 ||
           (lower->rows <= MATVEC_MAX_TOKENS && bytes >= LEAST_EARLY_CODE_BYTES);
}

bool cuda_hands_over_early(const lowering *lower, const ir_op *op)
{
    if (!lower->module->options.target->dependent_launch || !kind_decodes(lower->program->kind) ||
        cuda_is_dense(op))
        return false;
    const ir_op *end = lower->function->ops.items + lower->function->ops.count;
    const ir_op *next = op + 1;
    while (next < end && is_light(next))
        next++;
    return next < end && cuda_is_dense(next) && waits_for_dram(lower, next);
}
