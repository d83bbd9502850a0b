/* The gate and the norm that fusion may add to a recurrence. The delta rule yields
 * norm(o) * silu(gate), and Mamba-2 norm(o * silu(gate)). */
#pragma once

#include "templates/recurrent/recurrence.cuh"

CONSTANT(NORM_SIZE, 128); /* With 0 there is neither. */
CONSTANT(GATE_PITCH, 4096);
CONSTANT(SIGMOID_GATE, 0); /* Whether the delta rule has that in the place of silu. */

struct GatedNormData {
    const float *gates;
    const float *weight;
    float epsilon;
};

DEVICE const float *gates_at(const GatedNormData &data, u64 row, int column)
{
    return data.gates + row * GATE_PITCH + column;
}

/* The delta rule's heads all have the same weights. */
DEVICE const float *weights_at(const GatedNormData &data, int column)
{
    return data.weight + (CORRECTS ? column % VALUE_SIZE : column);
}

DEVICE float factor_before_norm(float gate)
{
    return CORRECTS ? 1 : silu(gate);
}

DEVICE float factor_after_norm(float gate)
{
    return !CORRECTS ? 1 : SIGMOID_GATE ? sigmoid(gate) : silu(gate);
}

/* All 32 lanes must call it, each with its part of the sum. */
DEVICE float inverse_rms(const GatedNormData &data, float squares)
{
    return rsqrtf(sum_lanes<1, WARP>(squares) / max(NORM_SIZE, 1) + data.epsilon);
}
