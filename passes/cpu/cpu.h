/* The CPU target's side of the passes. It takes the graph unfused. */
#ifndef MOEC_PASSES_CPU_H
#define MOEC_PASSES_CPU_H

#include "passes/lower/lowering.h"
#include "runtime/cpu/vector/panel.h"

static inline panel_format cpu_panel_format(weight_format format)
{
    static const panel_format formats[WEIGHT_FORMATS] = {
        [WEIGHT_BF16] = PANEL_BF16,   [WEIGHT_MXFP4] = PANEL_MXFP4,
        [WEIGHT_INT4] = PANEL_INT4,   [WEIGHT_INT4_FINE] = PANEL_INT4,
        [WEIGHT_FP8] = PANEL_FP8,     [WEIGHT_FP8_BLOCK] = PANEL_FP8,
        [WEIGHT_NVFP4] = PANEL_NVFP4, [WEIGHT_INT8] = PANEL_INT8,
        [WEIGHT_MXFP8] = PANEL_FP8,
    };
    return formats[format];
}

/* Sets `units` and `unit_bytes` of a LAYOUT_CPU weight, which has one matrix. */
void cpu_size_weight(stored_weight *weight);

op_lowering cpu_lower_op;
/* The program that measures bandwidth. */
void cpu_lower_probe(lowering *lower);
void cpu_lower_place_chains(lowering *lower);
void cpu_lower_accept(lowering *lower);
/* The "cpu" MoE backend: lowers an IR_EXPERTS. */
op_lowering cpu_lower_experts;

#endif
