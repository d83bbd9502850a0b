/* Fusion for CUDA targets. Whatever no pattern takes stays as it is, and runs as a plain kernel.
 *
 * Weights are stored once, so which matrices are joined never depends on the wishes. */
#ifndef MOEC_FUSION_FUSION_H
#define MOEC_FUSION_FUSION_H

#include "passes/ir/ir.h"

/* What may differ from program to program. */
typedef struct {
    /* Each block of attention finishes the heads that it needs. That saves a launch, but each
     * would also have to finish the keys of its sequence's earlier rows, so it suits only decode.
     */
    bool attention_finishes_heads;
} fusion_wishes;

/* Call this first. Where the head only multiplies the carried rows by a matrix, it gives them the
 * form that matrix kernels read. */
void choose_carried_types(ir_graph *graph);

ir_function fuse_function(ir_graph *graph, const ir_function *plain, fusion_wishes wishes);

#endif
