/* The CPU target's side of the passes. It takes the graph unfused. */
#ifndef MOEC_PASSES_CPU_H
#define MOEC_PASSES_CPU_H

#include "passes/lower/lowering.h"

/* Sets `units` and `unit_bytes` of a LAYOUT_CPU weight, which has one matrix. */
void cpu_size_weight(stored_weight *weight);

void cpu_lower_op(lowering *lower, const ir_op *op);
/* The program that measures bandwidth. */
void cpu_lower_probe(lowering *lower);
/* The "cpu" MoE backend: lowers an IR_EXPERTS. */
void cpu_lower_experts(lowering *lower, const ir_op *op);

#endif
